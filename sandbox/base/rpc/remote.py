"""Carries operations to a holder in another program. Blocking calls need no event loop."""

import contextlib
import errno
import os
import socket
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from fumehood.base import descriptors
from fumehood.base.hub.blocking import is_blocking
from fumehood.base.rpc import protocol
from fumehood.base.rpc.stub import Stub
from fumehood.base.rpc.watchdog import Watchdog
from fumehood.policies.errors import FumehoodError, SandboxClosedError

T = TypeVar("T")

_GONE = (errno.ENOENT, errno.ECONNREFUSED, errno.ECONNRESET, errno.EPIPE, errno.EBADF, None)


class RemoteStub(Stub):
    is_remote = True

    def __init__(
        self, path: Path, sandbox_id: str, patience: float | None = None, pid: int | None = None
    ) -> None:
        """`patience` and `pid` bound the wait for each answer: see `Watchdog`."""
        super().__init__(sandbox_id)
        self._path, self._patience, self._pid = path, patience, pid
        # Keep idle connections open: when one closes, the holder ends the work started over it.
        self._spare: list[socket.socket] = []
        self._open: set[socket.socket] = set()
        self.disconnect = weakref.finalize(self, _close_all, self._open)
        _stubs.add(self)

    async def send(
        self, name: str, arguments: dict[str, Any], answers: list[Any], shield: bool
    ) -> None:
        request = protocol.encode([protocol.VERSION, self.sandbox_id, name, arguments])
        replies: list[dict[str, Any]] = []
        try:
            connection = self._connection()
            try:
                await self._exchange(connection, request, replies, shield)
            except BaseException:
                answers += [reply["value"] for reply in replies if "value" in reply]
                self._open.discard(connection)
                connection.close()
                raise
        except OSError as error:
            if error.errno in _GONE:
                raise SandboxClosedError("the sandbox's holder has gone; open a new one") from None
            if error.errno in descriptors.EXHAUSTED:
                raise FumehoodError(descriptors.NONE_LEFT) from None
            raise FumehoodError(f"cannot reach the holder at {self._path}: {error}") from None
        self._spare.append(connection)
        answers.append(protocol.outcome(replies[0]))

    def _connection(self) -> socket.socket:
        if not self.disconnect.alive:
            raise SandboxClosedError("this connection is closed; connect to the sandbox again")
        try:
            return self._spare.pop()
        except IndexError:
            connection = socket.socket(socket.AF_UNIX)
        try:
            connection.setblocking(False)  # a stopped holder's backlog may be full
            with protocol.address(self._path) as address:
                connection.connect(address)
        except OSError:
            connection.close()
            raise
        self._open.add(connection)
        return connection

    async def _exchange(
        self, connection: socket.socket, request: bytes, replies: list[Any], shield: bool
    ) -> None:
        watchdog = Watchdog(self._pid, self._patience)
        if not is_blocking():
            # Imported late, so that blocking calls do not load asyncio.
            from fumehood.base.rpc.exchange import exchange  # noqa: PLC0415

            await exchange(connection, request, replies, watchdog, shield)
            return
        unsent = memoryview(request)
        while unsent:
            unsent = unsent[_when_ready(connection, watchdog, connection.send, unsent) :]
        try:
            _when_ready(connection, watchdog, connection.recv, 1, socket.MSG_PEEK)
        except (OSError, FumehoodError):
            raise
        except BaseException:  # Ctrl-C: ask the holder to cancel, and wait until it has
            if not shield:
                with contextlib.suppress(OSError, FumehoodError):
                    connection.sendall(protocol.CANCEL)
                    replies.append(_receive_message(connection, watchdog))
            raise
        replies.append(_receive_message(connection, watchdog))

    def forget_connections(self) -> None:
        """Close the connections in a forked child, which must not share its parent's."""
        self._spare.clear()
        while self._open:
            self._open.pop().close()


def _when_ready(
    connection: socket.socket, watchdog: Watchdog, transfer: Callable[..., T], *arguments: Any
) -> T:
    while True:
        if connection.gettimeout() != watchdog.interval:
            connection.settimeout(watchdog.interval)
        try:
            return transfer(*arguments)
        except TimeoutError:
            watchdog.check()


def _receive_message(connection: socket.socket, watchdog: Watchdog) -> Any:
    header = bytes(_receive(connection, watchdog, protocol.HEADER.size))
    return protocol.decode(header, _receive(connection, watchdog, protocol.body_size(header)))


def _receive(connection: socket.socket, watchdog: Watchdog, size: int) -> bytearray:
    data = bytearray(size)
    missing = memoryview(data)
    while missing:
        if not (count := _when_ready(connection, watchdog, connection.recv_into, missing)):
            raise ConnectionError
        missing = missing[count:]
    return data


def _close_all(connections: set[socket.socket]) -> None:
    while connections:
        connection = connections.pop()
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)  # wakes a thread that is waiting on it
        connection.close()


_stubs: "weakref.WeakSet[RemoteStub]" = weakref.WeakSet()


def _forget_all_connections() -> None:
    for stub in _stubs:
        stub.forget_connections()


os.register_at_fork(after_in_child=_forget_all_connections)
