"""Operations on commands."""

import asyncio
import signal
from collections.abc import Sequence
from typing import Unpack

from fumehood.base.guest.channel import GRACE_SECONDS, Channel
from fumehood.base.hub.loop import in_background
from fumehood.base.results import Ending
from fumehood.base.rpc.operations import CommandOperations, CommandRequest, EndingData
from fumehood.capabilities.commands.command import Command, TimeLimit
from fumehood.capabilities.commands.launch import TERMINAL_ENV
from fumehood.capabilities.commands.users import on_record
from fumehood.holder import rules
from fumehood.holder.admission import Row, admit, deny
from fumehood.holder.sandbox import RunningSandbox
from fumehood.holder.signal_relay import SignalRelays
from fumehood.policies.errors import ProcessEndedError, UsageError
from fumehood.runtimes.guest.wire import SpawnFlag
from fumehood.state.registry import processes


class CommandHandler(CommandOperations):
    def __init__(self, sandbox: RunningSandbox) -> None:
        self._sandbox, self._commands = sandbox, sandbox.commands
        self._relays = SignalRelays(sandbox.store.db)

    async def needs_consent(self, *, command: str | list[str]) -> str | None:
        verdict = await rules.judge(self._sandbox, command)
        return verdict.target if verdict and verdict.decision == "ask" else None

    async def spawn(self, **request: Unpack[CommandRequest]) -> int:
        command = await self._launch(request)
        if isinstance(command, Command):
            return command.pid
        self._sandbox.close_if_spent()
        return command[0]

    async def run(self, **request: Unpack[CommandRequest]) -> tuple[int, EndingData]:
        command = await self._launch(request)
        if not isinstance(command, Command):
            return command[0], command[1].to_dict()
        try:
            ending = await command.ended()
        except asyncio.CancelledError:
            command.stop("cancelled")
            await command.gone()
            raise
        assert ending
        return command.pid, ending.to_dict()

    async def _launch(self, request: CommandRequest) -> Command | tuple[int, Ending]:
        """Start the command and return it. If the policy denies it, return `(pid, ending)`."""
        if unknown := request.keys() - CommandRequest.__annotations__:
            raise UsageError(
                f"this sandbox is held by an older fumehood, which does not know {min(unknown)!r}; "
                "make it anew"
            )
        sandbox, scope, command = self._sandbox, request["scope"], request["command"]
        seconds, at_limit = rules.time_limit(
            sandbox, scope, request.get("timeout"), request.get("bounded", False)
        )
        time_limit = None if seconds is None else TimeLimit(seconds, at_limit)
        row = Row(scope, request.get("process_id"), "command", command, request.get("reserved"))
        if denial := await rules.refusal(sandbox, scope, command, request.get("approved", False)):
            return await deny(sandbox, row, denial)
        cwd, env, stdin = request.get("cwd"), request.get("env"), request.get("stdin")
        terminal, keep_stdin = request.get("terminal"), request.get("keep_stdin", False)
        flags = SpawnFlag.WITH_STDIN if keep_stdin or stdin is not None else 0
        if terminal:
            flags, env = SpawnFlag.WITH_TERMINAL, {**TERMINAL_ENV, **(env or {})}
        user = await sandbox.users.find(request.get("user"))
        launched = await admit(
            sandbox,
            row,
            lambda pid: Command(
                sandbox, pid, bool(terminal), time_limit, sandbox.launcher.folder(cwd)
            ),
            sandbox.launcher.spawn_body(command, cwd, env, flags, terminal or (0, 0), user=user),
            request.get("follow", False),
            cwd=cwd,
            variables=list(env or ()),
            **on_record(user),
        )
        launched.stdin_open = keep_stdin or bool(terminal)
        if stdin is not None:
            in_background(_feed(launched.channel, stdin))
        return launched

    async def wait(self, *, pid: int, timeout: float | None) -> EndingData | None:
        command = self._commands.get(pid)
        unwritten = processes.unwritten_ending(self._sandbox.store.db, pid)
        ending = unwritten or (command and await command.ended(timeout))
        return ending.to_dict() if ending else None

    async def await_output(
        self, *, pid: int, seen: Sequence[int | None], timeout: float | None
    ) -> bool:
        if not (command := self._commands.get(pid)):
            return False
        command.store_promptly()

        def has_grown() -> bool:
            sizes = zip(command.sizes, seen, strict=True)
            return any(before is not None and now > before for now, before in sizes)

        await command.channel.changed.until(lambda: has_grown() or command.channel.gone, timeout)
        return not command.channel.gone

    async def take(self, *, pid: int, timeout: float | None) -> Sequence[tuple[int, bytes]] | None:
        command = self._commands.get(pid)
        if not command or not command.follower:
            return None
        pieces = await command.follower.take(timeout)
        if not pieces and command.channel.exited:
            command.unfollow()
            return None
        return pieces

    async def write(self, *, pid: int, data: bytes) -> None:
        command = self._commands.get(pid)
        if not command or command.channel.gone:
            raise ProcessEndedError(f"process {pid} has ended, so it takes no more input")
        if not command.stdin_open:
            raise UsageError(f"process {pid} has no open stdin; spawn it with stdin=PIPE")
        if command.has_terminal:
            command.typing.typed(data, is_visible=False)
        await command.channel.write(data)

    async def close_stdin(self, *, pid: int) -> None:
        if (command := self._commands.get(pid)) and command.stdin_open:
            if command.has_terminal:
                await command.channel.write(b"\x04")
            else:
                command.stdin_open = False
                await command.channel.close_input()

    async def resize(self, *, pid: int, rows: int, columns: int) -> None:
        if command := self._commands.get(pid):
            command.resize(rows, columns)

    async def kill(self, *, pid: int, number: int) -> bool:
        command = self._commands.get(pid)
        if not command or command.channel.gone:
            return False
        command.audit("signalled", signal=number)
        if number in (signal.SIGTERM, signal.SIGKILL):
            command.stop(None, GRACE_SECONDS if number == signal.SIGTERM else 0)
            await command.gone()
        else:
            command.channel.signal(number)
        return True

    async def cancel(self, *, pid: int) -> None:
        if command := self._commands.get(pid):
            command.unfollow()
            command.stop("cancelled")
            await command.gone()

    async def measure(self, *, pid: int) -> tuple[float, int, int] | None:
        command = self._commands.get(pid)
        usage = command and await command.channel.measure()
        return (usage.cpu_us / 1e6, usage.memory, usage.processes) if usage else None

    async def lingering(self) -> list[int]:
        channels = {pid: command.channel for pid, command in self._commands.items()}
        return [pid for pid, channel in channels.items() if channel.exited and not channel.gone]

    async def relay_events(self, *, pid: int) -> None:
        if command := self._commands.get(pid):
            self._relays.relay_to(command)


async def _feed(channel: Channel, data: bytes) -> None:
    await channel.write(data)
    await channel.close_input()
