"""Forwarding a port of the host's loopback to a server in the sandbox."""

import asyncio
import contextlib
import itertools
import os

from fumehood.base.guest.tunnels import MAX_EACH_WAY
from fumehood.capabilities.network.streams import CHUNK, SocketStream, forever, splice
from fumehood.holder.sandbox import HeldSandbox, operation
from fumehood.policies.errors import SandboxClosedError, UsageError

MAX_FORWARDS = 64
MAX_CALLERS = 2 * MAX_EACH_WAY  # of one forward: those that are carried, and those that wait

_numbers = itertools.count(1)


@operation
async def open_forward(sandbox: HeldSandbox, port: int, host_port: int) -> list[int]:
    """The host's port, and the number that `close_forward` takes."""
    sandbox.check_open()
    gateway = sandbox.gateway
    if len(gateway.forwards) >= MAX_FORWARDS:
        raise UsageError(f"a sandbox forwards at most {MAX_FORWARDS} ports; close some")
    if port == host_port and sandbox.policy.network.mode == "open":
        raise UsageError(
            f'with network.mode = "open" the sandbox shares the host\'s ports, so {port} '
            "would be forwarded to itself. Connect to it directly, or choose another host port."
        )
    forward = _Forward(sandbox, port)
    try:
        listener = await asyncio.start_server(forward.accept, "127.0.0.1", host_port, limit=CHUNK)
    except OSError as error:
        raise UsageError(
            f"cannot listen on the host's port {host_port}: {os.strerror(error.errno or 0)}. "
            "Choose another, or 0 for any free one."
        ) from None
    number = next(_numbers)
    task = gateway.forwards[number] = gateway.run(forever())
    task.add_done_callback(lambda _: forward.close(listener))
    try:
        sandbox.check_open()  # it may have closed meanwhile
    except SandboxClosedError:
        task.cancel()
        raise
    host_port = listener.sockets[0].getsockname()[1]
    sandbox.audit("forward", port=port, host_port=host_port)
    return [host_port, number]


@operation
async def close_forward(sandbox: HeldSandbox, number: int) -> None:
    if task := sandbox.gateway.forwards.pop(number, None):
        task.cancel()
        await asyncio.wait([task])


class _Forward:
    def __init__(self, sandbox: HeldSandbox, port: int) -> None:
        self._sandbox, self._port = sandbox, port
        self._connections: set[asyncio.Task[None]] = set()

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        caller = SocketStream(reader, writer)
        if len(self._connections) >= MAX_CALLERS:
            caller.close()
            return
        task = self._sandbox.gateway.run(self._carry(caller))
        self._connections.add(task)
        task.add_done_callback(self._connections.discard)
        task.add_done_callback(lambda _: caller.close())

    def close(self, listener: asyncio.Server) -> None:
        listener.close()
        for task in self._connections:
            task.cancel()

    async def _carry(self, caller: SocketStream) -> None:
        with contextlib.suppress(OSError):
            tunnel = await self._sandbox.link.tunnels.dial(self._port)
            with contextlib.closing(tunnel):
                await splice(caller, tunnel)
