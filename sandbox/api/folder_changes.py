"""`changes(since=, path=)`: any folder of a sandbox, against a snapshot or the start."""

import contextlib
import posixpath
from collections.abc import Callable, Iterator

from fumehood.api.changes import AsyncChanges
from fumehood.api.originals import Originals
from fumehood.base.hub.bridge import off_loop
from fumehood.base.rpc.operations import FoundChanges
from fumehood.base.settings.resolved import Settings
from fumehood.capabilities.files.entries import host_name, parents
from fumehood.capabilities.workspace.protection.roles import in_git_data
from fumehood.capabilities.workspace.review.choosing import Choice
from fumehood.capabilities.workspace.review.comparing import Comparison, Stacks
from fumehood.capabilities.workspace.review.outcomes import Applied
from fumehood.capabilities.workspace.review.special_paths import below
from fumehood.capabilities.workspace.review.versions import Change
from fumehood.policies.disk import DiskState, Volume
from fumehood.policies.errors import UsageError
from fumehood.policies.paths import within
from fumehood.runtimes.layers.reader import StackReader
from fumehood.runtimes.layers.store import LayerStore, Lease
from fumehood.state import snapshots
from fumehood.state.folder import StateFolder

_MAX_LINKS = 40  # as Linux follows


class _FolderChanges(AsyncChanges):
    async def _apply(self, choice: Choice, force: bool) -> Applied:
        raise UsageError(
            "changes taken with since or path are only for reading. Apply the workspace's, from "
            "changes() with neither, or give this diff() to `git apply` in a folder of yours."
        )


async def folder_changes(
    state: StateFolder,
    lease: Lease,
    found: FoundChanges,
    settings: Callable[[], Settings],
    since: str | None,
) -> AsyncChanges:
    disk, before = DiskState.from_dict(found["disk"]), DiskState.from_dict(found["start"])
    await off_loop(lambda: lease.add(disk.layers | before.layers))
    if since is not None:
        before = (await off_loop(lambda: snapshots.pin(state, since, lease))).disk
    unsaved = list(found["unsaved"])
    path = host_name(found["path"] or "/")
    async with contextlib.aclosing(Originals(state, lease, disk.image, settings)) as originals:

        async def stacks_of(top: str, folder: str) -> Stacks:
            old, new = _volumes(before, disk, top)
            base = new.base or old.base or await originals.fetch(top, _name(top, folder), old, new)
            earlier = (*(old.base or base), *old.changes)
            return Stacks(earlier, earlier, (*(new.base or base), *new.changes))

        for _ in range(_MAX_LINKS):
            top = _volume_holding(path, disk, unsaved)
            stacks = await stacks_of(top, path)
            target = await off_loop(lambda: _link_target(state.layers, stacks, top, path))  # noqa: B023
            if target is None:
                break
            path = target
        else:
            raise UsageError(f"{found['path']!r} leads through too many links")
        inner = [each for each in disk.volumes if each != top and within(each, path)]
        parts = {top: stacks} | {each: await stacks_of(each, each) for each in inner}

    def compare() -> AsyncChanges:
        mounts = [*unsaved, *disk.volumes]
        changes = list(_changes(state.layers, path, parts, mounts, disk.workspace))
        changes.sort(key=lambda pair: pair[0].name)
        ignored = {change.name for change, is_ignored in changes if is_ignored}
        return _FolderChanges(path, [change for change, _ in changes], ignored)

    return await off_loop(compare)


def _name(top: str, path: str) -> str:
    """A path's name in the folder `top`, or "" if it is no deeper."""
    return "".join(below(top, [path]))


def _volume_holding(path: str, disk: DiskState, unsaved: list[str]) -> str:
    holding = [top for top in (*disk.volumes, *unsaved) if within(path, top)]
    if (top := max(holding, key=len, default=path)) not in disk.volumes:
        raise UsageError(
            f"changes in {top!r} are not tracked, because it is the host's folder, hidden or in "
            'memory. Name another folder, or set filesystem.workspace to "overlay" if it is that.'
        )
    return top


def _volumes(before: DiskState, disk: DiskState, top: str) -> tuple[Volume, Volume]:
    new = disk.volumes[top]
    if top == disk.workspace and before.workspace:
        return before.volumes[before.workspace], new
    if (before.image and before.image.digest) != (disk.image and disk.image.digest):
        raise UsageError("the snapshot was made on another image, so it cannot be compared")
    if top not in before.volumes and top != "/" and new.base:
        raise UsageError(f"the snapshot does not hold {top!r}; name another folder with path=")
    return before.volumes.get(top, Volume()), new


def _link_target(store: LayerStore, stacks: Stacks, top: str, path: str) -> str | None:
    """`path` with its first link followed, or None if it has none. It must be a folder."""
    before, after = StackReader(store, stacks.before), StackReader(store, stacks.after)
    if not (name := _name(top, path)):
        return None
    for each in (*reversed(list(parents(name))), name):
        if (entry := after.lookup(each)) and entry.kind == "symlink":
            target = posixpath.join(top, posixpath.dirname(each), entry.link) + name[len(each) :]
            return "/" + posixpath.normpath(target).lstrip("/")
    if not any(e and e.kind == "directory" for e in (before.lookup(name), after.lookup(name))):
        raise UsageError(f"there is no folder {path!r} in the sandbox, and there was none before")
    return None


def _changes(
    store: LayerStore, path: str, parts: dict[str, Stacks], mounts: list[str], root: str | None
) -> Iterator[tuple[Change, bool]]:
    """Each change by its name in `path`, and whether git ignored it."""
    for top, stacks in parts.items():
        leave_out = list(filter(None, below(top, mounts)))
        found = Comparison(
            store, stacks, root if top == root else None, leave_out, _name(top, path)
        )
        for change in found.changes:
            if not in_git_data(name := _name(path, posixpath.join(top, change.name))):
                yield change._replace(name=name), found.is_ignored(change)
