"""Makes a `Changes` from a sandbox's layers, whether or not the sandbox still runs."""

import _thread
import logging
import weakref
from collections.abc import Awaitable, Callable

from fumehood.api import old_keepers
from fumehood.api.changes import AsyncChanges
from fumehood.api.client import Client
from fumehood.api.folder_changes import folder_changes
from fumehood.base.file_errors import on_host
from fumehood.base.hub.bridge import off_loop
from fumehood.base.rpc.operations import FoundChanges
from fumehood.base.rpc.stub import unless_closed
from fumehood.base.settings import ceilings
from fumehood.base.settings.resolved import SavedDisk, Settings
from fumehood.capabilities.workspace.review.choosing import Choice
from fumehood.capabilities.workspace.review.comparing import Stacks
from fumehood.capabilities.workspace.review.outcomes import Applied
from fumehood.capabilities.workspace.review.overlay import OverlayReview
from fumehood.capabilities.workspace.review.special_paths import SpecialPaths
from fumehood.policies.disk import DiskState
from fumehood.policies.errors import UsageError
from fumehood.policies.escaping import short_list
from fumehood.runtimes.layers.store import Lease
from fumehood.state.audit.log import stamped
from fumehood.state.folder import StateFolder

# Gets the id of a layer that holds what landed, to lay on `DiskState.applied`.
OnApplied = Callable[[str], Awaitable[object]]
Log = Callable[[str, list[str]], None]


class _WorkspaceChanges(AsyncChanges):
    """The changes in an overlay. With no `on_applied`, those in a workspace written in place."""

    def __init__(self, review: OverlayReview, log: Log, on_applied: OnApplied | None) -> None:
        super().__init__(review.root, review.changes, review.ignored)
        self._review, self._log, self._on_applied = review, log, on_applied
        git = review.git
        self.refs, self.git_notes, self._git_paths = git.refs, git.other, git.paths
        self.git_lines, self._git_digests = git.lines(), git.digests()
        if on_applied:
            protected, self.conflicts = review.refusals()
            self.protected = sorted({*protected, *git.protected})

    async def _apply(self, choice: Choice, force: bool) -> Applied:
        if not self._on_applied:
            return Applied()
        await ceilings.if_bound(lambda: ceilings.require_approval("changes"))
        try:
            applied = await self._off_loop(
                lambda: self._review.apply(choice, force, lambda p: self._log(self._root, p))
            )
        finally:
            self.decided.update(self._review.landed)
            if layer := await self._off_loop(self._review.save_agreed):
                await self._on_applied(layer)
        if applied.kept:
            kept = short_list([ref.name for ref in applied.kept])
            why = "kept %s: only force=True (--force) deletes or rewinds one of git's refs"
            logging.getLogger("fumehood").warning(why, kept)
        return applied


async def collect(
    client: Client, settings: Callable[[], Settings], since: str | None, path: str | None
) -> AsyncChanges:
    """The changes of a running sandbox. `settings` may block."""
    holder, state = await client.holder(), client.store
    log = _log_of(state, holder.sandbox_id, client.registry.name)
    if since is not None or path is not None:
        await old_keepers.refuse_folders(holder)
        found = await holder.changes_find(path=path or ".")
        return await _leased(
            state, lambda lease: folder_changes(state, lease, found, settings, since)
        )
    found = await holder.changes_find()

    async def on_applied(layer: str) -> None:
        await unless_closed(holder.changes_settle(layer=layer))

    async def make(lease: Lease) -> AsyncChanges:
        if "disk" in found:
            return await off_loop(lambda: _of_workspace(state, lease, found, log, on_applied))
        review, settle = await old_keepers.review(state, lease, holder, dict(found))
        return await off_loop(lambda: _WorkspaceChanges(review, log, settle))

    return await _leased(state, make)


async def review_disk(
    state: StateFolder,
    disk: DiskState,
    settings: Settings,
    sandbox_id: str,
    on_applied: OnApplied,
    since: str | None = None,
    path: str | None = None,
) -> AsyncChanges:
    """The changes of a sandbox that no longer runs, from its last `disk`."""
    found = await off_loop(lambda: _describe(state, disk, settings, since, path))
    log = _log_of(state, sandbox_id, None)

    async def make(lease: Lease) -> AsyncChanges:
        if found["path"]:
            return await folder_changes(state, lease, found, lambda: settings, since)
        return await off_loop(lambda: _of_workspace(state, lease, found, log, on_applied))

    return await _leased(state, make)


def _describe(
    state: StateFolder, disk: DiskState, settings: Settings, since: str | None, path: str | None
) -> FoundChanges:
    # Imported late, so that a client of a running sandbox does not load the compiler or the holder.
    from fumehood.base.settings.prepare import spec_of  # noqa: PLC0415
    from fumehood.base.settings.snapshot import fitted  # noqa: PLC0415
    from fumehood.capabilities.workspace.review.tracking import absolute, describe  # noqa: PLC0415

    if path is None and not disk.workspace:
        raise UsageError(
            "the sandbox has no overlay workspace to review; name another folder with --path"
        )
    spec = spec_of(fitted(settings._replace(snapshot=SavedDisk(disk))))
    if since is not None or path is not None:
        path = absolute(path or ".", spec.workspace.path if spec.workspace else spec.cwd)
    return describe(spec, state.path, disk, disk.origin or disk, path)


async def _leased(
    state: StateFolder, make: Callable[[Lease], Awaitable[AsyncChanges]]
) -> AsyncChanges:
    """Give the changes a lease of their own, so that they outlive the sandbox."""
    lease = state.layers.lease()
    try:
        with on_host():
            changes = await make(lease)
    except BaseException:
        lease.close()
        raise
    # In a thread, because the garbage collector may run this on the hub.
    weakref.finalize(changes, _thread.start_new_thread, lease.close, ()).atexit = False
    return changes


def _of_workspace(
    state: StateFolder, lease: Lease, found: FoundChanges, log: Log, on_applied: OnApplied
) -> AsyncChanges:
    assert found["places"]
    special = SpecialPaths(*found["places"])
    disk, start = DiskState.from_dict(found["disk"]), DiskState.from_dict(found["start"])
    if disk.workspace:
        stacks = Stacks.of_workspace(disk)
    else:
        first = start.volumes[special.root].stack
        stacks = Stacks(first, first, disk.volumes[special.root].stack)
    lease.add({layer for stack in stacks for layer in stack})
    review = OverlayReview(state, lease, special, stacks)
    return _WorkspaceChanges(review, log, on_applied if disk.workspace else None)


def _log_of(state: StateFolder, sandbox_id: str, scope: str | None) -> Log:
    def log(root: str, paths: list[str]) -> None:
        whose = {"sandbox": sandbox_id, "scope": scope}
        state.audit_log.append([stamped("changes_applied", **whose, workspace=root, paths=paths)])

    return log
