"""What is on a sandbox's disk, as plain data: which stored layers lie at which paths."""

from collections.abc import Mapping
from typing import Any, NamedTuple

Stack = tuple[str, ...]  # the ids of layers in the layer store, the lowest first

ROOT_VOLUME = "/"


class PinnedImage(NamedTuple):
    """The image that a sandbox started from, whatever its name stands for later."""

    name: str  # as the user gave it
    digest: str | None  # None for a root folder that is used where it lies
    config: Mapping[str, Any] = {}  # the whole of its OCI config
    folder: str | None = None  # set if its files lie in this host folder, and not in layers

    @property
    def by_digest(self) -> str | None:
        """The name by which a registry would serve exactly this image, if one could."""
        if self.digest in (None, self.config.get("id")) or self.name.startswith(("/", ".")):
            return None
        folder, slash, last = self.name.partition("@")[0].rpartition("/")
        return f"{folder}{slash}{last.partition(':')[0]}@{self.digest}"


class Volume(NamedTuple):
    """A tree of the sandbox that has layers of its own. Their paths are relative to its top."""

    base: Stack = ()  # what it was given: an image, or the workspace as it was. Never merged.
    changes: Stack = ()  # what commands did to that

    @property
    def stack(self) -> Stack:
        return (*self.base, *self.changes)


class DiskState(NamedTuple):
    """A sandbox's files at one moment. The default is that of a sandbox that has not started."""

    image: PinnedImage | None = None
    # By path inside: the root, an overlay workspace, and the host's system folders where those are
    # writable. What lies in an inner volume is no part of the outer one.
    volumes: Mapping[str, Volume] = {}
    workspace: str | None = None  # the path of the volume that is the workspace
    applied: Stack = ()  # on the workspace's base, this gives what was last agreed with the host
    # The files at the sandbox's first start, kept through a stop or a restore. No snapshot has it.
    origin: "DiskState | None" = None

    @property
    def layers(self) -> set[str]:
        own = {*self.applied, *(layer for each in self.volumes.values() for layer in each.stack)}
        return own | self.origin.layers if self.origin else own

    def without_workspace(self) -> "DiskState":
        volumes = {path: each for path, each in self.volumes.items() if path != self.workspace}
        return DiskState(self.image, volumes)

    def with_workspace_of(self, other: "DiskState") -> "DiskState":
        assert other.workspace
        volumes = {**self.volumes, other.workspace: other.volumes[other.workspace]}
        return other._replace(image=self.image, volumes=volumes)

    def to_dict(self) -> dict[str, Any]:
        return {
            "image": self.image and self.image._asdict(),
            "volumes": {path: volume._asdict() for path, volume in self.volumes.items()},
            "workspace": self.workspace,
            "applied": self.applied,
            "origin": self.origin and self.origin.to_dict(),
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "DiskState":
        volumes = {
            path: Volume(tuple(volume["base"]), tuple(volume["changes"]))
            for path, volume in data["volumes"].items()
        }
        image = PinnedImage(**data["image"]) if data["image"] else None
        origin = cls.from_dict(data["origin"]) if data.get("origin") else None
        return cls(image, volumes, data["workspace"], tuple(data["applied"]), origin)
