"""Records a command before it starts. Once its registry row exists, it always gets an ending."""

import asyncio
import sqlite3
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from fumehood.base.results import Blocked, Ending
from fumehood.capabilities.commands.command import Command
from fumehood.holder.rules import explanation
from fumehood.holder.sandbox import RunningSandbox
from fumehood.policies.errors import FumehoodError
from fumehood.state import hub_writes
from fumehood.state.registry import processes
from fumehood.state.registry.identity import this_program
from fumehood.state.spool import SpoolWriter

AnyCommand = TypeVar("AnyCommand", bound=Command)


@dataclass
class Row:
    scope: str
    process_id: str | None
    kind: str
    command: str | Sequence[str]
    reserved: int | None = None  # the pid of a row that was inserted in advance


async def admit(
    sandbox: RunningSandbox,
    row: Row,
    make: Callable[[int], AnyCommand],
    spawn: bytes,
    follow: bool = False,
    **on_record: Any,
) -> AnyCommand:
    pid, interrupted = await _insert(sandbox, row)
    try:
        if interrupted:
            raise asyncio.CancelledError
        sandbox.audit(
            f"{row.kind}_started", scope=row.scope, pid=pid, command=row.command, **on_record
        )
        await sandbox.recorder.written()
        await sandbox.workspace.before_command()
        sandbox.check_open()
        command = make(pid)
        command.begin(row.scope, row.command, spawn, follow)
    except (FumehoodError, asyncio.CancelledError) as error:
        was_cancelled = sandbox.closing or isinstance(error, asyncio.CancelledError)
        await _end(
            sandbox, row, pid, Ending("cancelled" if was_cancelled else "denied", sizes=(0, 0))
        )
        raise
    sandbox.commands[pid] = command
    return command


async def deny(sandbox: RunningSandbox, row: Row, blocked: Blocked) -> tuple[int, Ending]:
    pid, _ = await _insert(sandbox, row)
    stderr = SpoolWriter(sandbox.store.spool(pid, "stderr"), None)
    stderr.append(explanation(blocked).encode(errors="replace"))
    ending = Ending("denied", sizes=(0, stderr.size), blocked=(blocked,))
    await _end(sandbox, row, pid, ending)
    return pid, ending


async def _insert(sandbox: RunningSandbox, row: Row) -> tuple[int, bool]:
    sandbox.check_open()
    command, place = sandbox.recorder.redact(row.command), (sandbox.id, this_program())

    def record(db: sqlite3.Connection) -> int:
        if row.reserved is not None:
            return processes.take_over(db, row.reserved, *place, command)
        return processes.insert(db, row.scope, row.process_id, *place, row.kind, command)

    return await hub_writes.write(sandbox.store.db, record)


async def _end(sandbox: RunningSandbox, row: Row, pid: int, ending: Ending) -> None:
    sandbox.audit("ended", scope=row.scope, pid=pid, **ending.on_record())
    await hub_writes.write_eventually(sandbox.store.db, pid, processes.End(pid, ending))
