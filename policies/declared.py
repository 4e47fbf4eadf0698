"""What a Dockerfile's step or a Compose service declares of its container, as plain data.

Such a container looks as Docker's would: it has no workspace, and none of fumehood's usual
variables. Its policy still bounds it. Whoever makes a `Declared` has checked it against that.
"""

from collections.abc import Mapping
from typing import NamedTuple

from fumehood.policies.hosts import Address


class HostPath(NamedTuple):
    """A file or folder of the host. Writes to it are guarded as a workspace's are."""

    target: str
    source: str  # with no link in it
    writable: bool


class SharedVolume(NamedTuple):
    """A file or folder in the state folder, with true owners, that several sandboxes can mount."""

    target: str
    source: str
    writable: bool


class MemoryFolder(NamedTuple):
    """An empty tmpfs."""

    target: str
    size: int | None = None
    mode: int = 0o1777


class MemoryFile(NamedTuple):
    """A read-only file that is never on a disk, as a secret should be."""

    target: str
    text: str
    mode: int
    uid: int = 0
    gid: int = 0


OwnMount = SharedVolume | MemoryFolder | MemoryFile


class Peer(NamedTuple):
    """Another service, on a network that the two share."""

    key: str
    ports: tuple[int, ...]  # those that it declares. Only a guest that cannot divert needs them.


class ResourceLimit(NamedTuple):
    resource: int
    soft: int  # -1 is no limit
    hard: int


class Declared(NamedTuple):
    env: Mapping[str, str] = {}
    user: str | None = None  # in place of the image's, as is the next
    working_dir: str | None = None
    hostname: str | None = None
    own_names: tuple[str, ...] = ()
    extra_hosts: Mapping[str, Address] = {}
    host_paths: tuple[HostPath, ...] = ()
    mounts: tuple[OwnMount, ...] = ()
    key: str | None = None  # what its peers know it by, among the sandboxes of its holder
    peers: Mapping[str, Peer] = {}  # by each of their names
    resource_limits: tuple[ResourceLimit, ...] = ()
    dropped_capabilities: tuple[str, ...] = ()
    forbids_set_id: bool = False
    folder: str | None = None  # of its Compose file, which is to it what a workspace is

    @property
    def volumes(self) -> list[SharedVolume]:
        return [mount for mount in self.mounts if isinstance(mount, SharedVolume)]
