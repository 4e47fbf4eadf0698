"""What an engine's adapter says of its container's files, which are saved through the guest."""

from collections.abc import Callable
from typing import NamedTuple

from fumehood.policies.disk import PinnedImage
from fumehood.runtimes.layers.entries import LayerEntry

_ROOT_IN_WORKSPACE = 65535


class RootChanges(NamedTuple):
    """How a container's root differs from its image, as absolute paths."""

    added: list[str]
    deleted: list[str]


class EngineDisk(NamedTuple):
    image: PinnedImage
    user: tuple[int, int]  # the uid and gid that stand for the spec's user in this container
    folders: tuple[str, ...]  # the writable mounts that are the sandbox's own, but for /dev/shm
    # Set if the image that runs holds the root volume's layers already: the folders that lack them.
    unfilled: tuple[str, ...] | None = None
    # Blocking. Where an engine has no such call, a writable root is listed at the start.
    root_changes: Callable[[], RootChanges] | None = None
    outlives_holder: bool = False  # the engine keeps the files if the holder dies


def reference_by_digest(pinned: PinnedImage) -> str | None:
    """The name by which a registry would serve exactly this image."""
    if not pinned.digest or pinned.name.startswith(("/", ".")):
        return None
    folder, slash, last = pinned.name.partition("@")[0].rpartition("/")
    return f"{folder}{slash}{last.partition(':')[0]}@{pinned.digest}"


class OwnerMap(NamedTuple):
    """From a layer's ids to a container's. An id that is not listed is the same in both."""

    uids: dict[int, int]
    gids: dict[int, int]

    @classmethod
    def of_root(cls, user: tuple[int, int], inside: tuple[int, int]) -> "OwnerMap":
        """The root volume has true owners, but an engine may run the user under other ids."""
        return cls({user[0]: inside[0]}, {user[1]: inside[1]})

    @classmethod
    def of_workspace(cls, inside: tuple[int, int]) -> "OwnerMap":
        """In a workspace's layers 0 is the user, whoever that is."""
        uids, gids = ({_ROOT_IN_WORKSPACE: 0, 0: own} for own in inside)
        return cls(uids, gids)

    def apply(self, entry: LayerEntry) -> LayerEntry:
        uid, gid = entry.uid, entry.gid
        return entry._replace(uid=self.uids.get(uid, uid), gid=self.gids.get(gid, gid))

    def reversed(self) -> "OwnerMap":
        uids, gids = ({inside: stored for stored, inside in ids.items()} for ids in self)
        return OwnerMap(uids, gids)
