"""Clears away what dead holders left, and what is past its retention."""

import contextlib
import logging
from collections.abc import Callable
from typing import NamedTuple, Protocol

from fumehood.base.hub.loop import in_background, in_worker
from fumehood.base.rpc.protocol import name_path, socket_path
from fumehood.capabilities.workspace.brokered import placeholders
from fumehood.holder import rescue
from fumehood.policies.errors import FumehoodError, StateError
from fumehood.runtimes import select
from fumehood.runtimes.adapter import Site
from fumehood.runtimes.images.v1_store import V1Store
from fumehood.state import build_cache, retention, scratch, snapshots, space
from fumehood.state.audit.log import stamped
from fumehood.state.folder import StateFolder
from fumehood.state.registry import held, processes, sandboxes
from fumehood.state.registry.identity import is_dead, local_pid, this_program

_PRUNES_PER_LIMIT = 10  # prune whenever a tenth of the size limit has been written
_log = logging.getLogger("fumehood")


# The sandboxes of this program origin removal failed, as when it had no descriptors left.
_uncleared: set[Site] = set()


class Retention(Protocol):
    """The settings that say how long records are kept."""

    @property
    def keep_for(self) -> float | None: ...

    @property
    def keep_size(self) -> int | None: ...


class Pruned(NamedTuple):
    records: int
    snapshots: int
    stopped: int
    freed: int  # bytes of layers


def collect_garbage(store: StateFolder, config: Retention) -> tuple[list[str], Pruned, list[str]]:
    """Do the work of `gc`. Return the names cleared, what was pruned, and errors."""
    for_room = retention.make_room(store)  # first, since the other steps need some space
    cleared, failures = clear_abandoned(store)
    names = [record.name or record.id for record in cleared]
    failures += rescue.settle_all(store)
    retention.remove_orphaned_output(store)
    scratch.remove_abandoned(store.path)
    V1Store(store.path).sweep()
    for_room += retention.make_room(store)  # clearing has ended the dead holders' processes
    pruned = prune(store, config, failures.append)
    names += select.sweep_engines(store.path)  # after the layers, which its images stand for
    space.fill_reserve(store.path)
    return names, pruned._replace(records=pruned.records + for_room), failures


def prune(
    store: StateFolder, config: Retention, on_failure: Callable[[str], None] = _log.warning
) -> Pruned:
    """Prune what is past its retention, and free the layers that nothing needs any more."""
    records = retention.prune(store, config.keep_for, config.keep_size)
    expired = discarded = freed = 0
    try:
        discarded = rescue.prune(store)
        expired = snapshots.prune(store, config.keep_for, config.keep_size)
        if config.keep_for is not None:
            build_cache.prune(store.path, config.keep_for)
        # On a nearly full disk the cached copies of workspaces go too, however new they are.
        freed = store.layers.collect(0) if space.is_low(store.path) else store.layers.collect()
    except (OSError, StateError) as error:  # one damaged snapshot must not stop every start
        on_failure(f"cannot prune snapshots and layers: {error}")
    _log.info("pruned %d records and %d snapshots, and freed %d bytes", records, expired, freed)
    return Pruned(records, expired, discarded, freed)


def clear_abandoned(store: StateFolder) -> tuple[list[sandboxes.SandboxRecord], list[str]]:
    """Remove the sandboxes of dead holders. Return those removed, and errors for the rest."""
    cleared, failures = [], []
    for record in sandboxes.select(store.db, "holder != ?", this_program()):
        if is_dead(record.holder):
            try:
                clear(store, record)
                cleared.append(record)
            except (OSError, FumehoodError) as error:  # its row stays, for a later try
                failures.append(f"cannot clear the sandbox {record.name or record.id}: {error}")
    return cleared, failures


def clear(
    store: StateFolder, record: sandboxes.SandboxRecord, cause: str = "its holder died"
) -> None:
    """Stop or remove a sandbox that its holder left behind.

    Files that are not to be kept go first, to make room on a full disk.
    """
    kept = rescue.adopt(store, record.id, has_rebooted=local_pid(record.holder) is None)
    if not (kept and kept.unsaved_site == record.site):
        rescue.clear_site(store, Site(store.path, record.site))
    socket_path(store.path, record.holder).unlink(missing_ok=True)
    if record.name:
        name_path(store.path, record.name).unlink(missing_ok=True)
    store.db.write(lambda db: processes.abandon(db, record.holder), use_reserve=True)
    if held.placeholders(store.db, record.site):
        placeholders.remove(store.db, record.site)
    store.db.write(lambda db: sandboxes.delete(db, record.id), use_reserve=True)
    origin = {"sandbox": record.id, "scope": sandboxes.own_scope(record.id)}
    entry = stamped("sandbox_ended", **origin, lost=True, cause=cause, kept=kept and kept.status)
    store.audit_log.append_eventually([entry])


def clear_on_request(store: StateFolder, record: sandboxes.SandboxRecord, cause: str) -> None:
    """As `clear`, but a dead holder's row that cannot be deleted is only a warning."""
    try:
        clear(store, record, cause)
    except StateError as error:
        if not is_dead(record.holder) or Site(store.path, record.site).folder.exists():
            raise
        why = "%r has ended, and stays listed as lost until the next start or `gc`: %s"
        _log.warning(why, record.name or record.id, error)


def delete_row(store: StateFolder, site: str) -> None:
    """Delete the row of the sandbox whose container had this site.

    If the registry is locked, this program's next write deletes it, or else a start after this
    program exits.
    """
    store.db.deferred[site] = lambda db: sandboxes.delete_by_site(db, site)
    with contextlib.suppress(StateError):
        store.db.write_deferred()


def clear_later(site: Site) -> None:
    """Retry the removal at this program's next start.

    No other program tries while this one lives.
    """
    _uncleared.add(site)


def tidy_before_start(store: StateFolder, config: Retention) -> None:
    for site in _uncleared.copy():
        with contextlib.suppress(OSError, FumehoodError):
            if site.state_dir == store.path:
                select.clear(site)
                _uncleared.discard(site)
                delete_row(store, site.sandbox_id)
    for failure in clear_abandoned(store)[1]:
        _log.warning(failure)
    if retention.is_due(store):
        prune(store, config)
    space.fill_reserve(store.path)


def note_growth(store: StateFolder, config: Retention, stored_bytes: int) -> None:
    """Count an ended command's output, and prune when enough has built up.

    Called on the hub. Without this, a program that keeps one sandbox open would never prune.
    """

    async def prune_in_worker() -> None:
        try:
            await in_worker(prune, store, config)
        except (OSError, FumehoodError) as error:
            _log.warning("cannot prune old records: %s", error)

    store.growth += retention.weight(stored_bytes)
    if store.growth > (config.keep_size or 1 << 30) // _PRUNES_PER_LIMIT:
        store.growth = 0
        in_background(prune_in_worker())
