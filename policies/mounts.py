"""The mount plan: what a sandbox's file tree is made of, as plain data. No I/O.

`plan_mounts` decides the layout once. The launcher (runtimes/linux/tree.py), the OCI bundle, Docker
and Kubernetes each render the same plan, and add no rule about what goes where.

A new kind of mount is one more class in `Mount`. The type checker then points at each renderer
that must handle it.
"""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from fumehood.policies.declared import OwnMount
from fumehood.policies.paths import within
from fumehood.policies.spec import Bind, ContainerSpec, Limits

GUEST_PATH = "/.fumehood/guest"
SHARED_MEMORY = "/dev/shm"  # the one scratch folder that is always in memory
CGROUP_FOLDER = "/sys/fs/cgroup"
_SHARED_FOLDERS = ("/tmp", "/var/tmp", SHARED_MEMORY)
_SCRATCH_BYTES_PER_FILE = 1024

# A "bind" is mounted read-only, and the broker makes any writes. A "copy" is in scratch, and a
# "disk copy" is on the host's disk.
WorkspaceAccess = Literal["none", "bind", "overlayfs", "copy", "disk copy"]


class IdRange(NamedTuple):
    """One line of a user namespace's uid_map or gid_map."""

    inside: int
    outside: int
    size: int = 1


class IdMaps(NamedTuple):
    uids: tuple[IdRange, ...]
    gids: tuple[IdRange, ...]

    def then(self, outer: "IdMaps") -> "IdMaps":
        """The maps that do what these do, and then what `outer` does."""
        return IdMaps(_chain(self.uids, outer.uids), _chain(self.gids, outer.gids))

    def reversed(self) -> "IdMaps":
        uids, gids = (tuple(IdRange(r.outside, r.inside, r.size) for r in side) for side in self)
        return IdMaps(uids, gids)

    def outside(self, uid: int, gid: int) -> tuple[int | None, int | None]:
        """What these ids stand for outside. None for one that is not mapped."""
        return _outside(uid, self.uids), _outside(gid, self.gids)


class HostBind(NamedTuple):
    """A file or folder of the host, always read-only."""

    target: str
    source: str
    ids: IdMaps | None = None  # makes it an ID-mapped mount


class DiskCopy(NamedTuple):
    """The sandbox's private, writable copy of a host path. It lies in the state folder."""

    target: str
    source: str


class Scratch(NamedTuple):
    """A private, writable folder. It starts with what the image has there."""

    target: str
    name: str  # mounts with the same name show the same folder
    holds_copy: bool = False  # the holder fills it with a copy of a host folder

    @property
    def mode(self) -> int:
        return 0o1777 if self.target in _SHARED_FOLDERS else 0o755


class Overlay(NamedTuple):
    """A volume of the sandbox's disk other than its root: overlayfs, on stored layers."""

    target: str
    folder: HostBind | None = None  # a system folder of the host that lies below those layers


class KernelMount(NamedTuple):
    """A file system that shows the namespaces of the process that mounts it."""

    target: str
    kind: Literal["proc", "sysfs", "cgroup2"]
    read_only: bool = True


class HostSysfs(NamedTuple):
    """The host's /sys, read-only. Only the owner of a network namespace may mount a new one."""

    target: str = "/sys"


class Devices(NamedTuple):
    """A read-only /dev with a few harmless devices, and terminals of its own in /dev/pts."""

    target: str = "/dev"


class CgroupV1(NamedTuple):
    controllers: tuple[str, ...]  # the controllers of this cgroup's hierarchy
    source: str
    is_own: bool  # False for the caller's cgroup, which is covered: only its mount entry shows


class CgroupsV1(NamedTuple):
    """The v1 cgroups that the sandbox is in, read-only, where programs look for their limits."""

    cgroups: tuple[CgroupV1, ...]
    target: str = CGROUP_FOLDER


SystemMount = KernelMount | HostSysfs | Devices | CgroupsV1
Mount = HostBind | DiskCopy | Scratch | Overlay | SystemMount | OwnMount


class Mask(NamedTuple):
    """Covers a hidden path, after all mounts are made."""

    target: str
    stand_in: str | None = None  # the host path to show there; without one it looks empty


class MountPlan(NamedTuple):
    root_writable: bool
    mounts: tuple[Mount, ...]  # in the order of mounting: a folder comes before what lies in it
    masks: tuple[Mask, ...]
    masked_kernel_paths: tuple[str, ...]
    read_only_kernel_paths: tuple[str, ...]
    workspace_access: WorkspaceAccess

    def mount_at(self, path: str) -> Mount | None:
        """The innermost mount that holds a path. None if the path lies in the root itself."""
        return next((m for m in reversed(self.mounts) if within(path, m.target)), None)


class Placement(NamedTuple):
    """What a runtime has chosen for one sandbox, given what its host can do."""

    system_mounts: tuple[Mount, ...] = ()  # /proc, /sys, /dev and the guest
    root_folders: tuple[Bind, ...] = ()  # the host's system folders and toolchains
    overlaid: frozenset[str] = frozenset()  # the targets of the root folders that are volumes
    # Host path -> the location of its private copy on disk, or None for a copy in scratch.
    copies: Mapping[str, str | None] = {}
    id_mapped: Mapping[str, IdMaps] = {}  # host path -> the ID maps of its mount
    stand_ins: Mapping[str, str] = {}  # hidden path -> the host file to show there


def plan_mounts(spec: ContainerSpec, placement: Placement) -> MountPlan:
    # Of two mounts at one path, only the later would be seen.
    by_target = {mount.target: mount for mount in _mounts(spec, placement)}
    mounts = (*placement.system_mounts, *by_target.values())
    return MountPlan(
        root_writable=spec.root_writable,
        mounts=tuple(sorted(mounts, key=lambda mount: mount.target.count("/"))),
        masks=tuple(Mask(path, placement.stand_ins.get(path)) for path in spec.hidden),
        masked_kernel_paths=spec.masked_kernel_paths,
        read_only_kernel_paths=spec.read_only_kernel_paths,
        workspace_access=_access(by_target[spec.workspace.path]) if spec.workspace else "none",
    )


def is_reserved(target: str) -> bool:
    """Whether a Dockerfile or a Compose file may mount nothing at this path."""
    own = ("/proc", "/sys", "/dev", GUEST_PATH.rpartition("/")[0])
    return target == "/" or any(within(target, folder) for folder in own)


def in_memory_bytes(limits: Limits) -> int | None:
    """The most that files in memory may take. Half is left, so that a command can still run."""
    if limits.memory is None:
        return limits.scratch
    return min(limits.scratch or limits.memory, limits.memory // 2)


def max_scratch_files(size: int) -> int:
    """The number of files that a tmpfs may hold. Even an empty one takes the kernel's memory."""
    return 1024 + size // _SCRATCH_BYTES_PER_FILE


def _outside(inside: int, ranges: tuple[IdRange, ...]) -> int | None:
    for first, first_outside, size in ranges:
        if first <= inside < first + size:
            return first_outside + inside - first
    return None


def _chain(first: tuple[IdRange, ...], second: tuple[IdRange, ...]) -> tuple[IdRange, ...]:
    return tuple(
        IdRange(a.inside + start - a.outside, b.outside + start - b.inside, end - start)
        for a in first
        for b in second
        if (start := max(a.outside, b.inside)) < (end := min(a.outside + a.size, b.inside + b.size))
    )


def _mounts(spec: ContainerSpec, placement: Placement) -> Iterator[Mount]:
    ids = placement.id_mapped.get
    for index, target in enumerate(spec.scratch):
        yield Scratch(target, str(index))
    for bind in placement.root_folders:
        folder = HostBind(bind.target, bind.source, ids(bind.source))
        yield Overlay(bind.target, folder) if bind.target in placement.overlaid else folder
    for bind in spec.shown:
        if bind.writable and bind.source in placement.copies:
            yield _copy(bind.target, bind.source, placement)
        else:
            yield HostBind(bind.target, bind.source, ids(bind.source))
    yield from spec.declared.mounts if spec.declared else ()
    if spec.workspace and spec.workspace.mode == "overlay":
        path = spec.workspace.path
        if path in placement.copies:
            yield _copy(path, path, placement)
        else:
            yield Overlay(path)


def _copy(target: str, source: str, placement: Placement) -> Mount:
    if on_disk := placement.copies[source]:
        return DiskCopy(target, on_disk)
    return Scratch(target, f"copy-{list(placement.copies).index(source)}", holds_copy=True)


def _access(workspace: Mount) -> WorkspaceAccess:
    match workspace:
        case DiskCopy():
            return "disk copy"
        case Scratch():
            return "copy"
        case Overlay():
            return "overlayfs"
    return "bind"
