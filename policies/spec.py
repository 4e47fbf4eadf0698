"""The neutral container spec: all that an adapter may know, so that none makes up a default."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

WorkspaceMode = Literal["read-write", "read-only", "overlay"]


@dataclass(frozen=True)
class Bind:
    """A host file or folder shown inside. `source` has no symbolic link in it."""

    source: str
    target: str
    writable: bool = False


@dataclass(frozen=True)
class HostRoot:
    """The root of a sandbox that has no image."""

    system: tuple[Bind, ...]  # /usr, chosen parts of /etc: readable by every user of the host
    toolchains: tuple[Bind, ...]  # may lie under the caller's home, readable by the caller alone
    links: Mapping[str, str]  # path inside -> link text, such as /bin -> usr/bin
    files: Mapping[str, str]  # path inside -> content: the made-up /etc
    env: Mapping[str, str]  # stands in for an image's Env: PATH, and what toolchains need


@dataclass(frozen=True)
class Workspace:
    path: str  # the same on the host and inside
    mode: WorkspaceMode
    protected: tuple[str, ...] = ()  # existing paths under it, to be read-only
    pinned: tuple[str, ...] = ()  # their parents: writable, but never renamed or removed
    copied: bool = False  # an overlay is to be made by copying, even where one can be mounted


@dataclass(frozen=True)
class User:
    uid: int
    gid: int
    name: str
    home: str


@dataclass(frozen=True)
class Limits:
    """None is no limit. Sizes are in bytes."""

    memory: int | None
    cpus: float | None
    processes: int | None
    scratch: int | None  # all scratch folders together


@dataclass(frozen=True)
class ContainerSpec:
    root: HostRoot | str  # a string is an image
    root_writable: bool  # writes are thrown away with the sandbox
    workspace: Workspace | None
    binds: tuple[Bind, ...]  # filesystem.read and .write, and a worktree's git folders
    scratch: tuple[str, ...]  # empty, private and writable: /tmp, the home, /dev/shm, ...
    hidden: tuple[str, ...]  # paths inside that a bind would show, to be covered up
    read_only: tuple[str, ...]  # paths inside a writable bind, to be read-only
    pinned: tuple[str, ...]  # their parents, as in Workspace
    masked_kernel_paths: tuple[str, ...]
    read_only_kernel_paths: tuple[str, ...]
    user: User
    capabilities: tuple[str, ...]  # such as CAP_CHOWN; empty unless the user is root inside
    seccomp: Mapping[str, Any]  # in the form of OCI's linux.seccomp
    network: Literal["none", "open"]
    limits: Limits
    hostname: str
    cwd: str
    env: Mapping[str, str]  # laid over the root's own variables
    optional: frozenset[str]  # controls that are reported, not refused, when not enforced
