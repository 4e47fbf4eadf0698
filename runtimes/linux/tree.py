"""Renders a mount plan as launcher steps, which build the file tree in the stage.

Every local runtime gets its file tree from here, so paths that a workspace controls are only
ever resolved by the launcher.
"""

import os
import stat
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import assert_never

from fumehood.policies.mounts import (
    CGROUP_FOLDER,
    CgroupsV1,
    Devices,
    DiskCopy,
    EmptyRoot,
    EngineRoot,
    HostBind,
    HostSysfs,
    IdMaps,
    ImageRoot,
    KernelMount,
    Mount,
    Overlay,
    Scratch,
    max_scratch_files,
)
from fumehood.policies.paths import within_any
from fumehood.runtimes.ids import userns_step
from fumehood.runtimes.launcher import (
    INERT,
    NOEXEC,
    NOSUID,
    READ_ONLY,
    ROOT_FOLDER,
    SCRATCH_FOLDER,
    Step,
)
from fumehood.runtimes.linux.image_root import image_steps
from fumehood.runtimes.linux.plan import Plan

KERNEL_FOLDERS = ("/proc", "/sys")
# The launcher's user namespace slots: 0 is the stage's, and those from 2 ID-map mounts.
CONTAINER_SLOT = 1
CGROUPS_IN_STAGE = "cgroups"  # for an OCI runtime to bind, once it has mounted /sys
MAX_TERMINALS = 512  # all sandboxes share the host's limited supply of terminals
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_DEVICE_LINKS = {
    "ptmx": "pts/ptmx",
    "fd": "/proc/self/fd",
    "stdin": "/proc/self/fd/0",
    "stdout": "/proc/self/fd/1",
    "stderr": "/proc/self/fd/2",
}
_MAX_OPENED_FOLDERS = 64
_EMPTY_FILE = f"{SCRATCH_FOLDER}/empty"


def is_kernel_path(path: str) -> bool:
    return within_any(path, KERNEL_FOLDERS)


class Tree:
    """The steps for one file tree. Without `kernel`, an OCI runtime handles /proc and /sys."""

    def __init__(self, plan: Plan, kernel: bool) -> None:
        self._plan, self._mounts = plan, plan.mounts
        self._kernel = kernel
        parts = (*plan.mounts.mounts, plan.mounts.root)
        mapped = (part.ids for part in parts if isinstance(part, HostBind | Overlay | ImageRoot))
        maps = dict.fromkeys(filter(None, mapped))
        self._slots = {mapping: slot for slot, mapping in enumerate(maps, CONTAINER_SLOT + 1)}
        self._from_host: dict[str, bool] = {}  # mount target so far -> is it a host folder?

    def namespace_steps(self) -> list[Step]:
        """Make the user namespaces that ID-map mounts. This must come before the fork."""
        return [userns_step(slot, mapping) for mapping, slot in self._slots.items()]

    def steps(self, before_sealing: Iterable[Step] = ()) -> Iterator[Step]:
        yield ("private",)
        yield ("stage", str(self._plan.site.folder / "bundle"))
        yield from self._root()
        for mount in self._mounts.mounts:
            if self._kernel or not isinstance(mount, KernelMount):
                yield from self._mount(mount)
        cwd = self._plan.spec.cwd  # an image's working folder may lie in scratch
        if self._plan.image and not is_kernel_path(cwd) and not self._lies_in_host_folder(cwd):
            yield ("mkdir", ROOT_FOLDER + cwd, 0o755)
        yield from self._masks()
        yield from before_sealing
        yield ("seal", f"{ROOT_FOLDER}/dev", 0)
        if not self._mounts.root_writable:
            yield ("seal", ROOT_FOLDER, 0)

    def _slot(self, ids: IdMaps | None) -> int | str:
        return self._slots[ids] if ids else ""

    def _root(self) -> Iterator[Step]:
        who, size, options = self._plan.identity, self._mounts.scratch_bytes, "mode=755"
        if size is not None:
            options += f",size={max(size, 1)},nr_inodes={max_scratch_files(size)}"
        yield ("owner", who.uid, who.gid)
        for folder in (SCRATCH_FOLDER, ROOT_FOLDER):
            yield ("mkdir", folder, 0o755)
        yield ("mount", "tmpfs", SCRATCH_FOLDER, INERT, options)
        match root := self._mounts.root:
            case EmptyRoot():
                yield from self._empty_root(root)
            case ImageRoot():
                yield from image_steps(self._plan, root, self._slot(root.ids))
            case EngineRoot():
                raise TypeError("a local runtime makes its own root")
            case _:
                assert_never(root)

    def _empty_root(self, root: EmptyRoot) -> Iterator[Step]:
        if self._mounts.root_writable:
            yield ("mkdir", f"{SCRATCH_FOLDER}/root", 0o755)
            yield ("bind", f"{SCRATCH_FOLDER}/root", ROOT_FOLDER, 0, "", 0)
        else:
            # Give / an owner: programs that check a path's owners distrust an unmapped one.
            owner = f"uid={self._plan.identity.uid},gid={self._plan.identity.gid}"
            yield ("mount", "tmpfs", ROOT_FOLDER, INERT, f"mode=755,{owner}")
        for folder in KERNEL_FOLDERS:
            yield ("mkdir", ROOT_FOLDER + folder, 0o755)
        for path, text in root.files.items():
            yield ("file", ROOT_FOLDER + path, text)
        for path, text in root.links.items():
            yield ("link", ROOT_FOLDER + path, text)

    def _mount(self, mount: Mount) -> Iterator[Step]:
        target = ROOT_FOLDER + mount.target
        # Nothing is ever made in a folder of the host, not even a mount point.
        may_make = int(not self._lies_in_host_folder(mount.target))
        mount_point: list[Step] = [("mkdir", target, 0o755)] if may_make else []
        self._from_host[mount.target] = isinstance(mount, HostBind | DiskCopy | Overlay | HostSysfs)
        match mount:
            case HostBind():
                slot = self._slot(mount.ids)
                yield ("bind", mount.source, target, INERT | READ_ONLY, slot, may_make)
            case DiskCopy():
                yield ("bind", mount.source, target, INERT, "", may_make)
            case Scratch():
                yield ("mkdir", f"{SCRATCH_FOLDER}/{mount.name}", mount.mode)
                yield ("bind", f"{SCRATCH_FOLDER}/{mount.name}", target, INERT, "", may_make)
            case Overlay():
                yield from mount_point
                yield from self._overlay(mount, target)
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
                yield from mount_point
                yield from _device_steps(target)
            case _:
                assert_never(mount)

    def _lies_in_host_folder(self, path: str) -> bool:
        while path and path not in self._from_host:
            path = path.rpartition("/")[0]
        return self._from_host.get(path or "/", False)

    def _overlay(self, mount: Overlay, target: str) -> Iterator[Step]:
        who, lower = self._plan.identity, f"lower/{mount.name}"
        upper, work = (f"{SCRATCH_FOLDER}/{mount.name}/{part}" for part in ("upper", "work"))
        yield ("bind", mount.source, lower, READ_ONLY, self._slot(mount.ids), 1)
        yield ("mkdir", upper, stat.S_IMODE(os.stat(mount.source).st_mode))
        yield ("mkdir", work, 0o700)
        if not who.privileged and mount.source == "/usr":
            # An ordinary user's overlay cannot copy up root's folders. Programs get installed in
            # these ones, so they are made in the upper layer beforehand.
            for folder in islice(_folders_of("/usr/local"), _MAX_OPENED_FOLDERS):
                yield ("mkdir", upper + folder.removeprefix(mount.source), 0o755)
        option = who.overlay_option(mount.source_may_change)
        layers = f"lowerdir={lower},upperdir={upper},workdir={work},{option}"
        yield ("mount", "overlay", target, INERT, layers)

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


def _folders_of(top: str) -> Iterator[str]:
    """A folder and those below it, breadth first."""
    queue = [top] if os.path.isdir(top) and not os.path.islink(top) else []
    for folder in queue:
        yield folder
        if os.access(folder, os.R_OK | os.X_OK):
            with os.scandir(folder) as entries:
                queue += sorted(e.path for e in entries if e.is_dir(follow_symlinks=False))


def _cgroup_steps(mount: CgroupsV1, folder: str) -> Iterator[Step]:
    # Use folders in scratch, because a bind is cheaper than a new tmpfs.
    parent, cover = f"{SCRATCH_FOLDER}/cgroups", f"{SCRATCH_FOLDER}/no-cgroup"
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
    for name in _DEVICES:
        yield ("bind", f"/dev/{name}", f"{folder}/{name}", READ_ONLY, "", 1)
    for name, text in _DEVICE_LINKS.items():
        yield ("link", f"{folder}/{name}", text)
    yield ("mkdir", f"{folder}/pts", 0o755)
    options = f"newinstance,ptmxmode=0666,mode=0620,max={MAX_TERMINALS}"
    yield ("mount", "devpts", f"{folder}/pts", NOSUID | NOEXEC, options)
