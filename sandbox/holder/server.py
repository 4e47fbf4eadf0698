"""Offers this program's sandboxes to the same user's other programs. Lives on the hub."""

import asyncio
import contextlib
import os
import re
import select
import socket
import struct
import sys
import time
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

from fumehood.base.hub.loop import Notifier, despite_cancellation, hub, in_background
from fumehood.base.rpc import operations, protocol
from fumehood.base.rpc.exchange import receive
from fumehood.base.rpc.local import Handler, LocalStub
from fumehood.base.rpc.operations import Holder
from fumehood.holder import native_exec
from fumehood.holder.dispatch import handlers_of
from fumehood.holder.sandbox import RunningSandbox
from fumehood.policies.errors import FumehoodError, SandboxClosedError, StateError, UsageError
from fumehood.state.registry.identity import this_program

CleanUp = Callable[[], Awaitable[None]]

_ONLY_LOOKING = ("lingering", "totals", "measure")  # `ps` and `top` must not keep it from idling
_MOST_CLEAN_UPS = 8192  # the most that are kept for one connection
_PAUSE_SECONDS = 0.1  # the wait before accepting again, when out of descriptors


class Served:
    """A sandbox that this program holds, with the ways to call it.

    A restore replaces `sandbox`. The `holder` stays, and calls the new one.
    """

    def __init__(self, sandbox: RunningSandbox, server: "Server") -> None:
        self.server = server
        self.handlers: dict[str, Handler] = {}
        self.holder: Holder = LocalStub(sandbox.id, self.handlers).holder
        self._name = sandbox.started.name
        self._serve(sandbox)
        if self._name:
            server.publish(self._name, self)

    def _serve(self, sandbox: RunningSandbox) -> None:
        self.sandbox, self.server.sandboxes[sandbox.id] = sandbox, self
        self.handlers.update(handlers_of(sandbox))
        sandbox.on_replaced = self._serve
        sandbox.on_end.append(lambda: self._withdraw(sandbox))

    def _withdraw(self, ended: RunningSandbox) -> None:
        if ended is self.sandbox:
            del self.server.sandboxes[ended.id]
            if self._name:
                self.server.unpublish(self._name, self)
            if not self.server.sandboxes:
                _servers.pop(ended.store.path).close()


_servers: "dict[Path, Server]" = {}


def serve(sandbox: RunningSandbox) -> Served:
    """Take calls for the sandbox until it ends."""
    folder = sandbox.store.path
    server = _servers[folder] = _servers.get(folder) or Server(folder)
    return Served(sandbox, server)


def find(state_dir: Path, sandbox_id: str) -> Served | None:
    server = _servers.get(state_dir)
    return server.sandboxes.get(sandbox_id) if server else None


class Server:
    """The listening socket for one state folder. It is open while it has sandboxes to serve."""

    def __init__(self, state_dir: Path) -> None:
        self.sandboxes: dict[str, Served] = {}
        self._named: dict[str, Served] = {}
        self._state_dir = state_dir
        self.calls = 0
        self.last_call_at = time.monotonic()
        self.changed = Notifier()
        self._path = protocol.socket_path(state_dir, this_program())
        self._sockets: set[socket.socket] = set()
        self._listener = socket.socket(socket.AF_UNIX)
        try:
            self._path.parent.mkdir(mode=0o700, exist_ok=True)
            with protocol.address(self._path) as address:
                self._listener.bind(address)
            self._file = self._path.stat()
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
        """Stop listening. Calls in progress are still answered."""
        hub().loop.remove_reader(self._listener)
        self._listener.close()
        with contextlib.suppress(OSError):  # the state folder may be gone
            self._path.unlink()

    def publish(self, name: str, served: Served) -> None:
        """Let the native client find this socket by name. Where it cannot, it uses the API."""
        if re.fullmatch("[0-9a-f]{16}", name):  # it may be another sandbox's id, which comes first
            return
        self._named[name], link = served, protocol.name_path(self._state_dir, name)
        with contextlib.suppress(OSError):
            link.parent.mkdir(mode=0o700, exist_ok=True)
            link.unlink(missing_ok=True)  # a dead holder's
            link.symlink_to(os.path.relpath(self._path, link.parent))

    def unpublish(self, name: str, served: Served) -> None:
        if self._named.get(name) is served:
            del self._named[name]
            link = protocol.name_path(self._state_dir, name)
            with contextlib.suppress(OSError):
                if link.readlink().name == self._path.name:  # a new holder may have the name
                    link.unlink()

    def is_unlinked(self) -> bool:
        """Whether the socket's file has been deleted, moved or replaced."""
        try:
            return not os.path.samestat(self._file, self._path.stat())
        except OSError as error:
            return isinstance(error, FileNotFoundError | NotADirectoryError)

    def disown(self) -> None:
        """Close the sockets in a forked child, or clients would not notice the holder's death."""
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
        clean_ups: deque[CleanUp] = deque(maxlen=_MOST_CLEAN_UPS)
        call: asyncio.Task[None] | None = None
        with contextlib.suppress(OSError, ValueError):
            while True:
                request = await receive(connection)
                match request:
                    case [protocol.VERSION, str(name), native_exec.OPERATION, bytes(fields)]:
                        await self._serve_native(connection, name, fields)
                        break
                if request is not None:
                    call = in_background(self._answer(connection, request, clean_ups))
                    await asyncio.sleep(0)  # let the call start, so a cancellation gets a reply
                elif call:
                    call.cancel()
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)  # ends an answer that nobody is reading
        if call and not call.done():
            call.cancel()
            await asyncio.wait([call])
        self._sockets.discard(connection)
        connection.close()
        for clean_up in clean_ups:
            with contextlib.suppress(FumehoodError):
                await clean_up()

    async def _serve_native(self, connection: socket.socket, name: str, fields: bytes) -> None:
        if _has_hung_up(connection):
            return  # the client gave up while we were stopped, and reported a failure
        served = self._named.get(name)
        self.calls += 1
        try:
            await native_exec.serve(connection, served.sandbox if served else None, fields)
        finally:
            self.calls -= 1
            self.last_call_at = time.monotonic()
            self.changed.notify()

    async def _answer(
        self, connection: socket.socket, request: Any, clean_ups: deque[CleanUp]
    ) -> None:
        operation = None
        is_work = request[2:3] != ["watch_questions"]  # a listener must not keep it from idling
        self.calls += is_work
        try:
            try:
                if request[0] != protocol.VERSION:
                    raise UsageError(
                        f"this sandbox's holder speaks version {protocol.VERSION} of the protocol, "
                        f"not {request[0]}; remove it with the fumehood that made it"
                    )
                _, sandbox_id, operation, arguments = request
                if operation not in operations.UNINTERRUPTIBLE and _has_hung_up(connection):
                    return  # the client gave up while we were stopped, and reported a failure
                served = self._served(sandbox_id, operation)
                value = await served.handlers[operation](**arguments)
                if clean_up := _on_client_disconnect(served.sandbox, operation, arguments, value):
                    clean_ups.append(clean_up)
                answer = protocol.encode({"value": value})
            except (Exception, asyncio.CancelledError) as error:
                answer = protocol.encode(protocol.failure(error))
            with contextlib.suppress(OSError):
                # Half an answer would leave the client waiting for the rest.
                await despite_cancellation(hub().loop.sock_sendall(connection, answer))
        finally:
            self.calls -= is_work
            if is_work and operation not in _ONLY_LOOKING:
                self.last_call_at = time.monotonic()
            self.changed.notify()

    def _served(self, sandbox_id: str, operation: str) -> Served:
        if not (served := self.sandboxes.get(sandbox_id)):
            raise SandboxClosedError("the sandbox is closed; open a new one")
        if operation not in served.handlers:
            raise UsageError(
                f"this sandbox is held by an older fumehood, which cannot do {operation!r}; "
                "make it anew"
            )
        return served


def _on_client_disconnect(
    sandbox: RunningSandbox, operation: str, arguments: dict[str, Any], answer: Any
) -> CleanUp | None:
    """What to do if the client that made this call goes away."""
    if operation == "spawn" and (arguments.get("follow") or arguments.get("bounded")):
        return partial(_release_command, sandbox, answer, bool(arguments.get("bounded")))
    if operation == "file_start" and answer["job"]:
        return partial(sandbox.file_jobs.file_cancel, job=answer["job"])
    return None


async def _release_command(sandbox: RunningSandbox, pid: int, in_foreground: bool) -> None:
    """Cancel a disconnected client's foreground or terminal command. Others keep running."""
    if command := sandbox.commands.get(pid):
        command.unfollow()
        if not command.channel.exited and (in_foreground or command.has_terminal):
            command.stop("cancelled")
            await command.gone()


def _has_hung_up(connection: socket.socket) -> bool:
    poll = select.poll()
    poll.register(connection, select.POLLHUP)
    return bool(poll.poll(0))


def _is_own_user(connection: socket.socket) -> bool:
    """Whether the peer is our own user. This backs up the state folder's permissions."""
    if sys.platform == "linux":
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        return bool(struct.unpack("iII", credentials)[1] == os.geteuid())
    return True


def _disown_all() -> None:
    while _servers:
        _servers.popitem()[1].disown()


os.register_at_fork(after_in_child=_disown_all)
