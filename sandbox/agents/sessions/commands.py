"""Runs the command behind a registered row."""

import contextlib

from fumehood.agents.sessions.client import SessionClient
from fumehood.agents.sessions.waiting import changes
from fumehood.agents.sessions.writing import write_despite_cancellation
from fumehood.api.client import wait_or_cancel
from fumehood.api.output import Delivery
from fumehood.api.process import AsyncProcess
from fumehood.base.results import Result
from fumehood.base.rpc.operations import CommandRequest
from fumehood.base.rpc.stub import unless_closed
from fumehood.policies.errors import SandboxClosedError
from fumehood.state.registry import handles


async def spawn(
    client: SessionClient, pid: int, request: CommandRequest, delivery: Delivery | None = None
) -> AsyncProcess:
    """Start the command for the registered row `pid`.

    If no holder accepts it, nothing has run and its id is freed. If the call is interrupted,
    nothing is left running.
    """
    request, process = request.copy(), None
    request["reserved"] = pid
    try:
        process = await client.box.client.spawn(request, None, delivery)
        await relay_events(process)
        return process
    except BaseException:
        if process:
            await unless_closed(process.holder.cancel(pid=pid))
        else:
            await write_despite_cancellation(client.db, lambda db: handles.withdraw(db, pid))
        raise
    finally:
        changes.announce()


async def run(
    client: SessionClient, pid: int, request: CommandRequest, delivery: Delivery | None
) -> Result:
    """As `spawn`, in the foreground. The command never outlives an interrupted caller."""
    process = await spawn(client, pid, {**request, "bounded": True}, delivery)
    try:
        return await wait_or_cancel(process)
    finally:
        with contextlib.suppress(SandboxClosedError):
            await client.box.client.source().release(process.holder)


async def relay_events(process: AsyncProcess) -> None:
    await unless_closed(process.holder.relay_events(pid=process.pid))
