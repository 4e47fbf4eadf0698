"""Decides, from a spec and an engine, what is mounted where and who commands are."""

import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass

from fumehood.policies.errors import StartError
from fumehood.policies.paths import between, within, within_any
from fumehood.policies.spec import Bind, ContainerSpec
from fumehood.runtimes.adapter import Site, WorkspaceAccess
from fumehood.runtimes.docker.engine import Engine
from fumehood.runtimes.docker.images import Image
from fumehood.runtimes.host.copies import copy_paths, stand_in_paths

EMPTY_FILE = "empty"  # in the site's folder
_PAGE = 4096  # a tmpfs rounds its size up to this, and takes zero for no limit


@dataclass(frozen=True)
class Layout:
    access: WorkspaceAccess
    uid: int
    gid: int
    binds: tuple[Bind, ...]
    scratch: dict[str, int | None]  # each folder's size
    covered: tuple[str, ...]  # hidden folders
    disk_copies: dict[str, str]  # by source


def lay_out(spec: ContainerSpec, site: Site, engine: Engine, image: Image) -> Layout:
    _refuse_unseen(spec, engine)
    workspace = spec.workspace
    on_disk = {}
    if engine.sees_our_files:
        # The caller must be able to remove what commands leave there.
        is_removable = not engine.remaps_users and (spec.user.uid != 0 or os.geteuid() == 0)
        on_disk = copy_paths(spec, site, with_folders=is_removable)
    shown, in_scratch = {}, []
    for bind in spec.shown:
        if bind.writable and bind.source in on_disk:
            shown[bind.target] = Bind(on_disk[bind.source], bind.target, writable=True)
        elif bind.writable and os.path.isdir(bind.source):
            in_scratch.append(bind.target)
        else:
            shown[bind.target] = Bind(bind.source, bind.target)
    if workspace and workspace.mode == "overlay":
        in_scratch.append(workspace.path)
    # Left to itself, an engine makes these writable, with no limit.
    volumes = (*image.volumes, "/run") if engine.is_podman else image.volumes
    scratch = _scratch(spec, volumes, in_scratch, shown)

    binds, covered, stand_ins = dict(shown), [], stand_in_paths(spec, site)
    for path in spec.hidden:
        if not (source := _source_of(path, shown, scratch)):
            continue
        if path not in stand_ins and os.path.isdir(source):
            covered.append(path)
        else:
            empty = os.path.realpath(site.folder / EMPTY_FILE)
            binds[path] = Bind(stand_ins.get(path, empty), path)
    kept = tuple(bind for bind in binds.values() if not within_any(bind.target, covered))
    uid, gid = _ids(spec, engine, list(reversed(shown.values())))
    access: WorkspaceAccess = "none"
    if workspace:
        in_place: WorkspaceAccess = "disk copy" if workspace.path in on_disk else "bind"
        access = "copy" if workspace.path in in_scratch else in_place
    return Layout(access, uid, gid, kept, scratch, tuple(covered), on_disk)


def refuse_moved(layout: Layout) -> None:
    """An engine follows links, so one put in a mount's place could show it any folder."""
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


def _source_of(path: str, shown: dict[str, Bind], scratch: dict[str, int | None]) -> str | None:
    """The host's path that appears at a path inside, if any does. None does in a copy."""
    above = [folder for folder in (*shown, *scratch) if within(path, folder)]
    bind = shown.get(max(above, key=len, default=""))
    return bind.source + path.removeprefix(bind.target) if bind and not bind.writable else None


def _scratch(
    spec: ContainerSpec, volumes: tuple[str, ...], copies: list[str], shown: dict[str, Bind]
) -> dict[str, int | None]:
    """An engine gives each folder a tmpfs of its own, so the limit is shared out among them."""
    shares = dict.fromkeys(spec.scratch, 1)
    shares |= {f: n for f, n in (("/tmp", 6), (spec.user.home, 4), (spec.cwd, 8)) if f in shares}
    for copy in copies:
        # The engine would make a mount's parents root's, and the copy could not be put in them.
        shares |= {f: 1 for target in shown if within(target, copy) for f in between(copy, target)}
        shares[copy] = 12
    if not spec.root_writable:
        taken = [*shown, *copies]
        shares |= {v: 1 for v in volumes if v not in shares and not within_any(v, taken)}
    limit, whole = spec.limits.scratch, sum(shares.values())
    return {
        folder: None if limit is None else max(1, limit * share // whole // _PAGE) * _PAGE
        for folder, share in shares.items()
        if folder not in shown
    }


def _ids(spec: ContainerSpec, engine: Engine, shown: list[Bind]) -> tuple[int, int]:
    """An engine maps no mount's ids, so commands must be the owner of what is not public."""
    owner = next(_private_owners(shown), None)
    if spec.user.uid != 0 and engine.is_rootless and (owner or any(b.writable for b in shown)):
        return 0, 0  # which is the engine's own user
    if spec.user.uid != 0 and owner and os.geteuid() == 0:
        return owner.st_uid, owner.st_gid
    return spec.user.uid, spec.user.gid


def _private_owners(shown: list[Bind]) -> Iterator[os.stat_result]:
    for status in (os.stat(bind.source) for bind in shown if not bind.writable):
        if status.st_uid or not status.st_mode & stat.S_IROTH:
            yield status
