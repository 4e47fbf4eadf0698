"""Operations on persistent shells."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from fumehood.base.results import Ending
from fumehood.base.text import clean, decode
from fumehood.capabilities.commands.launch import to_bytes
from fumehood.capabilities.shell.dialogue import Dialogue, is_drivable
from fumehood.capabilities.shell.keys import key_bytes
from fumehood.capabilities.shell.session import ended_error
from fumehood.capabilities.shell.steps import Outcome, SteppedShell
from fumehood.holder.admission import Row, admit
from fumehood.holder.command_operations import TERMINAL_ENV
from fumehood.holder.rules import explanation, refusal
from fumehood.holder.sandbox import HeldSandbox, operation
from fumehood.policies.errors import PolicyError, UsageError
from fumehood.runtimes.guest.wire import SpawnFlag

MAX_SCRIPT_BYTES = 32 << 20


def _shell(sandbox: HeldSandbox, pid: int) -> SteppedShell:
    shell = sandbox.commands.get(pid)
    if not isinstance(shell, SteppedShell):
        raise ended_error(pid)
    return shell


@operation
async def open_shell(
    sandbox: HeldSandbox,
    scope: str,
    shell: str | None,
    size: Sequence[int],
    cwd: str | None = None,
    env: Mapping[str, str] | None = None,
    process_id: str | None = None,
) -> int:
    program = shell or sandbox.launcher.require_shell()
    if not is_drivable(program):
        raise UsageError(
            f"{program!r} cannot be a persistent shell: use bash or sh, and start it from there"
        )
    dialogue, variables = Dialogue(program), {**TERMINAL_ENV, **(env or {})}
    session = await admit(
        sandbox,
        Row(scope, process_id, "shell", program),
        lambda pid: SteppedShell(sandbox, pid, dialogue, (size[0], size[1])),
        sandbox.launcher.spawn_body(
            dialogue.argv, cwd, variables, SpawnFlag.WITH_TERMINAL, size, dialogue.first_fd
        ),
        cwd=cwd,
        variables=list(env or ()),
    )
    try:
        if await session.set_up():
            return session.pid
    except asyncio.CancelledError:
        session.stop("cancelled", grace=0)
        raise
    session.stop("cancelled", grace=0)
    said = b"".join(writer.spool.read(0, 1000)[1] for writer in session.spools.values())
    raise UsageError(f"the shell did not start: {clean(decode(said)).strip() or 'it was silent'}")


@operation
async def shell_run(
    sandbox: HeldSandbox, pid: int, command: str, timeout: float | None, approved: bool = False
) -> Outcome:
    script = to_bytes("the command", command)
    if len(script) > MAX_SCRIPT_BYTES:
        raise UsageError(
            f"the command is {len(script)} bytes, over the limit of {MAX_SCRIPT_BYTES}. "
            "Put the data in a file."
        )
    shell = _shell(sandbox, pid)
    if denial := await refusal(sandbox, shell.scope, command, approved):
        return shell.refuse(Ending("denied", blocked=(denial,)), explanation(denial))
    return await shell.run(script, *sandbox.time_limit(timeout))


@operation
async def shell_send(sandbox: HeldSandbox, pid: int, data: bytes, timeout: float | None) -> Outcome:
    await sandbox.workspace.before_command()
    return await _shell(sandbox, pid).send(data, *sandbox.time_limit(timeout), timeout is None)


@operation
async def shell_wait(sandbox: HeldSandbox, pid: int, timeout: float | None) -> Outcome:
    return await _shell(sandbox, pid).wait(timeout)


@operation
async def shell_write(sandbox: HeldSandbox, pid: int, data: bytes, approved: bool = False) -> None:
    await _type(sandbox, _shell(sandbox, pid), data, approved)


async def _type(sandbox: HeldSandbox, shell: SteppedShell, data: bytes, approved: bool) -> None:
    """A line that is entered at the shell's own prompt is held to the command rules."""
    is_idle = (await shell.observe())[0] == "idle"
    line = shell.half_typed + data
    is_idle |= shell.typing_at_prompt  # it may be busy for a moment with the line's first part
    if is_idle and (b"\n" in data or b"\r" in data):
        entered = decode(line).replace("\r", "\n")
        if denial := await refusal(sandbox, shell.scope, entered, approved):
            raise PolicyError(explanation(denial).removeprefix("fumehood: ").strip())
    await shell.type_raw(data, is_idle)


@operation
async def shell_press(sandbox: HeldSandbox, pid: int, keys: Sequence[str]) -> None:
    shell = _shell(sandbox, pid)
    data = b"".join(key_bytes(key, shell.application_cursor) for key in keys)
    await _type(sandbox, shell, data, approved=False)


@operation
async def shell_signal(sandbox: HeldSandbox, pid: int, number: int) -> None:
    shell = _shell(sandbox, pid)
    shell.check_alive()
    await shell.hand_to_terminal()  # an idle shell must not be interrupted in one of our lines
    shell.audit("signalled", signal=number)
    shell.signal_foreground(number)


@operation
async def shell_look(
    sandbox: HeldSandbox,
    pid: int,
    timeout: float | None = 0,
    wanted: Sequence[str] = (),
    output_beyond: int | None = None,
) -> dict[str, Any]:
    """How it stands, once it is in a `wanted` state, has more output, or the time is up."""
    shell = _shell(sandbox, pid)
    seen = None if timeout == 0 else await shell.settle(timeout, (*wanted, "exited"), output_beyond)
    state, guess = seen or await shell.observe()
    return {
        "state": state,
        "is_guess": guess,
        "is_settled": bool(seen),
        "cursor": shell.cursor,
        "written": shell.written,
        "cwd": shell.cwd,
        "size": shell.size,
    }


@operation
async def shell_consume(sandbox: HeldSandbox, pid: int, offset: int) -> None:
    shell = _shell(sandbox, pid)
    shell.cursor = max(shell.cursor, offset)
