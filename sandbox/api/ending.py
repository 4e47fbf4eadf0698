"""Stops and removes detached sandboxes, whatever state their keepers are in. It blocks."""

import contextlib
import logging
import os
import signal
import time
from typing import Literal

from fumehood.api.detached import find, not_running_error
from fumehood.api.routing import answers, is_unreachable, remote_stub
from fumehood.base.hub.blocking import run_blocking
from fumehood.base.rpc.stub import unless_closed
from fumehood.policies.errors import SandboxClosedError, UsageError
from fumehood.state import stopped
from fumehood.state.folder import StateFolder
from fumehood.state.registry import sandboxes
from fumehood.state.registry.identity import is_dead, live_pid, state_of
from fumehood.state.registry.sandboxes import SandboxRecord
from fumehood.state.stopped import StoppedRecord

_EXIT_SECONDS = 5.0

Request = Literal["stop", "close", "discard"]


def stop(store: StateFolder, key: str) -> StoppedRecord:
    """Stop the sandbox with this name or id, unless it is stopped already."""
    if row := find(store, key):
        _end(store, row, "stop")
    return settled(store, row.id if row else key)


def remove(store: StateFolder, key: str, discard: bool) -> StoppedRecord | None:
    """Remove the sandbox with this name or id. Return what is kept of it: its unapplied work."""
    if row := find(store, key):
        _end(store, row, "discard" if discard else "close")
    record = stopped.read(store, row.id) if row else stopped.find(store, key)
    if not record:
        if row:
            return None
        raise not_running_error(store, key)
    if record.status == "removed" and not discard:
        if row:
            return record
        raise not_running_error(store, key)
    # Imported late, so that `ls` starts faster.
    from fumehood.holder import rescue  # noqa: PLC0415

    return rescue.remove(store, record, discard)


def remove_if_there(store: StateFolder, sandbox_id: str, discard: bool) -> None:
    """As `remove`, but it may be repeated, and it logs what is kept."""
    record = stopped.read(store, sandbox_id)
    is_there = find(store, sandbox_id) or (record and (discard or record.status != "removed"))
    if is_there and (kept := remove(store, sandbox_id, discard)):
        logging.getLogger("fumehood").warning("%s", kept.advice())


def settled(store: StateFolder, key: str) -> StoppedRecord:
    """Find a sandbox that does not run, with its files stored. A dead holder's are rescued."""
    if row := find(store, key):
        if not is_dead(row.holder):
            raise UsageError(f"the sandbox {key!r} is not stopped; `fumehood ls` shows its status")
        _clear(store, row, "its holder died")
    record = stopped.find(store, row.id if row else key)
    if record and record.unsaved_site:
        # Imported late, so that `ls` starts faster.
        from fumehood.holder import rescue  # noqa: PLC0415

        record = rescue.settle(store, record)
    if not record:
        raise not_running_error(store, key)
    return record


def _end(store: StateFolder, row: SandboxRecord, request: Request) -> None:
    is_foreign = run_blocking(is_unreachable(store, row))
    if not is_foreign and not is_dead(row.holder):
        if row.name is None:
            raise UsageError(
                f"the sandbox {row.id} is not detached, and ends with the program that opened it"
            )
        if project := row.details.get("project"):  # its holder has other services, and goes on
            if request == "stop":
                raise UsageError(
                    f"{row.name!r} is a service of the project {project!r}, and cannot be stopped "
                    "alone. Take a snapshot of it, or end them all with `fumehood compose down`."
                )
            run_blocking(unless_closed(remote_stub(store, row).holder.close()))
            return
        run_blocking(_ask_keeper(store, row, request))
        _await_exit(store, row)
    for left in sandboxes.select(store.db, "id = ?", row.id):
        if request == "discard" and stopped.read(store, row.id):
            stopped.drop(store, row.id)  # first, as that needs no free space
        _clear(store, left, "it was removed by request" if is_foreign else "its holder died")


def _clear(store: StateFolder, row: SandboxRecord, cause: str) -> None:
    # Imported late, so that `ls` starts faster.
    from fumehood.holder.housekeeping import clear_on_request  # noqa: PLC0415

    clear_on_request(store, row, cause)


async def _ask_keeper(store: StateFolder, row: SandboxRecord, request: Request) -> None:
    """A suspended keeper is resumed, or killed if that fails."""
    _signal(row, signal.SIGCONT)
    if await answers(store, row):
        holder = remote_stub(store, row).holder
        try:
            await unless_closed(getattr(holder, request)())
        except UsageError:  # an older keeper, whose `close` keeps nothing
            if request != "discard":
                raise
            await unless_closed(holder.close())
    elif state_of(row.holder) == "stopped":  # SIGCONT did not resume it, as under a debugger
        _signal(row, signal.SIGKILL)
    else:  # it is busy, or its socket is missing or not made yet
        _signal(row, signal.SIGTERM)


def _signal(row: SandboxRecord, number: signal.Signals) -> None:
    if pid := live_pid(row.holder):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def _await_exit(store: StateFolder, row: SandboxRecord) -> None:
    """Wait until the keeper exits or, in another container, deletes its row."""
    deadline = time.monotonic() + _EXIT_SECONDS
    while (state := state_of(row.holder)) != "dead":
        is_late = time.monotonic() > deadline
        if (is_late or state == "elsewhere") and not sandboxes.select(store.db, "id = ?", row.id):
            return
        if is_late:
            pid = live_pid(row.holder)
            how = f"with `kill -KILL {pid}`" if pid else "where it runs"
            raise SandboxClosedError(
                f"the keeper of {row.name!r} does not exit. It may be saving the files: try "
                f"again, or end it {how}."
            )
        time.sleep(0.005)
