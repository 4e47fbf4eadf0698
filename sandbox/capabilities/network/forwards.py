"""Forwarding a port of the host's loopback to a server in the sandbox."""

import asyncio
import contextlib
import itertools
import os
import socket
from collections.abc import Callable

from fumehood.base import descriptors
from fumehood.base.guest.tunnels import MAX_EACH_WAY, Tunnels
from fumehood.base.hub.loop import in_background
from fumehood.base.rpc.operations import ForwardOperations
from fumehood.capabilities.network.streams import CHUNK, SocketStream, splice
from fumehood.policies.errors import FumehoodError, UsageError
from fumehood.state.audit.recorder import Audit

MAX_FORWARDS = 64
MAX_CALLERS = 2 * MAX_EACH_WAY  # connections to one forward, whether active or waiting


class Forwards(ForwardOperations):
    """One sandbox's forwarded ports."""

    def __init__(
        self, tunnels: Tunnels, shares_ports: bool, check_open: Callable[[], None], audit: Audit
    ) -> None:
        self._tunnels, self._shares_ports = tunnels, shares_ports
        self._check_open, self._audit = check_open, audit
        self._open: dict[int, _Forward] = {}
        self._numbers = itertools.count(1)

    async def open_forward(self, *, port: int, host_port: int) -> tuple[int, int]:
        self._check_open()
        if len(self._open) >= MAX_FORWARDS:
            raise UsageError(f"a sandbox forwards at most {MAX_FORWARDS} ports; close some")
        if port == host_port and self._shares_ports:
            raise UsageError(
                f'with network.mode = "open" the sandbox shares the host\'s ports, so {port} '
                "would be forwarded to itself. Connect to it directly, or choose another host port."
            )
        forward = _Forward(self._tunnels, port)
        try:
            host_port = await forward.listen(host_port)
            self._check_open()  # it may have closed meanwhile
        except BaseException:
            forward.close()
            raise
        number = next(self._numbers)
        self._open[number], forward.ports = forward, (port, host_port)
        self._audit("forward", port=port, host_port=host_port)
        return host_port, number

    async def close_forward(self, *, number: int) -> None:
        if forward := self._open.pop(number, None):
            forward.close()

    def lead_to(self, tunnels: Tunnels, check_open: Callable[[], None]) -> None:
        """Keep listening, and lead new connections to the container that a restore started."""
        self._tunnels, self._check_open = tunnels, check_open
        for forward in self._open.values():
            forward.tunnels = self._tunnels

    @property
    def ports(self) -> tuple[tuple[int, int], ...]:
        """Each forwarded port, with the host's port for it."""
        return tuple(forward.ports for forward in self._open.values())

    def close_all(self) -> None:
        while self._open:
            self._open.popitem()[1].close()


class _Forward:
    def __init__(self, tunnels: Tunnels, port: int) -> None:
        self.tunnels, self._port = tunnels, port
        self.ports = (port, 0)
        self._listener: asyncio.Server | None = None
        self._connections: set[asyncio.Task[None]] = set()

    async def listen(self, host_port: int) -> int:
        """Listen on `host_port`, or on any free port if that is 0, and return the port."""
        try:
            # Made here, since asyncio would hide a failure to make it.
            listening = socket.create_server(("127.0.0.1", host_port))
            self._listener = await asyncio.start_server(
                self._accept, sock=listening, limit=CHUNK, start_serving=False
            )
            await self._listener.start_serving()
        except OSError as error:
            if error.errno in descriptors.EXHAUSTED:
                raise FumehoodError(descriptors.NONE_LEFT) from None
            raise UsageError(
                f"cannot listen on the host's port {host_port}: {os.strerror(error.errno or 0)}. "
                "Choose another, or 0 for any free one."
            ) from None
        return int(self._listener.sockets[0].getsockname()[1])

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        caller = SocketStream(reader, writer)
        if len(self._connections) >= MAX_CALLERS:
            caller.close()
            return
        task = in_background(self._forward(caller))
        self._connections.add(task)
        task.add_done_callback(self._connections.discard)
        task.add_done_callback(lambda _: caller.close())

    def close(self) -> None:
        if self._listener:
            self._listener.close()
        for task in self._connections:
            task.cancel()

    async def _forward(self, caller: SocketStream) -> None:
        with contextlib.suppress(OSError):
            tunnel = await self.tunnels.dial(self._port)
            with contextlib.closing(tunnel):
                await splice(caller, tunnel)
