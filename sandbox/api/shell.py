"""A persistent shell on a real terminal."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from fumehood.api import arguments
from fumehood.api.approval import OnAsk
from fumehood.api.output import captured
from fumehood.api.process import AsyncProcess
from fumehood.api.shell_client import ShellClient
from fumehood.base.descriptors import methods_report_shortage
from fumehood.base.hub.blocking import run_blocking
from fumehood.base.results import Captured, Ending, Expectation, ShellResult, ShellState
from fumehood.base.rpc.operations import ShellStep
from fumehood.base.rpc.stub import unless_closed
from fumehood.base.text import bytes_behind, clean, decode
from fumehood.base.timeouts import Deadline
from fumehood.capabilities.shell.keys import typed_by
from fumehood.policies.errors import UsageError

if TYPE_CHECKING:
    from fumehood.capabilities.shell.screen import Screen

Pattern = str | re.Pattern[str]
"""A regular expression: its text, or compiled by `re` or `regex`."""

_LATE_OUTPUT_SECONDS = 0.3  # a program that waits for keys may still print on a timer


@methods_report_shortage
class AsyncShell:
    """A bash or sh on a terminal, whose folder, variables and jobs last between commands.

    Use `run` to get one command's output and exit code, or `write`, `press`, `read` and `expect`
    to work the terminal as a person would. Get one from `AsyncSandboxContext.open_shell`.

    Attributes:
        pid: Its number in the registry.
        process_id: The name that it was given, or `process-PID`.
    """

    def __init__(self, process: AsyncProcess, on_ask: OnAsk | None = None) -> None:
        self.pid = process.pid
        self.process_id = process.process_id
        self.client = ShellClient(process, on_ask)
        self._screen: Screen | None = None

    def __repr__(self) -> str:
        return f"<shell {self.pid} {self.process_id!r}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    @property
    def state(self) -> ShellState:
        """`idle`, `running`, `waiting_for_input` or `exited`. This blocks; `probe` does not."""
        return run_blocking(self.probe())

    @property
    def cwd(self) -> str:
        """Its directory, as of the end of the last `run`."""
        return self.client.status["cwd"] or run_blocking(self.client.look())["cwd"]

    async def probe(self, timeout: float | None = 0) -> ShellState:
        """Find out what the shell is doing.

        Args:
            timeout: The most seconds to wait for it to be other than `running`.

        Returns:
            `idle`, `running`, `waiting_for_input` or `exited`.
        """
        status = await self.client.look(arguments.seconds(timeout), ("idle", "waiting_for_input"))
        state = ShellState(status["state"])
        state.is_guess = status["is_guess"]
        return state

    async def run(self, command: str, *, timeout: float | None = None) -> ShellResult:
        """Run a command, and return when it ends or wants input.

        Args:
            command: A script, as it would be typed. It may have several lines.
            timeout: The seconds after which the command is interrupted, or `math.inf`. The shell
                is kept. The default is the policy's `limits.timeout`.

        Returns:
            Its output and exit code. If the reason is `waiting_for_input`, answer with `send`.

        Raises:
            ShellBusyError: The last command is still running.
            PolicyError: `timeout` is above `limits.max_timeout`.
            ProcessEndedError: The shell has ended.
        """
        script, seconds = arguments.text("the command", command), arguments.command_timeout(timeout)
        return self._result(await self.client.run(script, seconds))

    async def send(self, text: str | bytes, *, timeout: float | None = None) -> ShellResult:
        """Answer the running command, and return when it ends or wants more.

        Args:
            text: What to type. No newline is added.
            timeout: As for `run`. The default is the timeout that the command had.

        Returns:
            The output since the last result, without the echo of `text`.

        Raises:
            UsageError: No command is running.
            PolicyError: `timeout` is above `limits.max_timeout`.
            ProcessEndedError: The shell has ended.
        """
        data, seconds = arguments.data(text), arguments.command_timeout(timeout)
        return self._result(await self.client.send(data, seconds))

    async def wait(self, timeout: float | None = None) -> ShellResult:
        """Wait for the current command to end.

        Args:
            timeout: The most seconds to wait. None waits without end.

        Returns:
            The command's last result.

        Raises:
            WaitTimeoutError: The time ran out. The command goes on.
            UsageError: Nothing has been run in this shell.
        """
        return self._result(await self.client.wait(arguments.seconds(timeout)))

    async def write(self, text: str | bytes) -> None:
        """Type at the terminal, as a person would.

        Args:
            text: What to type. No newline is added.

        Raises:
            PolicyError: It enters a line at the prompt that the command rules refuse.
            ProcessEndedError: The shell has ended.
        """
        await self.client.write(arguments.data(text))

    async def press(self, *keys: str) -> None:
        """Press keys, one after another.

        Args:
            *keys: Their names, such as `ctrl-c`, `enter`, `escape`, `tab`, `up` and `f1`.

        Raises:
            UsageError: A key has no such name.
            PolicyError: It enters a line at the prompt that the command rules refuse.
            ProcessEndedError: The shell has ended.
        """
        names = [arguments.text("a key", key) for key in keys]
        await self.client.press(names, await self.client.approves(typed_by(names)))

    async def signal(self, signal: int | str = "SIGINT") -> None:
        """Send a signal to the program in the terminal's foreground.

        Args:
            signal: A name such as `SIGTERM`, or the signal's number on Linux.

        Raises:
            UsageError: That is no signal.
            ProcessEndedError: The shell has ended.
        """
        await self.client.holder.shell_signal(pid=self.pid, number=arguments.signal_number(signal))

    async def resize(self, rows: int, columns: int) -> None:
        """Resize the terminal.

        Args:
            rows: The new height, from 1 to 1000.
            columns: The new width, from 1 to 1000.

        Raises:
            UsageError: A size is out of range.
        """
        await self.client.process.resize(rows, columns)

    async def read(self, timeout: float | None = 1) -> str:
        """Read what the terminal has shown, as soon as the shell is not `running`.

        Args:
            timeout: The most seconds to wait for that. Then the text so far is returned.

        Returns:
            The text that no call has returned yet, with prompts and echo but no escape codes.
        """
        status = await self.client.look(arguments.seconds(timeout), ("idle", "waiting_for_input"))
        start, data = self.client.unread(status)
        await self.client.consume(start + len(data))
        skipped = start - status["cursor"]
        return (f"[{skipped} bytes skipped]\n" if skipped else "") + clean(decode(data))

    async def expect(
        self, patterns: Pattern | Sequence[Pattern], timeout: float | None = 30
    ) -> Expectation:
        """Wait for a regular expression in the text that no call has returned yet.

        It gives up as soon as the shell ends or wants input. Text after the match stays unread.

        Args:
            patterns: One pattern, or several, of which the earliest match wins.
            timeout: The most seconds to wait. None waits without end.

        Returns:
            What was seen, which is true if a pattern matched.

        Raises:
            UsageError: A pattern is not a regular expression.
        """
        compiled = _compile(patterns)
        deadline, status = Deadline(arguments.seconds(timeout)), await self.client.look()
        while True:
            start, data = self.client.unread(status)
            text = clean(decode(data))
            matches = ((pattern.search(text), index) for index, pattern in enumerate(compiled))
            if found := [(match.start(), index, match) for match, index in matches if match]:
                _, index, match = min(found)
                shown = text[: match.end()]
                await self.client.consume(start + bytes_behind(data, shown))
                return Expectation("matched", shown, index, (match[0], *match.groups()))
            if status["state"] == "exited":
                return Expectation("exited", text)
            was_waiting, written = status["state"] == "waiting_for_input", status["written"]
            if deadline.passed:
                return Expectation("waiting_for_input" if was_waiting else "timeout", text)
            if was_waiting:
                patience = min(_LATE_OUTPUT_SECONDS, deadline.left or _LATE_OUTPUT_SECONDS)
                status = await self.client.look(patience, ("idle", "running"), written)
                if status["state"] == "waiting_for_input" and status["written"] == written:
                    return Expectation("waiting_for_input", text)
            else:
                status = await self.client.look(deadline.left, ("waiting_for_input",), written)

    async def screen(self) -> str:
        """Render the terminal, for programs such as editors and pagers.

        Returns:
            Its rows, as a person would see them now.
        """
        # Imported late, because only this call needs pyte.
        from fumehood.capabilities.shell.screen import Screen  # noqa: PLC0415

        status = await self.client.look()
        self._screen = self._screen or Screen(self.client.spool, status["size"])
        return self._screen.render(status["written"], status["size"])

    async def close(self) -> None:
        """End the shell and everything that it started."""
        await unless_closed(self.client.process.holder.cancel(pid=self.pid))

    def _result(self, step: ShellStep) -> ShellResult:
        start, end = step["start"], step["end"]
        # The terminal put a CR before each LF. Taking one away gives back the bytes as written.
        pieces = [
            (gap, d.replace(b"\r\n", b"\n")) for gap, d in self.client.spool.pieces(start, end)
        ]
        output = captured(sum(gap + len(data) for gap, data in pieces), pieces)
        result = ShellResult(self.pid, Ending.from_dict(step["ending"]), output, Captured())
        result.cwd, result.offset = step["cwd"], start
        result.shell_exited, result.is_guess = step["shell_exited"], step["is_guess"]
        return result


def _compile(patterns: Pattern | Sequence[Pattern]) -> list[re.Pattern[str]]:
    is_several = isinstance(patterns, Sequence) and not isinstance(patterns, str | bytes)
    if is_several and not patterns:
        raise UsageError("expect takes a regular expression, or a non-empty list of them")
    listed: Any = patterns if is_several else [patterns]
    return [_compile_one(pattern) for pattern in listed]


def _compile_one(pattern: Any) -> Any:
    if hasattr(pattern, "search"):  # the `regex` module's patterns serve as well
        arguments.text("a pattern", getattr(pattern, "pattern", ""))
        return pattern
    try:
        return re.compile(arguments.text("a pattern", pattern), re.M)
    except (re.error, OverflowError, RecursionError) as error:
        raise UsageError(
            f"{pattern!r:.200} is not a regular expression ({error}); "
            "put a backslash before characters such as ( [ ? * $ to match them as they are"
        ) from None
