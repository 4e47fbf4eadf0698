"""Operations on a sandbox and its commands."""

import asyncio
import signal
from collections.abc import Mapping, Sequence
from typing import Any

from fumehood.base.guest.channel import GRACE_SECONDS, Channel
from fumehood.base.hub.loop import in_background, in_worker
from fumehood.base.results import Ending
from fumehood.capabilities.commands.command import Command
from fumehood.holder.admission import Row, admit, deny
from fumehood.holder.rules import refusal
from fumehood.holder.sandbox import HeldSandbox, operation
from fumehood.policies.errors import ProcessEndedError, UsageError
from fumehood.runtimes.guest.wire import SpawnFlag

TERMINAL_ENV = {"TERM": "xterm-256color"}


@operation
async def describe(sandbox: HeldSandbox) -> dict[str, Any]:
    return {
        "enforcement": sandbox.container.report.to_dict(),
        "cwd": sandbox.launcher.cwd,
        "warnings": sandbox.started.spec.sharing.warnings,
    }


@operation
async def settings(sandbox: HeldSandbox) -> dict[str, Any]:
    plain = sandbox.started.config.model_dump(mode="json")
    limits = {name: plain[name] or "unlimited" for name in ("keep_for", "keep_size")}
    return plain | limits | {"policy": sandbox.policy.to_dict()}


@operation
async def time_limit(sandbox: HeldSandbox) -> float | None:
    return sandbox.policy.limits.timeout


@operation
async def totals(sandbox: HeldSandbox) -> list[Any]:
    sandbox.check_open()
    measured = await in_worker(sandbox.container.measure)
    return [measured.cpu_seconds, measured.memory_bytes, measured.processes]


@operation
async def close(sandbox: HeldSandbox) -> None:
    await asyncio.shield(in_background(sandbox.close()))


async def _launch(
    sandbox: HeldSandbox,
    scope: str,
    command: str | Sequence[str],
    *,
    process_id: str | None = None,
    cwd: str | None = None,
    env: Mapping[str, str] | None = None,
    stdin: bytes | None = None,
    keep_stdin: bool = False,
    timeout: float | None = None,
    bounded: bool = False,
    follow: bool = False,
    terminal: Sequence[int] | None = None,
    reserved: int | None = None,
    approved: bool = False,
) -> Command | tuple[int, Ending]:
    """The running command, or the pid and ending of one that the policy denies."""
    row = Row(scope, process_id, "command", command, reserved)
    if denial := await refusal(sandbox, scope, command, approved):
        return await deny(sandbox, row, denial)
    flags = SpawnFlag.WITH_STDIN if keep_stdin or stdin is not None else 0
    if terminal:
        flags, env = SpawnFlag.WITH_TERMINAL, {**TERMINAL_ENV, **(env or {})}
    launched = await admit(
        sandbox,
        row,
        lambda pid: Command(sandbox, pid, bool(terminal)),
        sandbox.launcher.spawn_body(command, cwd, env, flags, terminal or (0, 0)),
        follow,
        cwd=cwd,
        variables=list(env or ()),
    )
    seconds, blocked = sandbox.time_limit(timeout) if bounded else (timeout, None)
    if seconds is not None:
        launched.limit_time(seconds, blocked)
    launched.stdin_open = keep_stdin or bool(terminal)
    if stdin is not None:
        in_background(_feed(launched.channel, stdin))
    return launched


async def _feed(channel: Channel, data: bytes) -> None:
    await channel.write(data)
    await channel.close_input()


@operation
async def spawn(sandbox: HeldSandbox, **arguments: Any) -> int:
    command = await _launch(sandbox, **arguments)
    if isinstance(command, Command):
        return command.pid
    sandbox.close_if_spent()
    return command[0]


@operation
async def run(sandbox: HeldSandbox, **arguments: Any) -> list[Any]:
    """Spawn and wait in one request. The command never outlives a cancelled call."""
    command = await _launch(sandbox, **arguments)
    if not isinstance(command, Command):
        return [command[0], command[1].to_dict()]
    try:
        ending = await command.ended()
    except asyncio.CancelledError:
        command.stop("cancelled")
        await command.gone()
        raise
    assert ending
    return [command.pid, ending.to_dict()]


@operation
async def wait(sandbox: HeldSandbox, pid: int, timeout: float | None) -> dict[str, Any] | None:
    """None if it is still running, or is over and left to the registry."""
    command = sandbox.commands.get(pid)
    ending = command and await command.ended(timeout)
    return ending.to_dict() if ending else None


@operation
async def await_output(
    sandbox: HeldSandbox, pid: int, seen: Sequence[int | None], timeout: float | None
) -> bool:
    """Wait until a stream has grown past `seen`. False if no more can come."""
    if not (command := sandbox.commands.get(pid)):
        return False

    def has_grown() -> bool:
        return any(s is not None and size > s for size, s in zip(command.sizes, seen, strict=True))

    await command.channel.changed.until(lambda: has_grown() or command.channel.gone, timeout)
    return not command.channel.gone


@operation
async def take(sandbox: HeldSandbox, pid: int, timeout: float | None) -> list[Any] | None:
    """The next output of a followed command, as streams and bytes; None after the last."""
    command = sandbox.commands.get(pid)
    if not command or not command.follower:
        return None
    pieces = await command.follower.take(timeout)
    if not pieces and command.channel.exited:
        command.unfollow()
        return None
    return pieces


@operation
async def desert(sandbox: HeldSandbox, pid: int, stop: bool) -> None:
    """Its client has gone. What it spawned runs on; what it was running for itself stops."""
    if command := sandbox.commands.get(pid):
        command.unfollow()
        if not command.channel.exited and (stop or command.has_terminal):
            command.stop("cancelled")
            await command.gone()


@operation
async def write(sandbox: HeldSandbox, pid: int, data: bytes) -> None:
    command = sandbox.commands.get(pid)
    if not command or command.channel.gone:
        raise ProcessEndedError(f"process {pid} has ended, so it takes no more input")
    if not command.stdin_open:
        raise UsageError(f"process {pid} has no open stdin; spawn it with stdin=PIPE")
    if command.has_terminal:
        command.typing.typed(data, is_visible=False)
    await command.channel.write(data)


@operation
async def close_stdin(sandbox: HeldSandbox, pid: int) -> None:
    if (command := sandbox.commands.get(pid)) and command.stdin_open:
        if command.has_terminal:
            await command.channel.write(b"\x04")
        else:
            command.stdin_open = False
            await command.channel.close_input()


@operation
async def resize(sandbox: HeldSandbox, pid: int, rows: int, columns: int) -> None:
    if command := sandbox.commands.get(pid):
        command.resize(rows, columns)


@operation
async def kill(sandbox: HeldSandbox, pid: int, number: int) -> bool:
    """False if nothing of it was running. TERM and KILL return when the tree is empty."""
    command = sandbox.commands.get(pid)
    if not command or command.channel.gone:
        return False
    command.audit("signalled", signal=number)
    if number in (signal.SIGTERM, signal.SIGKILL):
        command.stop(None, GRACE_SECONDS if number == signal.SIGTERM else 0)
        await command.gone()
    else:
        command.channel.signal(number)
    return True


@operation
async def cancel(sandbox: HeldSandbox, pid: int) -> None:
    if command := sandbox.commands.get(pid):
        command.unfollow()
        command.stop("cancelled")
        await command.gone()


@operation
async def measure(sandbox: HeldSandbox, pid: int) -> list[Any] | None:
    command = sandbox.commands.get(pid)
    usage = command and await command.channel.measure()
    return [usage.cpu_us / 1e6, usage.memory, usage.processes] if usage else None


@operation
async def lingering(sandbox: HeldSandbox) -> list[int]:
    """The commands that have ended while children of theirs still run."""
    channels = {pid: command.channel for pid, command in sandbox.commands.items()}
    return [pid for pid, channel in channels.items() if channel.exited and not channel.gone]
