"""Runs a command for the native `fumehood exec` (runtimes/client). Lives on the hub.

The client's request is a message of the protocol: `[1, NAME, "native_exec", FIELDS]`. Each field is
a letter of `_Field`, a text and a NUL. From then on a message is a `_Kind`, a size and that many
bytes. Keepers outlive upgrades, so these forms are fixed, and an unknown field is declined.

The connection carries DECLINED, or REFUSED, or STARTED and later ENDED. The client sends a byte on
it for each signal. STARTED brings a second socket for the streams, so that neither a signal nor the
ending waits behind data that nobody reads.
"""

import asyncio
import contextlib
import socket
import struct
from enum import IntEnum, StrEnum

from fumehood.base.hub.loop import hub, in_background, in_worker
from fumehood.base.results import Ending
from fumehood.base.rpc import protocol
from fumehood.base.rpc.exchange import receive_exactly
from fumehood.base.rpc.operations import CommandRequest
from fumehood.base.timeouts import UNLIMITED
from fumehood.holder.handlers.commands import CommandHandler
from fumehood.holder.sandbox import RunningSandbox
from fumehood.policies.errors import FumehoodError
from fumehood.policies.escaping import escape_controls
from fumehood.policies.units import parse_duration
from fumehood.state.registry import sandboxes

OPERATION = "native_exec"

_HEADER = struct.Struct("<II")
_PID = struct.Struct("<q")
_ENDING = struct.Struct("<ii")
_NEEDS_EXPLAINING = -1
_MOST_INPUT_BYTES = 1 << 20  # in one message


class _Field(StrEnum):
    ARGUMENT = "a"
    SCRIPT = "c"
    VARIABLE = "e"
    USER = "u"
    WORKDIR = "w"
    TIMEOUT = "t"
    CONFIG_FILE = "f"  # the client took the usual state folder, though this file may name another
    PERSON = "p"  # the client has a terminal, on which a question could be asked


class _Kind(IntEnum):
    INPUT = 0  # empty at the input's end. 1 and 2 are the command's stdout and stderr.
    INPUT_FAILED = 3
    OUTPUT_ENDED = 4
    STARTED = 5  # with the pid
    REFUSED = 6  # with the error's message
    ENDED = 7  # with the exit code and the signal
    DECLINED = 8  # nothing was done, and the client is to go through the API


def _message(kind: int, body: bytes = b"") -> bytes:
    return _HEADER.pack(kind, len(body)) + body


async def serve(control: socket.socket, sandbox: RunningSandbox | None, fields: bytes) -> None:
    """Answer one request. `sandbox` is None if there is none of the name."""
    try:
        request = sandbox and await _request(sandbox, fields)
        ends = socket.socketpair() if request else None
    except (ValueError, OSError, FumehoodError):  # the API will meet the same, and report it
        ends = None
    if not (sandbox and ends and request):
        await hub().loop.sock_sendall(control, _message(_Kind.DECLINED))
        return
    with ends[0], ends[1]:
        await _Relay(sandbox, control, *ends).run(request)


async def _request(sandbox: RunningSandbox, fields: bytes) -> CommandRequest | None:
    """What to spawn, or None if only the API can do what is asked."""
    entries = fields.decode(errors="surrogateescape").split("\0")[:-1]
    given = [(_Field(entry[:1]), entry[1:]) for entry in entries]
    last, details = dict(given), sandbox.details
    if "runtime" not in details or sandbox.store.db.is_replaced():
        return None
    if _Field.PERSON in last and details.get("asks"):
        return None
    if _Field.CONFIG_FILE in last and await in_worker(_names_state_dir, last[_Field.CONFIG_FILE]):
        return None
    timeout = sandbox.policy.limits.timeout
    if _Field.TIMEOUT in last:
        seconds = parse_duration(last[_Field.TIMEOUT])
        timeout = UNLIMITED if seconds is None else min(seconds, UNLIMITED)
    cwd, user = sandboxes.with_defaults(details, last.get(_Field.WORKDIR), last.get(_Field.USER))
    argv = [text for field, text in given if field is _Field.ARGUMENT]
    request: CommandRequest = {
        "scope": sandboxes.own_scope(sandbox.id),
        "command": argv or last[_Field.SCRIPT],
        "cwd": cwd,
        "env": dict(text.split("=", 1) for field, text in given if field is _Field.VARIABLE),
        "timeout": timeout,
        "keep_stdin": True,
        "follow": True,
    }
    if user is not None:
        request["user"] = user
    return request


def _names_state_dir(config_file: str) -> bool:
    # Imported late, because the parser is needed only if there is a config file.
    from fumehood.base.settings.config_file import state_dir_in  # noqa: PLC0415

    return state_dir_in(config_file) is not None


class _Relay:
    """Turns one client's messages into the operations that the API would call, and back."""

    def __init__(
        self,
        sandbox: RunningSandbox,
        control: socket.socket,
        streams: socket.socket,
        clients_end: socket.socket,
    ) -> None:
        self._sandbox, self._commands = sandbox, CommandHandler(sandbox)
        self._control, self._streams, self._clients_end = control, streams, clients_end
        self._tasks: list[asyncio.Task[None]] = []
        self._pid = 0
        streams.setblocking(False)

    async def run(self, request: CommandRequest) -> None:
        """Return when the client has everything, or has gone. The command then runs on."""
        self._tasks += in_background(self._follow(request)), in_background(self._pass_signals())
        try:
            await asyncio.wait(self._tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in self._tasks:
                task.cancel()
            # The loop must let go of the sockets before they are closed.
            await asyncio.gather(*self._tasks, return_exceptions=True)
            if command := self._sandbox.commands.get(self._pid):
                command.unfollow()

    async def _follow(self, request: CommandRequest) -> None:
        send = hub().loop.sock_sendall
        try:
            self._pid = await self._commands.spawn(**request)
        except Exception as error:
            text = escape_controls(protocol.failure(error).get("message") or str(error))
            await send(
                self._control, _message(_Kind.REFUSED, text.encode(errors="backslashreplace"))
            )
            return
        started = _message(_Kind.STARTED, _PID.pack(self._pid))
        socket.send_fds(self._control, [started], [self._clients_end.fileno()])
        self._clients_end.close()
        reporting = in_background(self._report_ending())
        self._tasks += reporting, in_background(self._pass_input())
        while (pieces := await self._commands.take(pid=self._pid, timeout=None)) is not None:
            await send(self._streams, b"".join(_message(*piece) for piece in pieces))
        await send(self._streams, _message(_Kind.OUTPUT_ENDED))
        await reporting

    async def _report_ending(self) -> None:
        code, number = _NEEDS_EXPLAINING, 0
        if data := await self._commands.wait(pid=self._pid, timeout=None):
            ending = Ending.from_dict(data)
            number = ending.signal or 0
            if ending.reason == "exited" and ending.code is not None and not ending.blocked:
                code = ending.code
        self._control.send(_message(_Kind.ENDED, _ENDING.pack(code, number)))

    async def _pass_signals(self) -> None:
        while numbers := await hub().loop.sock_recv(self._control, 64):
            for number in numbers:
                await self._commands.kill(pid=self._pid, number=number)

    async def _pass_input(self) -> None:
        """Only an empty message ends the input: the command must not take a part for all of it."""
        with contextlib.suppress(FumehoodError):
            while True:
                kind, size = _HEADER.unpack(await receive_exactly(self._streams, _HEADER.size))
                if kind != _Kind.INPUT or size > _MOST_INPUT_BYTES:
                    return await self._commands.cancel(pid=self._pid)
                if not size:
                    return await self._commands.close_stdin(pid=self._pid)
                data = await receive_exactly(self._streams, size)
                await self._commands.write(pid=self._pid, data=bytes(data))
