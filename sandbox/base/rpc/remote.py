"""Carries operations to a holder in another program. Blocking calls need no event loop."""

import contextlib
import errno
import os
import socket
import weakref
from pathlib import Path
from typing import Any

from fumehood.base.hub.blocking import is_blocking
from fumehood.base.rpc import protocol
from fumehood.base.rpc.stub import Stub
from fumehood.policies.errors import FumehoodError, SandboxClosedError

_GONE = (errno.ENOENT, errno.ECONNREFUSED, errno.ECONNRESET, errno.EPIPE, errno.EBADF, None)


class RemoteStub(Stub):
    is_remote = True

    def __init__(self, path: Path, sandbox_id: str, patience: float | None = None) -> None:
        """With `patience`, a holder that is slower than that to answer is taken to be gone."""
        super().__init__(sandbox_id)
        self._path, self._patience = path, patience
        # The holder ends what a client left unfinished when the client's connections close.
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
        if not is_blocking():
            from fumehood.base.rpc.exchange import exchange  # noqa: PLC0415 (`exec` spares asyncio)

            await exchange(connection, request, replies, self._patience, shield)
            return
        connection.settimeout(self._patience)
        connection.sendall(request)
        try:
            connection.recv(1, socket.MSG_PEEK)
        except OSError:
            raise
        except BaseException:  # Ctrl-C: the holder cleans up, and says when it has
            if not shield:
                with contextlib.suppress(OSError):
                    connection.sendall(protocol.CANCEL)
                    replies.append(_receive_message(connection))
            raise
        replies.append(_receive_message(connection))

    def forget_connections(self) -> None:
        """In a forked child, which must not share its parent's."""
        self._spare.clear()
        while self._open:
            self._open.pop().close()


def _receive_message(connection: socket.socket) -> Any:
    header = bytes(_receive(connection, protocol.HEADER.size))
    return protocol.decode(header, _receive(connection, protocol.body_size(header)))


def _receive(connection: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    missing = memoryview(data)
    while missing:
        if not (count := connection.recv_into(missing)):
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


def _start_afresh() -> None:
    for stub in _stubs:
        stub.forget_connections()


os.register_at_fork(after_in_child=_start_afresh)
