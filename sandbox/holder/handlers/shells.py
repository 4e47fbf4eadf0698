"""Operations on persistent shells."""

import asyncio
from collections.abc import Mapping, Sequence

from fumehood.base.results import Ending
from fumehood.base.rpc.operations import ShellOperations, ShellStatus, ShellStep
from fumehood.base.text import clean, decode
from fumehood.capabilities.commands.launch import TERMINAL_ENV, to_bytes
from fumehood.capabilities.commands.users import on_record
from fumehood.capabilities.shell.dialogue import Dialogue, is_drivable
from fumehood.capabilities.shell.keys import typed_by
from fumehood.capabilities.shell.session import ended_error
from fumehood.capabilities.shell.steps import SteppedShell
from fumehood.holder import rules
from fumehood.holder.admission import Row, admit
from fumehood.holder.sandbox import RunningSandbox
from fumehood.policies.errors import PolicyError, ProcessEndedError, UsageError
from fumehood.runtimes.guest.wire import SpawnFlag

MAX_SCRIPT_BYTES = 32 << 20


class ShellHandler(ShellOperations):
    def __init__(self, sandbox: RunningSandbox) -> None:
        self._sandbox = sandbox

    def _shell(self, pid: int) -> SteppedShell:
        shell = self._sandbox.commands.get(pid)
        if pid in self._sandbox.ended_by_restore and not (shell and shell.ending is None):
            raise ProcessEndedError(
                f"the shell ended when the sandbox was restored (process {pid}); open a new one"
            )
        if not isinstance(shell, SteppedShell):
            raise ended_error(pid)
        return shell

    async def open_shell(
        self,
        *,
        scope: str,
        shell: str | None,
        size: Sequence[int],
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        process_id: str | None = None,
        user: str | None = None,
    ) -> int:
        sandbox = self._sandbox
        program = shell or sandbox.launcher.require_shell()
        if not is_drivable(program):
            raise UsageError(
                f"{program!r} cannot be a persistent shell: use bash or sh, and start it from there"
            )
        dialogue, variables = Dialogue(program), {**TERMINAL_ENV, **(env or {})}
        account, flags = await sandbox.users.find(user), SpawnFlag.WITH_TERMINAL
        session = await admit(
            sandbox,
            Row(scope, process_id, "shell", program),
            lambda pid: SteppedShell(sandbox, pid, dialogue, (size[0], size[1])),
            sandbox.launcher.spawn_body(
                dialogue.argv, cwd, variables, flags, size, dialogue.first_fd, account
            ),
            cwd=cwd,
            variables=list(env or ()),
            **on_record(account),
        )
        try:
            if await session.set_up():
                return session.pid
        except asyncio.CancelledError:
            session.stop("cancelled", grace=0)
            await session.gone()
            raise
        session.stop("cancelled", grace=0)
        sandbox.check_open()  # a restore or a close is no fault of the shell's
        said = b"".join(writer.spool.read(0, 1000)[1] for writer in session.spools.values())
        why = clean(decode(said)).strip() or "it was silent"
        raise UsageError(f"the shell did not start: {why}")

    async def shell_run(
        self, *, pid: int, command: str, timeout: float | None, approved: bool = False
    ) -> ShellStep:
        script = to_bytes("the command", command)
        if len(script) > MAX_SCRIPT_BYTES:
            raise UsageError(
                f"the command is {len(script)} bytes, over the limit of {MAX_SCRIPT_BYTES}. "
                "Put the data in a file."
            )
        shell = self._shell(pid)
        limit = rules.time_limit(self._sandbox, shell.scope, timeout)
        if denial := await rules.refusal(self._sandbox, shell.scope, command, approved):
            return shell.refuse(Ending("denied", blocked=(denial,)), rules.explanation(denial))
        return await shell.run(script, *limit)

    async def shell_send(self, *, pid: int, data: bytes, timeout: float | None) -> ShellStep:
        shell = self._shell(pid)
        limit = rules.time_limit(self._sandbox, shell.scope, timeout)
        await self._sandbox.workspace.before_command()
        return await shell.send(data, *limit, inherit=timeout is None)

    async def shell_wait(self, *, pid: int, timeout: float | None) -> ShellStep:
        return await self._shell(pid).wait(timeout)

    async def shell_write(self, *, pid: int, data: bytes, approved: bool = False) -> None:
        """Type `data`. A line entered at the shell's own prompt must pass the command rules."""
        shell = self._shell(pid)
        is_idle = (await shell.observe())[0] == "idle"
        line = shell.half_typed + data
        is_idle |= shell.typing_at_prompt  # echoing the start of the line can make it look busy
        if is_idle and (b"\n" in data or b"\r" in data):
            entered = decode(line).replace("\r", "\n")
            if denial := await rules.refusal(self._sandbox, shell.scope, entered, approved):
                raise PolicyError(rules.not_allowed(denial))
        await shell.type_raw(data, is_idle)

    async def shell_press(self, *, pid: int, keys: Sequence[str], approved: bool = False) -> None:
        data = typed_by(keys, self._shell(pid).application_cursor)
        await self.shell_write(pid=pid, data=data, approved=approved)

    async def shell_signal(self, *, pid: int, number: int) -> None:
        shell = self._shell(pid)
        shell.check_alive()
        await shell.hand_to_terminal()  # a signal must not interrupt our own control line
        shell.audit("signalled", signal=number)
        shell.signal_foreground(number)

    async def shell_look(
        self,
        *,
        pid: int,
        timeout: float | None = 0,
        wanted: Sequence[str] = (),
        output_beyond: int | None = None,
    ) -> ShellStatus:
        shell, seen = self._shell(pid), None
        if timeout != 0:
            seen = await shell.settle(timeout, (*wanted, "exited"), output_beyond)
        state, guess = seen or await shell.observe()
        return {
            "state": state,
            "is_guess": guess,
            "is_settled": bool(seen),
            "cursor": shell.cursor,
            "written": shell.written,
            "cwd": shell.cwd,
            "size": shell.size,
            "half_typed": shell.half_typed if state == "idle" or shell.typing_at_prompt else None,
        }

    async def shell_consume(self, *, pid: int, offset: int) -> None:
        shell = self._shell(pid)
        shell.cursor = max(shell.cursor, offset)
