"""A persistent shell on a real terminal."""

import contextlib
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from fumehood.api import arguments
from fumehood.api.approval import OnAsk, seek_consent
from fumehood.api.output import captured
from fumehood.api.process import AsyncProcess, Deadline
from fumehood.base.hub.blocking import run_blocking
from fumehood.base.results import Captured, Ending, Expectation, ShellResult, ShellState
from fumehood.base.text import bytes_behind, clean, decode, whole_sequences
from fumehood.policies.errors import ProcessEndedError, SandboxClosedError, UsageError

if TYPE_CHECKING:
    from fumehood.capabilities.shell.screen import Screen

Pattern = str | re.Pattern[str]

MAX_UNREAD_BYTES = 4 << 20  # that `read` returns and `expect` searches: the latest
_AFTERTHOUGHT_SECONDS = 0.3  # a program that waits for keys may still print on a timer


class AsyncShell:
    """Get one from `open_shell`. Its directory, variables and functions last until it ends."""

    def __init__(self, process: AsyncProcess, on_ask: OnAsk | None = None) -> None:
        self._on_ask = on_ask
        self.pid = process.pid
        self.process_id = process.process_id
        self._process = process
        self._spool = process._store.spool(process.pid, "stdout")
        self._screen: Screen | None = None
        self._last_look: dict[str, Any] = {"cursor": 0, "cwd": "", "size": (24, 120)}

    def __repr__(self) -> str:
        return f"<shell {self.pid} {self.process_id!r}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    @property
    def state(self) -> ShellState:
        """`idle`, `running`, `waiting_for_input` or `exited`. Blocks briefly; see `probe`."""
        return run_blocking(self.probe())

    @property
    def cwd(self) -> str:
        """Its directory, as of the end of the last `run`."""
        return str(self._last_look["cwd"] or run_blocking(self._look())["cwd"])

    async def probe(self, timeout: float | None = 0) -> ShellState:
        """Its state, after waiting up to `timeout` for it to be other than `running`."""
        look = await self._look(arguments.seconds(timeout), ("idle", "waiting_for_input"))
        state = ShellState(look["state"])
        state.is_guess = look["is_guess"]
        return state

    async def run(self, command: str, *, timeout: float | None = None) -> ShellResult:
        """Run a command, and return when it ends or wants input. A timeout keeps the shell."""
        script, seconds = arguments.text("the command", command), arguments.seconds(timeout)
        return self._result(await self._call("shell_run", command=script, timeout=seconds))

    async def send(self, text: str | bytes, *, timeout: float | None = None) -> ShellResult:
        """Answer the running command, and return when it ends or wants more. Adds no newline."""
        data, seconds = arguments.data(text), arguments.seconds(timeout)
        return self._result(await self._call("shell_send", data=data, timeout=seconds))

    async def wait(self, timeout: float | None = None) -> ShellResult:
        """The last result of the current command. Running out of time interrupts nothing."""
        try:
            return self._result(await self._call("shell_wait", timeout=arguments.seconds(timeout)))
        except ProcessEndedError:
            await self._process.wait(timeout)
        look, ending = await self._look(), self._process.info.ending
        assert ending
        whole = {"start": look["cursor"], "end": look["written"], "shell_exited": True}
        return self._result({**look, **whole, "ending": ending.to_dict()})

    async def write(self, text: str | bytes) -> None:
        """Type at the terminal, as a person would. Adds no newline."""
        await self._call("shell_write", data=arguments.data(text))

    async def press(self, *keys: str) -> None:
        """Press named keys: "ctrl-c", "ctrl-d", "enter", "escape", "tab", "up", "f1", ..."""
        await self._call("shell_press", keys=[arguments.text("a key", key) for key in keys])

    async def signal(self, signal: int | str = "SIGINT") -> None:
        """Signal whatever is in the terminal's foreground."""
        await self._call("shell_signal", number=arguments.signal_number(signal))

    async def resize(self, rows: int, columns: int) -> None:
        await self._process.resize(rows, columns)

    async def read(self, timeout: float | None = 1) -> str:
        """The text that has not been returned yet, once the shell is not `running`.

        If it still is after `timeout`, the text so far.
        """
        look = await self._look(arguments.seconds(timeout), ("idle", "waiting_for_input"))
        start, data = self._unread(look)
        await self._consume(start + len(data))
        skipped = start - look["cursor"]
        return (f"[{skipped} bytes skipped]\n" if skipped else "") + clean(decode(data))

    async def expect(
        self, patterns: Pattern | Sequence[Pattern], timeout: float | None = 30
    ) -> Expectation:
        """Wait for a regular expression in the unread text; of several, the earliest match wins.

        Gives up as soon as the shell ends or wants input. Text after the match stays unread.
        """
        from pexpect.expect import searcher_re

        searcher: Any = searcher_re(_compile(patterns))
        deadline, look = Deadline(timeout), await self._look()
        while True:
            start, data = self._unread(look)
            text = clean(decode(data))
            if (index := searcher.search(text, len(text))) >= 0:
                shown = text[: searcher.end]
                await self._consume(start + bytes_behind(data, shown))
                groups = (searcher.match[0], *searcher.match.groups())
                return Expectation("matched", shown, index, groups)
            if look["state"] == "exited":
                return Expectation("exited", text)
            was_waiting, written = look["state"] == "waiting_for_input", look["written"]
            if deadline.passed:
                return Expectation("waiting_for_input" if was_waiting else "timeout", text)
            if was_waiting:
                patience = min(_AFTERTHOUGHT_SECONDS, deadline.left or _AFTERTHOUGHT_SECONDS)
                look = await self._look(patience, ("idle", "running"), written)
                if look["state"] == "waiting_for_input" and look["written"] == written:
                    return Expectation("waiting_for_input", text)
            else:
                look = await self._look(deadline.left, ("waiting_for_input",), written)

    async def screen(self) -> str:
        """The terminal's rows, as a person would see them now."""
        from fumehood.capabilities.shell.screen import Screen

        look = await self._look()
        self._screen = self._screen or Screen(self._spool, look["size"])
        return self._screen.render(look["written"], look["size"])

    async def close(self) -> None:
        """End the shell and everything that it started."""
        await self._process._cancel()

    async def _call(self, operation: str, **given: Any) -> Any:
        if not self._process._service:
            raise ProcessEndedError(f"the shell ended (process {self.pid}); open a new one")
        if self._on_ask and operation in ("shell_run", "shell_write"):
            text = given["command"] if operation == "shell_run" else decode(given["data"])
            if operation == "shell_run" or (await self._look())["state"] == "idle":
                given |= await seek_consent(self._process._service, text, self._on_ask)
        return await self._process._service.call(operation, pid=self.pid, **given)

    async def _look(
        self, timeout: float | None = 0, wanted: Sequence[str] = (), beyond: int | None = None
    ) -> dict[str, Any]:
        try:
            self._last_look = await self._call(
                "shell_look", timeout=timeout, wanted=list(wanted), output_beyond=beyond
            )
        except (ProcessEndedError, SandboxClosedError):  # its last words are still on disk
            self._last_look.update(state="exited", is_guess=False, written=self._spool.size())
        return dict(self._last_look)

    def _unread(self, look: dict[str, Any]) -> tuple[int, bytes]:
        end = look["written"]
        pieces = self._spool.pieces(max(look["cursor"], end - MAX_UNREAD_BYTES), end)
        data = pieces[-1][1] if pieces else b""
        whole = len(data) if look["state"] == "exited" else whole_sequences(data)
        return end - len(data), data[:whole]

    async def _consume(self, offset: int) -> None:
        self._last_look["cursor"] = offset
        with contextlib.suppress(ProcessEndedError, SandboxClosedError):
            await self._call("shell_consume", offset=offset)

    def _result(self, outcome: dict[str, Any]) -> ShellResult:
        start, end = outcome["start"], outcome["end"]
        # The terminal put a CR before each LF. Taking one away gives back the bytes as written.
        pieces = [(gap, d.replace(b"\r\n", b"\n")) for gap, d in self._spool.pieces(start, end)]
        output = captured(sum(gap + len(data) for gap, data in pieces), pieces)
        result = ShellResult(self.pid, Ending.from_dict(outcome["ending"]), output, Captured())
        result.cwd, result.offset = outcome["cwd"], start
        result.shell_exited, result.is_guess = outcome["shell_exited"], outcome["is_guess"]
        self._last_look.update(cursor=end, cwd=result.cwd)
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
