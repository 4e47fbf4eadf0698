"""Forwarding a port of the host's loopback to a server in the sandbox."""

import asyncio
import contextlib
import itertools
import os
import socket
from collections import Counter
from collections.abc import Callable

from fumehood.base import descriptors
from fumehood.base.guest.tunnels import MAX_EACH_WAY, Tunnels
from fumehood.base.hub.loop import hub, in_background
from fumehood.base.rpc.operations import OpenForward
from fumehood.capabilities.network import callers
from fumehood.capabilities.network.streams import CHUNK, SocketStream, splice
from fumehood.policies.errors import FumehoodError, UsageError
from fumehood.state.audit.recorder import Audit

MAX_FORWARDS = 64
MAX_CALLERS = 2 * MAX_EACH_WAY  # connections to one forward, whether active or waiting

_ADDRESS = "127.0.0.1"
_REFUSALS_SECONDS = 10.0


class Forwards:
    """One sandbox's forwarded ports."""

    def __init__(
        self, tunnels: Tunnels, shares_ports: bool, check_open: Callable[[], None], audit: Audit
    ) -> None:
        self._tunnels, self._shares_ports = tunnels, shares_ports
        self._check_open, self._audit = check_open, audit
        self._open: dict[int, _Forward] = {}
        self._numbers = itertools.count(1)

    async def open(self, port: int, host_port: int, all_users: bool) -> tuple[int, int]:
        """Return the host's port, and the number that `close` takes."""
        self._check_open()
        if len(self._open) >= MAX_FORWARDS:
            raise UsageError(f"a sandbox forwards at most {MAX_FORWARDS} ports; close some")
        if port == host_port and self._shares_ports:
            raise UsageError(
                f'with network.mode = "open" the sandbox shares the host\'s ports, so {port} '
                "would be forwarded to itself. Connect to it directly, or choose another host port."
            )
        forward = _Forward(self._tunnels, port, all_users, self._audit)
        try:
            await forward.listen(host_port)
            self._check_open()  # it may have closed meanwhile
        except BaseException:
            forward.close()
            raise
        number = next(self._numbers)
        self._open[number] = forward
        self._audit("forward", port=port, host_port=forward.host_port, all_users=all_users)
        return forward.host_port, number

    def close(self, number: int) -> None:
        if forward := self._open.pop(number, None):
            forward.close()
            self._audit("forward_closed", port=forward.port, host_port=forward.host_port)

    def lead_to(self, tunnels: Tunnels, check_open: Callable[[], None]) -> None:
        """Keep listening, and lead new connections to the container that a restore started."""
        self._tunnels, self._check_open = tunnels, check_open
        for forward in self._open.values():
            forward.tunnels = self._tunnels

    def listed(self) -> list[OpenForward]:
        return [
            OpenForward(number=n, port=f.port, host_port=f.host_port, all_users=f.all_users)
            for n, f in self._open.items()
        ]

    def close_all(self) -> None:
        while self._open:
            self._open.popitem()[1].close()


class _Forward:
    def __init__(self, tunnels: Tunnels, port: int, all_users: bool, audit: Audit) -> None:
        self.tunnels, self.port, self.host_port, self.all_users = tunnels, port, 0, all_users
        self._audit = audit
        self._asks_kernel = False
        self._listener: asyncio.Server | None = None
        self._connections: set[asyncio.Task[None]] = set()
        self._refused = Counter[int | None]()  # by uid, since the last entries in the log
        self._next_entries: asyncio.TimerHandle | None = None

    async def listen(self, host_port: int) -> None:
        """Listen on `host_port`, or on any free port if that is 0."""
        try:
            # Made here, since asyncio would hide a failure to make it.
            listening = socket.create_server((_ADDRESS, host_port))
            self.host_port = listening.getsockname()[1]
            self._listener = await asyncio.start_server(
                self._accept, sock=listening, limit=CHUNK, start_serving=False
            )
            if not self.all_users:
                self._asks_kernel = await callers.prepare((_ADDRESS, self.host_port))
            await self._listener.start_serving()
        except OSError as error:
            if error.errno in descriptors.EXHAUSTED:
                raise FumehoodError(descriptors.NONE_LEFT) from None
            raise UsageError(
                f"cannot listen on the host's port {host_port}: {os.strerror(error.errno or 0)}. "
                "Choose another, or 0 for any free one."
            ) from None

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        caller = SocketStream(reader, writer)
        if len(self._connections) >= MAX_CALLERS:
            caller.close()
            return
        task = in_background(self._forward(caller, writer.get_extra_info("peername")))
        self._connections.add(task)
        task.add_done_callback(self._connections.discard)
        task.add_done_callback(lambda _: caller.close())

    def close(self) -> None:
        if self._listener:
            self._listener.close()
        for task in self._connections:
            task.cancel()
        if self._next_entries:
            self._next_entries.cancel()
        self._log_refusals()

    async def _forward(self, caller: SocketStream, origin: callers.Endpoint | None) -> None:
        if not (self.all_users or await self._admits(origin)):
            return
        with contextlib.suppress(OSError):
            tunnel = await self.tunnels.dial(self.port)
            with contextlib.closing(tunnel):
                await splice(caller, tunnel)

    async def _admits(self, origin: callers.Endpoint | None) -> bool:
        admitted, own, uid = (os.geteuid(), 0), (_ADDRESS, self.host_port), None
        if origin:
            uid = await callers.uid_of(origin, own, asks_kernel=self._asks_kernel, among=admitted)
        if uid in admitted:
            return True
        self._refused[uid] += 1
        if not self._next_entries:
            self._log_and_pause()
        return False

    def _log_and_pause(self) -> None:
        """Refusals are counted for a while, or any local user could flood the log with them."""
        self._next_entries = None
        if self._refused:
            self._next_entries = hub().loop.call_later(_REFUSALS_SECONDS, self._log_and_pause)
            self._log_refusals()

    def _log_refusals(self) -> None:
        ports = {"port": self.port, "host_port": self.host_port}
        for uid, count in self._refused.items():
            self._audit("forward_refused", **ports, uid=uid, count=count)
        self._refused.clear()
