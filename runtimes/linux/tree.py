"""Flattens a config's root and mounts to launcher steps, which build them in the bundle.

Every local runtime gets its file tree from here, so paths that a workspace controls are only
ever resolved by the launcher.
"""

import os
import stat
from collections.abc import Iterable, Iterator
from itertools import islice

from fumehood.policies.oci import ROOT_FOLDER, SCRATCH_FOLDER, IdMaps, IdRange, Mount
from fumehood.policies.paths import within, within_any
from fumehood.runtimes.host.copies import stand_in_paths
from fumehood.runtimes.linux.identity import userns_step
from fumehood.runtimes.linux.image_root import image_steps
from fumehood.runtimes.linux.launcher import Step
from fumehood.runtimes.linux.plan import Plan

KERNEL_FOLDERS = ("/proc", "/sys")
KERNEL_TYPES = ("proc", "sysfs")  # each shows the namespaces of whoever mounts it
CONTAINER_SLOT = 1  # of the launcher's user namespaces: 0 is the stage's, the rest map mounts
_FLAGS = {"ro": 1, "nosuid": 2, "nodev": 4, "noexec": 8}  # alike for mount and mount_setattr
_INERT = _FLAGS["nosuid"] | _FLAGS["nodev"]
_NOT_DATA = {*_FLAGS, "rw", "rbind", "ridmap"}
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_DEVICE_LINKS = {
    "ptmx": "pts/ptmx",
    "fd": "/proc/self/fd",
    "stdin": "/proc/self/fd/0",
    "stdout": "/proc/self/fd/1",
    "stderr": "/proc/self/fd/2",
}
_SHARED_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")
_SCRATCH_BYTES_PER_FILE = 1024  # empty files take the kernel's memory, so their number is bounded
_MAX_OPENED_FOLDERS = 64
_EMPTY_FILE = f"{SCRATCH_FOLDER}/empty"


def is_kernel_path(path: str) -> bool:
    return within_any(path, KERNEL_FOLDERS)


def mapping_of(holder: Mount) -> IdMaps:
    uids, gids = (
        tuple(IdRange(r["containerID"], r["hostID"], r["size"]) for r in holder[key])
        for key in ("uidMappings", "gidMappings")
    )
    return IdMaps(uids, gids)


class Tree:
    """With `kernel` off, proc and sysfs, and the paths in them, are left to an OCI runtime."""

    def __init__(self, plan: Plan, kernel: bool) -> None:
        self._plan = plan
        self._kernel = kernel
        self._mounts: list[Mount] = plan.config["mounts"]
        of_mounts = (mapping_of(m) for m in self._mounts if "uidMappings" in m)
        maps = dict.fromkeys(filter(None, (*of_mounts, plan.image_ids)))
        self._slots = {mapping: slot for slot, mapping in enumerate(maps, CONTAINER_SLOT + 1)}
        self._from_host: dict[str, bool] = {}  # by the path of each mount made so far

    def namespace_steps(self) -> list[Step]:
        """These need the host's process ids, so they come before the fork."""
        return [userns_step(slot, mapping) for mapping, slot in self._slots.items()]

    def steps(self, before_sealing: Iterable[Step] = ()) -> Iterator[Step]:
        config = self._plan.config
        yield ("private",)
        yield ("stage", str(self._plan.site.folder / "bundle"))
        yield from self._skeleton()
        for mount in self._mounts:
            if self._kernel or mount["type"] not in KERNEL_TYPES:
                yield from self._mount(mount)
        cwd = self._plan.spec.cwd  # an image's may lie in a scratch folder
        if self._plan.image and not is_kernel_path(cwd) and not self._lies_in_host_folder(cwd):
            yield ("mkdir", ROOT_FOLDER + cwd, 0o755)
        for path in filter(self._is_ours, sorted(config["linux"]["readonlyPaths"])):
            yield ("rebind", ROOT_FOLDER + path, _FLAGS["ro"])
        if self._plan.spec.hidden:
            yield ("file", _EMPTY_FILE, "")
        covers = stand_in_paths(self._plan.spec, self._plan.site)
        # Deepest first: a covered folder has nothing left in it to cover.
        for path in filter(self._is_ours, sorted(config["linux"]["maskedPaths"], reverse=True)):
            yield ("mask", ROOT_FOLDER + path, covers.get(path) or _cover_for(path))
        yield from before_sealing
        yield ("seal", f"{ROOT_FOLDER}/dev", 0)
        if config["root"]["readonly"]:
            yield ("seal", ROOT_FOLDER, 0)

    def _is_ours(self, path: str) -> bool:
        return self._kernel or not is_kernel_path(path)

    def _skeleton(self) -> Iterator[Step]:
        plan = self._plan
        size = plan.spec.limits.scratch
        options = "mode=755"
        if size is not None:
            options += f",size={max(size, 1)},nr_inodes={1024 + size // _SCRATCH_BYTES_PER_FILE}"
        yield ("owner", plan.identity.uid, plan.identity.gid)
        for folder in (SCRATCH_FOLDER, ROOT_FOLDER):
            yield ("mkdir", folder, 0o755)
        yield ("mount", "tmpfs", SCRATCH_FOLDER, _INERT, options)
        if plan.image:
            slot = self._slots[plan.image_ids] if plan.image_ids else ""
            yield from image_steps(plan, plan.image.root, slot, _INERT)
            return
        if plan.config["root"]["readonly"]:
            # Programs that check a path's owners distrust a root that belongs to nobody.
            owner = f"uid={plan.identity.uid},gid={plan.identity.gid}"
            yield ("mount", "tmpfs", ROOT_FOLDER, _INERT, f"mode=755,{owner}")
        else:
            yield ("mkdir", f"{SCRATCH_FOLDER}/root", 0o755)
            yield ("bind", f"{SCRATCH_FOLDER}/root", ROOT_FOLDER, 0, "", 0)
        for folder in KERNEL_FOLDERS:
            yield ("mkdir", ROOT_FOLDER + folder, 0o755)
        for path, text in plan.root.files.items():
            yield ("file", ROOT_FOLDER + path, text)
        for path, text in plan.root.links.items():
            yield ("link", ROOT_FOLDER + path, text)

    def _mount(self, mount: Mount) -> Iterator[Step]:
        kind, source, path = mount["type"], mount["source"], mount["destination"]
        target = ROOT_FOLDER + path
        flags = sum(_FLAGS.get(option, 0) for option in mount["options"])
        data = [option for option in mount["options"] if option not in _NOT_DATA]
        slot = self._slots[mapping_of(mount)] if "uidMappings" in mount else ""
        if within(source, SCRATCH_FOLDER):
            yield ("mkdir", source, 0o1777 if path in _SHARED_FOLDERS else 0o755)
        may_make = not self._lies_in_host_folder(path)
        self._from_host[path] = source.startswith("/")
        if kind == "bind":
            yield ("bind", source, target, flags, slot, int(may_make))
            return
        if may_make:
            yield ("mkdir", target, 0o755)
        if kind == "overlay":
            yield from self._layers(source, dict(item.split("=") for item in data), slot)
            workspace = self._plan.spec.workspace
            is_workspace = bool(workspace and workspace.path == path)
            data.append(self._plan.identity.overlay_option(lower_may_change=is_workspace))
        if path == "/dev":  # sealed once it is filled
            yield ("mount", kind, target, flags & ~_FLAGS["ro"], ",".join(data))
            yield from _device_steps(target)
        else:
            yield ("mount", kind, target, flags, ",".join(data))

    def _lies_in_host_folder(self, path: str) -> bool:
        """Nothing is ever made in one, not even a mount point."""
        while path and path not in self._from_host:
            path = path.rpartition("/")[0]
        return self._from_host.get(path or "/", False)

    def _layers(self, source: str, layers: dict[str, str], slot: int | str) -> Iterator[Step]:
        yield ("bind", source, layers["lowerdir"], _FLAGS["ro"], slot, 1)
        yield ("mkdir", layers["upperdir"], stat.S_IMODE(os.stat(source).st_mode))
        yield ("mkdir", layers["workdir"], 0o700)
        if not self._plan.identity.privileged and source == "/usr":
            # An ordinary user's overlay cannot copy up root's folders. These are where programs
            # get installed, and one that the upper layer has already needs no copying.
            for folder in islice(_folders_of("/usr/local"), _MAX_OPENED_FOLDERS):
                yield ("mkdir", layers["upperdir"] + folder.removeprefix(source), 0o755)


def _cover_for(path: str) -> str:
    """Among a user's files, a device would stop git and swallow writes."""
    return "/dev/null" if is_kernel_path(path) else _EMPTY_FILE


def _folders_of(top: str) -> Iterator[str]:
    """Breadth first."""
    queue = [top] if os.path.isdir(top) and not os.path.islink(top) else []
    for folder in queue:
        yield folder
        if os.access(folder, os.R_OK | os.X_OK):
            with os.scandir(folder) as entries:
                queue += sorted(e.path for e in entries if e.is_dir(follow_symlinks=False))


def _device_steps(folder: str) -> Iterator[Step]:
    for name in _DEVICES:
        yield ("bind", f"/dev/{name}", f"{folder}/{name}", _FLAGS["ro"], "", 1)
    for name, text in _DEVICE_LINKS.items():
        yield ("link", f"{folder}/{name}", text)
