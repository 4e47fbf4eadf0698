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


def lay_out(spec: ContainerSpec, site: Site, engine: Engine, image: Image) -> Layout:
    access = _access(spec, engine)
    shown = {bind.target: bind for bind in spec.binds}
    protected, pinned = spec.read_only, spec.pinned
    if (workspace := spec.workspace) and access == "bind":
        shown[workspace.path] = Bind(workspace.path, workspace.path, workspace.mode == "read-write")
        protected, pinned = protected + workspace.protected, pinned + workspace.pinned
    copy = workspace.path if workspace and access == "copy" else None
    # Left to itself, an engine makes these writable, with no limit.
    volumes = (*image.volumes, "/run") if engine.is_podman else image.volumes
    scratch = _scratch(spec, volumes, copy, shown)

    binds, covered = dict(shown), []
    for path in pinned:  # a mount point cannot be renamed or removed
        if source := _source_of(path, shown, scratch):
            binds.setdefault(path, Bind(source, path, writable=True))
    for path in protected:
        if source := _source_of(path, shown, scratch):
            binds[path] = Bind(source, path)
    for path in spec.hidden:
        if (source := _source_of(path, shown, scratch)) and os.path.isdir(source):
            covered.append(path)
        elif source:
            binds[path] = Bind(str(site.folder / EMPTY_FILE), path)
    kept = tuple(bind for bind in binds.values() if not within_any(bind.target, covered))
    uid, gid = _ids(spec, engine, list(reversed(shown.values())))
    return Layout(access, uid, gid, kept, scratch, tuple(covered))


def refuse_moved(layout: Layout) -> None:
    """An engine follows links, so one put in a mount's place could show it any folder."""
    for bind in layout.binds:
        is_ours = os.path.basename(bind.source) == EMPTY_FILE and bind.source != bind.target
        if not is_ours and os.path.realpath(bind.source) != bind.source:
            raise StartError(f"{bind.source!r} became a link as the sandbox started. Try again.")


def _access(spec: ContainerSpec, engine: Engine) -> WorkspaceAccess:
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
    if workspace is None:
        return "none"
    return "bind" if engine.sees_our_files and workspace.mode != "overlay" else "copy"


def _source_of(path: str, shown: dict[str, Bind], scratch: dict[str, int | None]) -> str | None:
    """The host's path that appears at a path inside, if any does."""
    above = [folder for folder in (*shown, *scratch) if within(path, folder)]
    bind = shown.get(max(above, key=len, default=""))
    return bind.source + path.removeprefix(bind.target) if bind else None


def _scratch(
    spec: ContainerSpec, volumes: tuple[str, ...], copy: str | None, shown: dict[str, Bind]
) -> dict[str, int | None]:
    """An engine gives each folder a tmpfs of its own, so the limit is shared out among them."""
    shares = dict.fromkeys(spec.scratch, 1)
    shares |= {f: n for f, n in (("/tmp", 6), (spec.user.home, 4), (spec.cwd, 8)) if f in shares}
    if copy:
        # The engine would make a mount's parents root's, and the copy could not be put in them.
        shares |= {f: 1 for target in shown if within(target, copy) for f in between(copy, target)}
        shares[copy] = 12
    if not spec.root_writable:
        taken = [*shown, *filter(None, [copy])]
        shares |= {v: 1 for v in volumes if v not in shares and not within_any(v, taken)}
    limit, whole = spec.limits.scratch, sum(shares.values())
    return {
        folder: None if limit is None else max(1, limit * share // whole // _PAGE) * _PAGE
        for folder, share in shares.items()
        if folder not in shown
    }


def _ids(spec: ContainerSpec, engine: Engine, shown: list[Bind]) -> tuple[int, int]:
    """An engine maps no mount's ids, so commands must be the owner of what they are shown."""
    if spec.user.uid != 0 and (owner := next(_owners(shown), None)):
        if engine.is_rootless:
            return 0, 0  # which is the engine's own user
        if os.geteuid() == 0:
            return owner.st_uid, owner.st_gid
    return spec.user.uid, spec.user.gid


def _owners(shown: list[Bind]) -> Iterator[os.stat_result]:
    for bind in sorted(shown, key=lambda bind: not bind.writable):
        status = os.stat(bind.source)
        if bind.writable or status.st_uid or not status.st_mode & stat.S_IROTH:
            yield status
