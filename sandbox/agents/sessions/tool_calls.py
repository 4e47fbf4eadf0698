"""Runs the tool call behind a registered row."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Coroutine
from typing import Any

from fumehood.agents.sessions.handle_tools import HANDLES_GROUP
from fumehood.agents.sessions.tool_context import Admin, SessionToolContext
from fumehood.agents.sessions.values import stored_outcome
from fumehood.agents.sessions.waiting import await_change, changes
from fumehood.agents.tools.definition import call_tool
from fumehood.agents.tools.groups import CORE_GROUPS, tools_in
from fumehood.agents.tools.result import ToolResult
from fumehood.base.results import Status
from fumehood.policies.errors import StateError, UsageError
from fumehood.state.registry import events, handles
from fumehood.state.registry.database import Database

ToolCall = Callable[[], Coroutine[Any, Any, ToolResult]]

_TOOLS = tools_in([*CORE_GROUPS.values(), HANDLES_GROUP])
_RETRY_SECONDS = 10


def checked_call(admin: Admin, name: str, arguments: str) -> ToolCall:
    """Check the name and the arguments now, so that a wrong call registers nothing."""
    box = admin.client.box
    if not isinstance(name, str) or name not in _TOOLS:
        raise UsageError(f"{name!r} is not a tool; choose from {', '.join(_TOOLS)}")
    _TOOLS[name].parse(arguments)
    context = SessionToolContext(box.scope, box, admin=admin)
    return lambda: call_tool(_TOOLS, context, name, arguments)


def call_in_background(database: Database, pid: int, call: ToolCall) -> None:
    """Run the call on its own thread, so that it outlives the caller's event loop."""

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
            except StateError as error:  # such as a full disk; retry until the row is written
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
