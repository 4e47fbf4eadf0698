"""Offers this program's sandboxes to the same user's other programs. Lives on the hub."""

import asyncio
import contextlib
import os
import socket
import struct
import sys
import time
from collections import deque
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from fumehood.base.hub.loop import Pulse, despite_cancellation, hub, in_background
from fumehood.base.rpc import protocol
from fumehood.base.rpc.exchange import receive
from fumehood.base.rpc.service import loose_end
from fumehood.policies.errors import FumehoodError, StateError, UsageError
from fumehood.state.registry.identity import this_program

Perform = Callable[[str, str, dict[str, Any]], Awaitable[Any]]

_MOST_LOOSE_ENDS = 8192
_PAUSE_SECONDS = 0.1  # when out of descriptors


class Server:
    """One for each state folder, open while any sandbox there is."""

    def __init__(self, state_dir: Path, perform: Perform) -> None:
        self.users: set[str] = set()
        self.calls = 0
        self.last_call_at = time.monotonic()
        self.changed = Pulse()
        self._perform = perform
        self._path = protocol.socket_path(state_dir, this_program())
        self._sockets: set[socket.socket] = set()
        self._listener = socket.socket(socket.AF_UNIX)
        try:
            self._path.parent.mkdir(mode=0o700, exist_ok=True)
            with protocol.address(self._path) as address:
                self._listener.bind(address)
            self._listener.listen(socket.SOMAXCONN)
        except OSError as error:
            self._listener.close()
            raise StateError(
                f"cannot make the socket {self._path} ({error}). Free some space, or set "
                "FUMEHOOD_STATE_DIR to a short path on a local disk."
            ) from None
        self._listener.setblocking(False)
        self._listen()

    def close(self) -> None:
        """Calls that are under way are still answered."""
        hub().loop.remove_reader(self._listener)
        self._listener.close()
        self._path.unlink(missing_ok=True)

    def disown(self) -> None:
        """In a forked child, whose copies would hide the holder's death from its clients."""
        for inherited in (self._listener, *self._sockets):
            inherited.close()

    def _listen(self) -> None:
        if self._listener.fileno() >= 0:
            hub().loop.add_reader(self._listener, self._accept)

    def _accept(self) -> None:
        try:
            connection, _ = self._listener.accept()
        except OSError:
            hub().loop.remove_reader(self._listener)
            hub().loop.call_later(_PAUSE_SECONDS, self._listen)
            return
        if _is_own_user(connection):
            connection.setblocking(False)
            self._sockets.add(connection)
            in_background(self._serve(connection))
        else:
            connection.close()

    async def _serve(self, connection: socket.socket) -> None:
        loose_ends: deque[tuple[str, str, dict[str, Any]]] = deque(maxlen=_MOST_LOOSE_ENDS)
        call: asyncio.Task[None] | None = None
        with contextlib.suppress(OSError, ValueError):
            while True:
                if (request := await receive(connection)) is not None:
                    call = in_background(self._answer(connection, request, loose_ends))
                    await asyncio.sleep(0)  # lets it begin, so that a cancellation is answered
                elif call:
                    call.cancel()
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)  # ends an answer that nobody is reading
        if call and not call.done():
            call.cancel()
            await asyncio.wait([call])
        self._sockets.discard(connection)
        connection.close()
        for tidying in loose_ends:
            with contextlib.suppress(FumehoodError):
                await self._perform(*tidying)

    async def _answer(
        self, connection: socket.socket, request: Any, loose_ends: "deque[Any]"
    ) -> None:
        self.calls += 1
        operation = None
        try:
            try:
                if request[0] != protocol.VERSION:
                    raise UsageError(
                        f"this sandbox's holder speaks version {protocol.VERSION} of the protocol, "
                        f"not {request[0]}; remove it with the fumehood that made it"
                    )
                _, sandbox_id, operation, arguments = request
                value = await self._perform(sandbox_id, operation, arguments)
                if tidying := loose_end(operation, arguments, value):
                    loose_ends.append((sandbox_id, *tidying))
                answer = protocol.encode({"value": value})
            except (Exception, asyncio.CancelledError) as error:
                answer = protocol.encode(protocol.failure(error))
            with contextlib.suppress(OSError):
                # Half an answer would leave the client waiting for the rest.
                await despite_cancellation(hub().loop.sock_sendall(connection, answer))
        finally:
            self.calls -= 1
            if operation != "lingering":  # others' listings must not keep a sandbox from expiring
                self.last_call_at = time.monotonic()
            self.changed.notify()


def _is_own_user(connection: socket.socket) -> bool:
    """A second lock: the state folder's mode is the first."""
    if sys.platform == "linux":
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        return bool(struct.unpack("iII", credentials)[1] == os.geteuid())
    return True
