"""Runs the work behind a registered row: a command in the sandbox, or a tool call."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

from fumehood.agents.sessions.party import Party
from fumehood.agents.sessions.values import MAX_VALUE_BYTES, as_json
from fumehood.agents.sessions.waiting import await_change, changes
from fumehood.agents.sessions.writing import write_despite_cancellation
from fumehood.api.client import Client
from fumehood.api.output import Delivery
from fumehood.api.process import AsyncProcess
from fumehood.base.results import Result, Status
from fumehood.base.rpc.operations import CommandRequest
from fumehood.base.rpc.stub import unless_closed
from fumehood.policies.errors import StateError
from fumehood.state.registry import events, handles
from fumehood.state.registry.database import Database

if TYPE_CHECKING:
    from fumehood.agents.tools.result import ToolResult

ToolCall = Callable[[], Coroutine[Any, Any, "ToolResult"]]

_RETRY_SECONDS = 10


async def spawn(
    client: Client,
    party: Party,
    pid: int,
    request: CommandRequest,
    delivery: Delivery | None = None,
) -> AsyncProcess:
    """Hand a row to a holder. If none takes it, nothing ran, and its id is free again."""
    request = request.copy()
    request["reserved"] = pid
    try:
        return await client.spawn(request, None, delivery)
    except BaseException:
        await write_despite_cancellation(party.db, lambda db: handles.withdraw(db, pid))
        raise
    finally:
        changes.announce()


async def relay_events(process: AsyncProcess) -> None:
    await unless_closed(process.holder.relay_events(pid=process.pid))


async def run_to_end(client: Client, process: AsyncProcess) -> Result:
    """The command never outlives an interrupted caller."""
    source = client.source()
    try:
        await relay_events(process)
        return await process.wait()
    except BaseException:
        await unless_closed(process.holder.cancel(pid=process.pid))
        raise
    finally:
        await source.release(process.holder)


def call_in_background(database: Database, pid: int, call: ToolCall) -> None:
    """On a thread of its own, so that it outlasts its caller's event loop."""

    def work() -> None:
        status: Status
        try:
            status, outcome = asyncio.run(_call_until_cancelled(database, pid, call))
        except Exception as error:  # a row must never be left running
            status, outcome = "failed", stored_outcome(None, f"{error!r:.2000}")
        while True:
            try:
                database.write(lambda db: handles.complete(db, pid, status, outcome))
                return changes.announce()
            except StateError as error:  # a full disk: the row follows when it can
                logging.getLogger("fumehood").warning("process %d ended: %s", pid, error)
                time.sleep(_RETRY_SECONDS)

    threading.Thread(target=work, name="fumehood-tool", daemon=True).start()


async def _call_until_cancelled(database: Database, pid: int, call: ToolCall) -> tuple[Status, str]:
    async def cancel_when_asked() -> None:
        while True:
            mark = changes.mark
            if events.cancel_reason(database, pid):
                calling.cancel()
                return
            await await_change(mark)

    calling, watching = asyncio.create_task(call()), asyncio.create_task(cancel_when_asked())
    try:
        result = await calling
    except asyncio.CancelledError:
        return "cancelled", stored_outcome(None, None)
    finally:
        watching.cancel()
    if result.is_error:
        return "failed", stored_outcome(result.data, result.text)
    return "completed", stored_outcome(result.data, None)


def stored_outcome(value: Any, message: str | None) -> str:
    return as_json("the outcome", {"value": value, "message": message}, MAX_VALUE_BYTES)
