"""One of SWE-ReX's bash sessions, on a sandbox's shell."""

import shlex

from swerex.exceptions import (
    BashIncorrectSyntaxError,
    CommandTimeoutError,
    NonZeroExitCodeError,
    SessionNotInitializedError,
)
from swerex.runtime.abstract import BashAction, BashInterruptAction, BashObservation

from fumehood.api.context import AsyncSandboxContext
from fumehood.api.shell import AsyncShell
from fumehood.base.hub.bridge import sleep
from fumehood.base.timeouts import UNLIMITED, Deadline
from fumehood.integrations.explanations import with_explanation
from fumehood.policies.errors import ProcessEndedError, ShellBusyError, WaitTimeoutError

_POLL_SECONDS = 0.05


class Session:
    def __init__(self, box: AsyncSandboxContext, shell: AsyncShell, most_seconds: float) -> None:
        self._box, self.shell, self._most_seconds = box, shell, most_seconds

    async def source(self, paths: list[str]) -> str:
        script = "; ".join(f"source {_quoted(path)}" for path in paths)
        return (await self.shell.run(script)).stdout if paths else ""

    async def run(self, action: BashAction | BashInterruptAction) -> BashObservation:
        try:
            if isinstance(action, BashInterruptAction):
                return await self._interrupt(action)
            if action.is_interactive_command or action.is_interactive_quit or action.expect:
                return await self._type(action)
            return await self._run_to_end(action)
        except ProcessEndedError:
            raise SessionNotInitializedError("the shell has ended; open a new session") from None

    async def _run_to_end(self, action: BashAction) -> BashObservation:
        checked = await self._box.run_command(["bash", "-n"], stdin=action.command)
        if checked.reason == "exited" and not checked.ok:
            raise BashIncorrectSyntaxError(
                f"{action.command!r} is not valid bash: {checked.stderr}",
                extra_info={"bash_stdout": checked.stdout, "bash_stderr": checked.stderr},
            )
        deadline = Deadline(action.timeout)
        try:
            seconds = min(action.timeout or UNLIMITED, self._most_seconds)
            result = await self.shell.run(action.command, timeout=seconds)
            output = result.stdout
            if result.reason == "waiting_for_input":  # it goes on, until it is interrupted
                result = await self.shell.wait(deadline.left)
                output += result.stdout
        except WaitTimeoutError:
            raise _timed_out(action) from None
        except ShellBusyError:
            raise CommandTimeoutError("the last command still runs; interrupt it first") from None
        if result.timed_out:
            raise _timed_out(action)
        output = with_explanation(output, result)
        if action.check == "raise" and not result.ok:
            raise failure(action.command, action.error_msg, result.exit_code, output)
        code = None if action.check == "ignore" else result.exit_code
        return BashObservation(output=output, exit_code=code)

    async def _type(self, action: BashAction) -> BashObservation:
        """Type a line, and wait for an expected text or the shell's prompt."""
        deadline = Deadline(action.timeout)
        await self.shell.read(0)
        await self.shell.write(action.command.removesuffix("\n") + "\n")
        while True:
            if action.expect and (seen := await self.shell.expect(action.expect, _POLL_SECONDS)):
                output, found = seen.output.removesuffix(seen.captures[0] or ""), seen.index or 0
                return _typed(action, output, action.expect[found])
            if await self.shell.probe(_POLL_SECONDS) in ("idle", "exited"):
                return _typed(action, (await self.shell.read(0)).rpartition("\n")[0], "")
            if deadline.passed:
                raise _timed_out(action)
            await sleep(_POLL_SECONDS)

    async def _interrupt(self, action: BashInterruptAction) -> BashObservation:
        for name in (*["SIGINT"] * action.n_retry, "SIGKILL"):
            if await self.shell.probe() == "idle":
                break
            await self.shell.signal(name)
            await self._until_idle(Deadline(action.timeout))
        return BashObservation(output=(await self.shell.read(0)).strip(), exit_code=0)

    async def _until_idle(self, deadline: Deadline) -> None:
        while await self.shell.probe(_POLL_SECONDS) != "idle" and not deadline.passed:
            await sleep(_POLL_SECONDS)


def failure(command: object, prefix: str, code: int | None, output: str) -> NonZeroExitCodeError:
    text = f"Command {command!r} failed with exit code {code}. Its output:\n{output!r}"
    return NonZeroExitCodeError(f"{prefix}: {text}" if prefix else text)


def _quoted(path: str) -> str:
    return "~/" + shlex.quote(path[2:]) if path.startswith("~/") else shlex.quote(path)


def _typed(action: BashAction, output: str, expected: str) -> BashObservation:
    output = output.lstrip().removeprefix(action.command.strip()).strip()  # its echo
    return BashObservation(output=output, exit_code=0, expect_string=expected)


def _timed_out(action: BashAction) -> CommandTimeoutError:
    return CommandTimeoutError(f"timeout after {action.timeout} seconds in {action.command!r}")
