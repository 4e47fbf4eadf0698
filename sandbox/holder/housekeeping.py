"""Clearing away what dead holders left, and what is past its retention."""

import logging
from typing import TYPE_CHECKING

from fumehood.base.hub.loop import in_background, in_worker
from fumehood.base.rpc.protocol import socket_path
from fumehood.capabilities.workspace import placeholders
from fumehood.policies.errors import FumehoodError
from fumehood.runtimes import select
from fumehood.runtimes.adapter import Site
from fumehood.state import retention
from fumehood.state.audit.log import stamped
from fumehood.state.folder import StateFolder
from fumehood.state.registry import held, processes, sandboxes
from fumehood.state.registry.identity import is_dead, this_program

if TYPE_CHECKING:
    from fumehood.base.settings.config import SandboxConfig

_SLACK = 10  # prune whenever a tenth of the size limit has been written
_log = logging.getLogger("fumehood")


def clear_abandoned(store: StateFolder) -> tuple[list[sandboxes.SandboxRecord], list[str]]:
    """Remove the sandboxes of dead holders. Gives those cleared, and why any other was not."""
    cleared, failures = [], []
    for record in sandboxes.select(store.db, "holder != ?", this_program()):
        if is_dead(record.holder):
            try:
                clear(store, record)
                cleared.append(record)
            except (OSError, FumehoodError) as error:  # its row stays, for a later try
                failures.append(f"cannot clear the sandbox {record.name or record.id}: {error}")
    return cleared, failures


def clear(store: StateFolder, record: sandboxes.SandboxRecord) -> None:
    store.db.write(lambda db: processes.abandon(db, record.holder))
    select.clear(Site(store.path, record.id))
    if held.placeholders(store.db, record.id):
        placeholders.remove(store.db, record.id)
    socket_path(store.path, record.holder).unlink(missing_ok=True)
    store.db.write(lambda db: sandboxes.delete(db, record.id))
    whose = {"sandbox": record.id, "scope": sandboxes.own_scope(record.id)}
    store.audit_log.append([stamped("sandbox_ended", **whose, lost=True, cause="its holder died")])


def tidy_before_start(store: StateFolder, config: "SandboxConfig") -> None:
    for failure in clear_abandoned(store)[1]:
        _log.warning(failure)
    if retention.is_due(store):
        retention.prune(store, config.keep_for, config.keep_size)


def note_growth(store: StateFolder, config: "SandboxConfig", stored_bytes: int) -> None:
    """On the hub, as each command ends: a program that never restarts must prune as well."""

    async def prune() -> None:
        try:
            await in_worker(retention.prune, store, config.keep_for, config.keep_size)
        except (OSError, FumehoodError) as error:
            _log.warning("cannot prune old records: %s", error)

    store.growth += retention.weight(stored_bytes)
    if store.growth > (config.keep_size or 1 << 30) // _SLACK:
        store.growth = 0
        in_background(prune())
