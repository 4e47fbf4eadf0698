"""The runtime-neutral container spec. It is all that an adapter knows of the policy."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from fumehood.policies.declared import Declared
from fumehood.policies.disk import DiskState
from fumehood.policies.paths import within_any

WorkspaceMode = Literal["read-write", "read-only", "overlay"]
"""How a sandbox sees its workspace. The writes to an `overlay` stay off the host."""

OWN_FOLDER = "/dev/shm/.fumehood"  # writable in every sandbox, and unlike /tmp nobody clears it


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
    files: Mapping[str, str]  # path inside -> content, for the generated /etc
    env: Mapping[str, str]  # stands in for an image's Env: PATH, and what toolchains need


@dataclass(frozen=True)
class Workspace:
    path: str  # the same on the host and inside
    mode: WorkspaceMode
    copied: bool = False  # make the overlay by copying, even where overlayfs is available


class StandIn(NamedTuple):
    """What a sandbox is shown in place of a hidden file."""

    mode: int
    content: bytes


@dataclass(frozen=True)
class Sharing:
    """What the holder must know to guard the writable host folders. Paths are the host's."""

    protected: tuple[str, ...] = ()  # extra protected paths, such as the policy's own files
    lifted: tuple[str, ...] = ()  # paths that filesystem.write exempts from protection
    hooks: tuple[str, ...] = ()  # the caller's own core.hooksPath
    git_configs: tuple[str, ...] = ()
    has_tokens: bool = False  # one of `git_configs` contains a token
    unseen_repository: str | None = None  # a repository around the workspace that is not mounted
    read_only_repository: str | None = None  # an overlay's git folder, if it lies outside
    warnings: tuple[str, ...] = ()  # shown to the user when the sandbox starts


@dataclass(frozen=True)
class User:
    uid: int
    gid: int
    name: str
    home: str
    groups: tuple[int, ...] = ()  # supplementary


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
    root_writable: bool  # the writes go to its own disk
    workspace: Workspace | None
    binds: tuple[Bind, ...]  # filesystem.read and .write, and a worktree's git folders
    scratch: tuple[str, ...]  # empty, private and writable: /tmp, the home, /dev/shm, ...
    hidden: tuple[str, ...]  # paths inside that a bind would show, to be covered up
    masked_kernel_paths: tuple[str, ...]
    read_only_kernel_paths: tuple[str, ...]
    user: User  # whom commands run as unless they name another, and who owns the workspace
    capabilities: tuple[str, ...]  # those of root inside, such as CAP_CHOWN
    seccomp: Mapping[str, Any]  # in the form of OCI's linux.seccomp
    network: Literal["none", "open"]
    limits: Limits
    hostname: str
    cwd: str
    env: Mapping[str, str]  # overrides the variables of the image or host root
    optional: frozenset[str]  # controls that are reported, not refused, when not enforced
    stand_ins: Mapping[str, StandIn] = field(default_factory=dict)  # at or under hidden paths
    # Git's settings for a sandbox with an image: path inside -> content.
    git_files: Mapping[str, str] = field(default_factory=dict)
    sharing: Sharing = Sharing()
    can_switch_users: bool = False  # the guest is root, and starts each command as its own user
    allows_set_id: bool = False  # no no_new_privs, and no nosuid on the root
    takes_image_user: bool = False  # the adapter replaces `user`; see users.with_image_user
    lacks_ids: bool = False  # the policy allows switching, but the caller has no ids for it
    scratch_is_in_memory: bool = False  # only memory gives every caller a hard bound
    allows_landlock: bool = False
    is_detached: bool = False  # its files are wanted even if its holder dies
    disk: DiskState = field(default_factory=DiskState)  # to start from, as a snapshot has it
    declared: Declared | None = None  # for a build's step, or a Compose service

    @property
    def guest_ids(self) -> tuple[int, int]:
        """The uid and gid that the guest runs as."""
        return (0, 0) if self.can_switch_users else (self.user.uid, self.user.gid)

    @property
    def ignores_owners(self) -> bool:
        """Whether the calls that change an owner or a user succeed, and do nothing.

        Packages make such calls as they install, and with one id they would otherwise fail.
        """
        return self.lacks_ids and self.user.uid == 0 and self.root_writable

    @property
    def namespaces(self) -> tuple[str, ...]:
        """The kinds of namespace that the container has of its own, by their OCI names."""
        always = ("user", "mount", "pid", "ipc", "uts", "cgroup")
        return (*always, "network") if self.network == "none" else always

    @property
    def shown(self) -> tuple[Bind, ...]:
        """The binds, and the workspace unless it is an overlay."""
        if not self.workspace or self.workspace.mode == "overlay":
            return self.binds
        path = self.workspace.path
        return (*self.binds, Bind(path, path, self.workspace.mode == "read-write"))

    @property
    def writable(self) -> dict[str, list[str]]:
        """The host's paths that commands may change, each with the places where it appears.

        No adapter mounts one writable. Either the broker writes it, or the sandbox gets a copy.
        """
        targets: dict[str, list[str]] = {}
        for bind in reversed(self.shown):
            if bind.writable:
                targets.setdefault(bind.source, []).append(bind.target)
        return targets

    @property
    def guards_reads(self) -> bool:
        """Whether the broker must check reads too.

        Saving a file on the host can remove the mount that hides a secret in it.
        """
        targets = [bind.target for bind in self.shown]
        return self.sharing.has_tokens or any(within_any(path, targets) for path in self.hidden)

    def with_warnings(self, *more: str) -> "ContainerSpec":
        return replace(self, sharing=replace(self.sharing, warnings=self.sharing.warnings + more))
