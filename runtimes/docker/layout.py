"""Renders a mount plan with what an engine offers, which is binds, volumes and tmpfs mounts."""

import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fumehood.policies.errors import StartError
from fumehood.policies.mounts import (
    SHARED_MEMORY,
    DiskCopy,
    HostBind,
    MountPlan,
    Placement,
    Scratch,
    WorkspaceAccess,
    in_memory_bytes,
    plan_mounts,
)
from fumehood.policies.paths import between, within, within_any
from fumehood.policies.spec import Bind, ContainerSpec
from fumehood.runtimes.adapter import Site
from fumehood.runtimes.docker.engine import Engine
from fumehood.runtimes.docker.images import Image
from fumehood.runtimes.host.copies import copy_paths, stand_in_paths

EMPTY_FILE = "empty"  # in the site's folder
_PODMANS_RUN = "/run"
_PAGE = 4096  # a tmpfs rounds its size up to this, and takes zero for no limit


class Tmpfs(NamedTuple):
    target: str
    mode: int
    size: int | None


class DiskFolder(NamedTuple):
    target: str
    mode: int
    owner: tuple[int, int] | None  # None leaves the folder as the image has it


@dataclass(frozen=True)
class Layout:
    workspace_access: WorkspaceAccess
    uid: int
    gid: int
    binds: tuple[Bind, ...]
    scratch: tuple[Tmpfs, ...]
    volumes: tuple[DiskFolder, ...]
    covered: tuple[str, ...]  # hidden folders, each under an empty tmpfs
    disk_copies: dict[str, str]  # host path -> its copy on disk

    @property
    def own_folders(self) -> tuple[str, ...]:
        """The writable mounts whose files belong in a snapshot."""
        return tuple(path for path in self._writable if path not in (SHARED_MEMORY, _PODMANS_RUN))

    @property
    def mount_points(self) -> tuple[str, ...]:
        return (*self._writable, *(bind.target for bind in self.binds), *self.covered)

    @property
    def _writable(self) -> list[str]:
        return [tmpfs.target for tmpfs in self.scratch] + [disk.target for disk in self.volumes]


def lay_out(spec: ContainerSpec, site: Site, engine: Engine, image: Image) -> Layout:
    _refuse_unseen(spec, engine)
    placement = _place(spec, site, engine)
    plan = plan_mounts(spec, placement)
    shown, folders = [], []
    for mount in plan.mounts:
        match mount:
            case HostBind() | DiskCopy():
                shown.append(Bind(mount.source, mount.target, isinstance(mount, DiskCopy)))
            case Scratch():
                folders.append(mount)
            case _:
                raise TypeError(f"an engine cannot make {mount}")
    uid, gid = _ids(spec, engine, shown)
    # Unless we mount over these, an engine makes them writable, and we would not know of them.
    more = list(image.volumes)
    if engine.is_podman and not spec.root_writable:
        more.append(_PODMANS_RUN)
    shares = _shares(spec, folders, more, [bind.target for bind in shown])
    modes = dict.fromkeys(shares, 0o755) | {folder.target: folder.mode for folder in folders}
    volumes = []
    for path in () if spec.scratch_is_in_memory else list(shares):
        if path in (SHARED_MEMORY, _PODMANS_RUN):
            continue
        del shares[path]
        is_images = path in image.volumes and path not in spec.scratch and spec.can_switch_users
        owner = (0, 0) if modes[path] & stat.S_ISVTX else (uid, gid)
        volumes.append(DiskFolder(path, modes[path], None if is_images else owner))
    scratch = _divide_memory(spec, shares, modes)
    covers, covered = _masks(plan, site)
    binds = {bind.target: bind for bind in (*shown, *covers)}
    kept = tuple(bind for bind in binds.values() if not within_any(bind.target, covered))
    on_disk = {source: copy for source, copy in placement.copies.items() if copy}
    return Layout(plan.workspace_access, uid, gid, kept, scratch, tuple(volumes), covered, on_disk)


def refuse_moved(layout: Layout) -> None:
    """Refuse a mount source that has become a link, which the engine would follow anywhere."""
    for bind in layout.binds:
        if os.path.realpath(bind.source) != bind.source:
            raise StartError(f"{bind.source!r} became a link as the sandbox started. Try again.")


def _refuse_unseen(spec: ContainerSpec, engine: Engine) -> None:
    workspace = spec.workspace
    if not engine.sees_our_files:
        why = f"the engine at {engine.endpoint} does not see this machine's files"
        if spec.binds:
            raise StartError(
                f"{why}, so {spec.binds[0].source!r} cannot be shown. Fix: take it out of "
                "filesystem.read and filesystem.write, and upload it or put it in the image"
            )
        if workspace and workspace.mode == "read-only":
            raise StartError(
                f"{why}, so the workspace cannot be read-only. "
                'Fix: set filesystem.workspace = "overlay", which leaves it as untouched'
            )


def _place(spec: ContainerSpec, site: Site, engine: Engine) -> Placement:
    """An engine has no broker and no overlays, so every writable host path is a copy."""
    copies: dict[str, str | None] = dict.fromkeys(filter(os.path.isdir, spec.writable))
    if spec.workspace and spec.workspace.mode == "overlay":
        copies[spec.workspace.path] = None
    if engine.sees_our_files:
        # The caller must be able to remove what commands leave on disk.
        is_removable = not engine.remaps_users and (not spec.can_switch_users or os.geteuid() == 0)
        copies |= copy_paths(spec, site, with_folders=is_removable)
    return Placement(copies=copies, stand_ins=stand_in_paths(spec, site))


def _masks(plan: MountPlan, site: Site) -> tuple[list[Bind], tuple[str, ...]]:
    """The binds that cover hidden paths, and the hidden folders that get an empty tmpfs."""
    covers, folders = [], []
    for mask in plan.masks:
        mount = plan.mount_at(mask.target)
        if not isinstance(mount, HostBind):  # a copy leaves hidden paths out
            continue
        source = mount.source + mask.target.removeprefix(mount.target)
        if not mask.stand_in and os.path.isdir(source):
            folders.append(mask.target)
        else:
            cover = mask.stand_in or os.path.realpath(site.folder / EMPTY_FILE)
            covers.append(Bind(cover, mask.target))
    return covers, tuple(folders)


def _shares(
    spec: ContainerSpec, folders: Sequence[Scratch], volumes: Sequence[str], bound: Sequence[str]
) -> dict[str, int]:
    """Each writable mount, and its share if it is in memory."""
    larger = {"/tmp": 6, spec.user.home: 4, spec.cwd: 8}
    shares = {f.target: 12 if f.holds_copy else larger.get(f.target, 1) for f in folders}
    copies = [folder.target for folder in folders if folder.holds_copy]
    # Give a mount to each parent of a bind inside a copy. The engine would otherwise create those
    # folders as root, and the copy could not be written into them.
    more = [
        f for copy in copies for path in bound if within(path, copy) for f in between(copy, path)
    ]
    more += (volume for volume in volumes if not within_any(volume, (*bound, *copies)))
    return shares | {folder: 1 for folder in more if folder not in shares and folder not in bound}


def _divide_memory(
    spec: ContainerSpec, shares: dict[str, int], modes: dict[str, int]
) -> tuple[Tmpfs, ...]:
    """Divide the limit among the folders, since an engine gives each its own tmpfs."""
    limit, whole = in_memory_bytes(spec.limits), sum(shares.values())

    def size(share: int) -> int | None:
        return None if limit is None else max(1, limit * share // whole // _PAGE) * _PAGE

    return tuple(Tmpfs(path, modes[path], size(share)) for path, share in shares.items())


def _ids(spec: ContainerSpec, engine: Engine, shown: Sequence[Bind]) -> tuple[int, int]:
    """Choose the uid and gid of commands.

    An engine has no ID-mapped mounts, so they must own any mounted path that is not world-readable.
    """
    if spec.can_switch_users:
        return spec.user.uid, spec.user.gid
    read_only = {bind.target for bind in shown if not bind.writable}
    # Reversed, because the workspace comes last and its owner takes priority.
    owner = next(_private_owners([b for b in reversed(spec.shown) if b.target in read_only]), None)
    if engine.is_rootless and (owner or any(b.writable for b in shown)):
        return 0, 0  # root in a rootless engine is the user who runs the engine
    if owner and os.geteuid() == 0:
        return owner.st_uid, owner.st_gid
    return spec.user.uid, spec.user.gid


def _private_owners(binds: Sequence[Bind]) -> Iterator[os.stat_result]:
    for status in (os.stat(bind.source) for bind in binds):
        if status.st_uid or not status.st_mode & stat.S_IROTH:
            yield status
