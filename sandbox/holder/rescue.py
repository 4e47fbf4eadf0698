"""Turns what a dead holder left into a stopped sandbox, and removes stopped ones. It blocks.

Storing a sandbox's files can take long, or fail. So a dead holder's are at first only marked as
unsaved, and are stored when somebody asks for that sandbox, or by `gc`.
"""

import contextlib
import sys
import time
from types import ModuleType
from typing import Any

from fumehood.policies.disk import Volume
from fumehood.policies.errors import FumehoodError, StateError
from fumehood.runtimes import select
from fumehood.runtimes.adapter import Site
from fumehood.state import stopped
from fumehood.state.folder import StateFolder
from fumehood.state.registry import sandboxes
from fumehood.state.stopped import StoppedRecord

LOST_WITH_CONTAINER = (
    "what it wrote since it last started is lost, as that was in memory or went with its container"
)
LOST_COPY = "its workspace was a copy, so the changes there since it last started are lost"
_AFTER_REBOOT = (
    "the machine went down while it ran, so files that it wrote shortly before may be missing or "
    "incomplete"
)


def adopt(store: StateFolder, sandbox_id: str, has_rebooted: bool) -> StoppedRecord | None:
    """Record a dead holder's sandbox as stopped, if it was to be kept. This copies nothing."""

    def as_stopped(record: StoppedRecord) -> StoppedRecord:
        if record.status != "running":  # its holder got that far
            return record
        site = record.unsaved_site and Site(store.path, record.unsaved_site)
        has_files = site and (_engines().is_kept(site) or _local_disks().end_for_rescue(site))
        loss = record.loss or (_AFTER_REBOOT if has_rebooted else None)
        return record._replace(
            status="stopped" if record.name else "removed",
            stopped_at=time.time(),
            cause="the machine restarted" if has_rebooted else "its holder died",
            loss=loss if has_files else LOST_WITH_CONTAINER,
            unsaved_site=record.unsaved_site if has_files else None,
        )

    if not (record := stopped.read(store, sandbox_id)) or record.status != "running":
        return record
    try:
        return stopped.update(store, sandbox_id, as_stopped)
    except StateError as error:
        raise _unsaved_error(record.name or record.id, error) from None


def give_up(
    store: StateFolder, sandbox_id: str, cause: str, loss: str | None
) -> StoppedRecord | None:
    """Settle a running record whose files were not saved. With a `loss`, keep its earlier ones."""
    if loss is None:
        stopped.drop(store, sandbox_id)
        return None
    fields: dict[str, Any] = {"status": "stopped", "stopped_at": time.time(), "unsaved_site": None}
    fields |= {"cause": cause, "loss": loss}
    return stopped.update(store, sandbox_id, lambda old: old._replace(**fields))


def settle(store: StateFolder, record: StoppedRecord) -> StoppedRecord | None:
    """Store its files if they are unsaved. None if that leaves nothing to keep."""
    if not record.unsaved_site:
        return record
    site = Site(store.path, record.unsaved_site)
    try:
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(FileNotFoundError):
                stack.enter_context(stopped.locked(site.folder))
            now = stopped.read(store, record.id)
            return _store_files(store, now, site) if now and now.unsaved_site else now
    except (OSError, FumehoodError) as error:
        raise _unsaved_error(record.key, error) from None


def _unsaved_error(key: str, error: Exception) -> StateError:
    return StateError(
        f"the files of the sandbox {key!r} cannot be stored yet, and stay where they are "
        f"({error}). Mend that and try again, or give them up with `fumehood rm --discard {key}`."
    )


def settle_all(store: StateFolder) -> list[str]:
    """Store every stopped sandbox's unsaved files, and finish rescues that were cut short.

    Return the errors.
    """
    # In this order, since a site has a row before its ref, and a record before it loses its row.
    unused = set(_local_disks().kept_for_rescue(store.layers) if sys.platform == "linux" else ())
    unused -= {row.site for row in sandboxes.select(store.db)}
    records = [*stopped.select(store, running=True), *stopped.select(store)]
    for site in unused - {record.unsaved_site for record in records}:
        clear_site(store, Site(store.path, site))
    failures = []
    for record in stopped.select(store):
        try:
            settle(store, record)
        except StateError as error:
            failures.append(str(error))
    return failures


def _store_files(store: StateFolder, record: StoppedRecord, site: Site) -> StoppedRecord | None:
    with store.layers.lease() as lease:
        disks = _engines() if _engines().is_kept(site) else _local_disks()
        disk, is_whole = disks.rescue(site, store.layers, lease) or (record.disk, False)
        loss = record.loss if is_whole else LOST_WITH_CONTAINER
        saved = record._replace(disk=disk, loss=loss, unsaved_site=None)
        if kept := as_removed(store, saved) if saved.status == "removed" else saved:
            kept = stopped.update(
                store, record.id, lambda old: saved._replace(has_name=old.has_name)
            )
        else:
            stopped.drop(store, record.id)
    clear_site(store, site)
    stopped.audit(store, "files_rescued", record, loss=loss)
    return kept


def as_removed(store: StateFolder, record: StoppedRecord) -> StoppedRecord | None:
    """The record with only its workspace's changes, or None if none of those is unapplied."""
    # Imported late, because only a sandbox with an overlay needs the review.
    from fumehood.capabilities.workspace.review.overlay import has_changes  # noqa: PLC0415

    disk = record.disk
    # What git ignores, such as caches, does not make a single command's sandbox worth keeping.
    if not disk.workspace or not has_changes(store, disk, record.name is not None):
        return None
    volumes = {
        path: volume if path == disk.workspace else Volume(volume.base)
        for path, volume in disk.volumes.items()
    }
    return record._replace(status="removed", disk=disk._replace(volumes=volumes), forwards=())


def remove(store: StateFolder, record: StoppedRecord, discard: bool) -> StoppedRecord | None:
    """Remove a stopped sandbox. Return what is kept of it: unapplied work, unless `discard`."""
    kept = None
    if not discard and record.disk.workspace and (settled := settle(store, record)):
        record, kept = settled, as_removed(store, settled)
    if not kept:
        discard_files(store, record, "removed by request")
        return None
    fields: dict[str, Any] = {"status": "removed", "disk": kept.disk, "stopped_at": time.time()}
    stopped.audit(store, "files_discarded", record, cause="removed by request", kept="removed")
    return stopped.update(store, record.id, lambda old: old._replace(**fields))


def discard_files(store: StateFolder, record: StoppedRecord, cause: str) -> None:
    if record.unsaved_site:
        clear_site(store, Site(store.path, record.unsaved_site))
    stopped.drop(store, record.id)
    stopped.audit(store, "files_discarded", record, cause=cause, kept=None)


def prune(store: StateFolder) -> int:
    """Discard the stopped and removed sandboxes that are past their retention. Return how many."""
    for record in stopped.select(store, running=True):
        if not sandboxes.select(store.db, "id = ?", record.id):  # the registry was lost
            adopt(store, record.id, has_rebooted=False)
    due = list(stopped.past_retention(store))
    for record, setting in due:
        discard_files(store, record, f"past {setting}")
    return len(due)


def clear_site(store: StateFolder, site: Site) -> None:
    select.clear(site)
    store.layers.drop_ref(site.rescue_ref)


def _engines() -> ModuleType:
    # Imported late, because most starts rescue nothing.
    from fumehood.capabilities.disk import engine_rescue  # noqa: PLC0415

    return engine_rescue


def _local_disks() -> ModuleType:
    # Imported late, because it needs Linux.
    from fumehood.runtimes.linux import disk  # noqa: PLC0415

    return disk
