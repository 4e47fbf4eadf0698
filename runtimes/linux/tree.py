"""Renders a mount plan as launcher steps, which build the file tree in the stage.

Every local runtime gets its file tree from here, so paths that a workspace controls are only
ever resolved by the launcher.
"""

from collections.abc import Iterator, Mapping
from typing import assert_never

from fumehood.policies.declared import MemoryFile, MemoryFolder, SharedVolume
from fumehood.policies.disk import ROOT_VOLUME
from fumehood.policies.mounts import (
    CGROUP_FOLDER,
    SHARED_MEMORY,
    CgroupsV1,
    Devices,
    DiskCopy,
    HostBind,
    HostSysfs,
    IdMaps,
    KernelMount,
    Mount,
    Overlay,
    Scratch,
    in_memory_bytes,
    max_scratch_files,
)
from fumehood.policies.paths import within_any
from fumehood.runtimes.ids import userns_step
from fumehood.runtimes.launcher import (
    INERT,
    MEMORY_FOLDER,
    NOEXEC,
    NOSUID,
    READ_ONLY,
    ROOT_FOLDER,
    Step,
)
from fumehood.runtimes.linux.overlays import disk_folder, overlay_steps, volume_in_stage
from fumehood.runtimes.linux.plan import Plan
from fumehood.runtimes.linux.volumes import is_in_root_volume

KERNEL_FOLDERS = ("/proc", "/sys")
# The launcher's user namespace slots: 0 is the stage's, and those from 2 ID-map mounts.
CONTAINER_SLOT = 1
CGROUPS_IN_STAGE = "cgroups"  # for an OCI runtime to bind, once it has mounted /sys
MAX_TERMINALS = 512  # all sandboxes share the host's limited supply of terminals
DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
DEVICE_LINKS = {
    "ptmx": "pts/ptmx",
    "fd": "/proc/self/fd",
    "stdin": "/proc/self/fd/0",
    "stdout": "/proc/self/fd/1",
    "stderr": "/proc/self/fd/2",
}
_EMPTY_FILE = f"{MEMORY_FOLDER}/empty"


def is_kernel_path(path: str) -> bool:
    return within_any(path, KERNEL_FOLDERS)


class Tree:
    """The steps for one file tree. Without `kernel`, an OCI runtime handles /proc and /sys."""

    def __init__(self, plan: Plan, kernel: bool) -> None:
        self._plan, self._mounts = plan, plan.mounts
        self._kernel = kernel
        mapped = [mount.ids for mount in plan.mounts.mounts if isinstance(mount, HostBind)]
        volumes = [mount for mount in plan.mounts.mounts if isinstance(mount, SharedVolume)]
        mapped += (plan.id_mapped.get(volume.source) for volume in volumes)
        mapped += (lower.ids for volume in plan.disk.volumes for lower in volume.lowers)
        maps = dict.fromkeys(filter(None, mapped))
        self._slots = {mapping: slot for slot, mapping in enumerate(maps, CONTAINER_SLOT + 1)}
        self._made: dict[str, Mount] = {}  # the mounts so far, by target

    def namespace_steps(self) -> list[Step]:
        """Make the user namespaces that ID-map mounts. This must come before the fork."""
        return [userns_step(slot, mapping) for mapping, slot in self._slots.items()]

    def steps(self, programs: Mapping[str, str] = {}) -> Iterator[Step]:
        """`programs` are copied into the root: path inside -> the host's program."""
        yield ("private",)
        yield ("stage", str(self._plan.site.folder / "bundle"))
        yield from self._root(programs)
        for mount in self._mounts.mounts:
            if self._kernel or not isinstance(mount, KernelMount):
                yield from self._mount(mount)
        yield from self._masks()
        yield ("seal", f"{ROOT_FOLDER}/dev", 0)
        if not self._mounts.root_writable:
            yield ("seal", ROOT_FOLDER, 0)

    def _slot(self, ids: IdMaps | None) -> int | str:
        return self._slots[ids] if ids else ""

    def _root(self, programs: Mapping[str, str]) -> Iterator[Step]:
        who, options = self._plan.identity, "mode=755"
        if (size := in_memory_bytes(self._plan.spec.limits)) is not None:
            options += f",size={max(size, 1)},nr_inodes={max_scratch_files(size)}"
        yield ("owner", who.uid, who.gid)
        yield ("mkdir", MEMORY_FOLDER, 0o755)
        yield ("mount", "tmpfs", MEMORY_FOLDER, INERT, options)
        yield from overlay_steps(self._plan, self._slot, programs)
        yield ("bind", volume_in_stage(self._plan, ROOT_VOLUME), ROOT_FOLDER, 0, "", 1)

    def _mount(self, mount: Mount) -> Iterator[Step]:
        target, enclosing = ROOT_FOLDER + mount.target, self._enclosing(mount.target)
        # A volume's generated layer has its mount points. Nothing is made in a folder of the host.
        may_make = int(isinstance(enclosing, Devices | Scratch | SharedVolume | MemoryFolder))
        self._made[mount.target] = mount
        match mount:
            case HostBind():
                slot = self._slot(mount.ids)
                yield ("bind", mount.source, target, INERT | READ_ONLY, slot, may_make)
            case DiskCopy():
                yield ("bind", mount.source, target, INERT, "", may_make)
            case SharedVolume():
                flags = INERT if mount.writable else INERT | READ_ONLY
                slot = self._slot(self._plan.id_mapped.get(mount.source))
                yield ("bind", mount.source, target, flags, slot, may_make)
            case MemoryFolder():
                yield from self._memory_folder(mount, may_make)
            case MemoryFile():
                source = f"{MEMORY_FOLDER}/file-{len(self._made)}"
                yield from self._owned(
                    mount.uid, mount.gid, ("file", source, mount.text, mount.mode)
                )
                yield ("bind", source, target, INERT | READ_ONLY, "", may_make)
            case Scratch():
                yield from self._scratch(mount, enclosing, may_make)
            case Overlay():
                flags = READ_ONLY if mount.folder and not self._mounts.root_writable else 0
                source = volume_in_stage(self._plan, mount.target)
                yield ("bind", source, target, flags, "", may_make)
            case KernelMount():
                flags = INERT | NOEXEC | (READ_ONLY if mount.read_only else 0)
                yield ("mount", mount.kind, target, flags, "")
            case HostSysfs():
                yield ("bind", "/sys", target, INERT | NOEXEC | READ_ONLY, "", may_make)
                if self._plan.identity.privileged:
                    # The JVM would take the host's v1 cgroups for its own, even under a mask.
                    yield ("detach", ROOT_FOLDER + CGROUP_FOLDER)
                yield ("mask", ROOT_FOLDER + CGROUP_FOLDER, "/dev/null")
            case CgroupsV1():
                yield from _cgroup_steps(mount, target if self._kernel else CGROUPS_IN_STAGE)
            case Devices():
                yield from _device_steps(target)
            case _:
                assert_never(mount)

    def _memory_folder(self, mount: MemoryFolder, may_make: int) -> Iterator[Step]:
        sizes = filter(None, (mount.size, in_memory_bytes(self._plan.spec.limits)))
        uid, gid = self._outside(0, 0)
        options = f"mode={mount.mode:o},uid={uid},gid={gid}"
        options += "".join(f",size={size}" for size in sorted(sizes)[:1])
        source = f"{MEMORY_FOLDER}/folder-{len(self._made)}"
        yield ("mkdir", source, 0o755)
        yield ("mount", "tmpfs", source, INERT, options)
        yield ("bind", source, ROOT_FOLDER + mount.target, INERT, "", may_make)

    def _owned(self, uid: int, gid: int, step: Step) -> Iterator[Step]:
        yield ("owner", *self._outside(uid, gid))
        yield step
        yield ("owner", self._plan.identity.uid, self._plan.identity.gid)

    def _outside(self, uid: int, gid: int) -> tuple[int, int]:
        """An id that the sandbox does not have becomes its user's."""
        who = self._plan.identity
        found = who.maps.outside(uid, gid)
        return who.uid if found[0] is None else found[0], who.gid if found[1] is None else found[1]

    def _enclosing(self, path: str) -> Mount | None:
        while path and path not in self._made:
            path = path.rpartition("/")[0]
        return self._made.get(path)

    def _scratch(self, mount: Scratch, enclosing: Mount | None, may_make: int) -> Iterator[Step]:
        if not is_in_root_volume(mount):
            parent = MEMORY_FOLDER if mount.target == SHARED_MEMORY else disk_folder(self._plan)
            source = f"{parent}/{mount.name}"
            yield ("mkdir", source, mount.mode)
        elif is_in_root_volume(enclosing) and (enclosing or self._mounts.root_writable):
            return  # it is writable already, and without a mount, files can be renamed into it
        else:
            source = volume_in_stage(self._plan, ROOT_VOLUME) + mount.target
        yield ("bind", source, ROOT_FOLDER + mount.target, 0, "", may_make)

    def _masks(self) -> Iterator[Step]:
        # Cover a user's hidden file with an empty file. /dev/null would break git and swallow
        # writes.
        covers = {mask.target: mask.stand_in or _EMPTY_FILE for mask in self._mounts.masks}
        if covers:
            yield ("file", _EMPTY_FILE, "")
        if self._kernel:
            covers |= dict.fromkeys(self._mounts.masked_kernel_paths, "/dev/null")
            for path in sorted(self._mounts.read_only_kernel_paths):
                yield ("rebind", ROOT_FOLDER + path, READ_ONLY)
        # Deepest first: a covered folder has nothing left in it to cover.
        for path in sorted(covers, reverse=True):
            yield ("mask", ROOT_FOLDER + path, covers[path])


def _cgroup_steps(mount: CgroupsV1, folder: str) -> Iterator[Step]:
    # Use folders in memory, because a bind is cheaper than a new tmpfs.
    parent, cover = f"{MEMORY_FOLDER}/cgroups", f"{MEMORY_FOLDER}/no-cgroup"
    yield ("mkdir", parent, 0o755)
    yield ("mkdir", cover, 0o555)
    yield ("bind", parent, folder, INERT | NOEXEC, "", 1)
    for controllers, source, is_own in mount.cgroups:
        name = ",".join(controllers)
        yield ("bind", source, f"{folder}/{name}", INERT | NOEXEC | READ_ONLY, "", 1)
        if not is_own:
            yield ("mask", f"{folder}/{name}", cover)
        yield from (("link", f"{folder}/{each}", name) for each in controllers if each != name)
    yield ("seal", folder, 0)


def _device_steps(folder: str) -> Iterator[Step]:
    """The tmpfs is made read-only later, once /dev/shm has its mount point."""
    yield ("mount", "tmpfs", folder, NOSUID | NOEXEC, "mode=755,size=64k")
    for name in DEVICES:
        yield ("bind", f"/dev/{name}", f"{folder}/{name}", READ_ONLY, "", 1)
    for name, text in DEVICE_LINKS.items():
        yield ("link", f"{folder}/{name}", text)
    yield ("mkdir", f"{folder}/pts", 0o755)
    options = f"newinstance,ptmxmode=0666,mode=0620,max={MAX_TERMINALS}"
    yield ("mount", "devpts", f"{folder}/pts", NOSUID | NOEXEC, options)
