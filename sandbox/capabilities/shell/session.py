"""A persistent shell in the holder: whether we or the user control it, and what it is doing."""

import asyncio
import re
import signal
import time

from fumehood.base.guest.channel import JobDeadline
from fumehood.base.hub.loop import hub, in_background
from fumehood.base.rpc.operations import ShellStateName
from fumehood.capabilities.commands.command import Command, CommandContext
from fumehood.capabilities.shell import state_detection
from fumehood.capabilities.shell.dialogue import BEGUN, MARK, Dialogue, Report
from fumehood.policies.errors import ProcessEndedError
from fumehood.runtimes.guest.wire import Request, Stream, Target, Terminal, TerminalFact

ANSWER_SECONDS = 30.0
GUEST_DELAY_SECONDS = 0.25  # the guest ends a step this much later, if the holder has not
_SCRIPT_FRAME = 1 << 20
_BUFFER_BYTES = 1 << 16
_LINE_END = re.compile(rb"[\n\r\x03\x04\x15]")
_KEY_SIGNALS = {0x03: signal.SIGINT, 0x1C: signal.SIGQUIT}


class ShellSession(Command):
    def __init__(
        self, sandbox: CommandContext, pid: int, dialogue: Dialogue, size: tuple[int, int]
    ) -> None:
        super().__init__(sandbox, pid, has_terminal=True)
        self.size = size
        self.cursor = 0  # output before it has been handed to a caller
        self.cwd = ""
        self.driven = True
        self.awaited = 0  # the serial number of the report that we are waiting for, or 0
        self.status = 0
        self.deadline: float | None = None  # of the running command, on the monotonic clock
        self.finished_at = 0  # the output's length when the last report came
        self.terminal: Terminal | None = None  # as last probed
        self.application_cursor = False
        self.last_input_at = self.last_output_at = 0.0
        self.turn = asyncio.Lock()  # locked while the shell switches between driven and typed at
        self._dialogue = dialogue
        self._serial = 0
        self._prompt: Terminal | None = None
        self._withheld_output: bytes | None = None
        self._line_is_open = False
        self._typed_ahead = False
        self.half_typed = b""
        self.typing_at_prompt = False

    @property
    def written(self) -> int:
        return self.spools[1].size

    def check_alive(self) -> None:
        if self.channel.exited:
            raise ended_error(self.pid)

    async def set_up(self) -> bool:
        self._withheld_output = b""
        self._send_line(self._dialogue.setup())
        self._ask_for_report()
        answered = await self._report_arrives(ANSWER_SECONDS)
        if not answered:  # keep what the shell printed, which explains the failure
            self.spools[1].append(self._withheld_output)
        self._withheld_output = None
        return answered

    def begin_command(self, script: bytes) -> None:
        self.channel.request(Request.BEGIN_STEP, detail=1)
        for start in range(0, len(script), _SCRIPT_FRAME):
            self.channel.request(
                Request.INPUT, script[start : start + _SCRIPT_FRAME], Stream.SCRIPT
            )
        self.awaited = self._serial = self._serial + 1
        self._line_is_open = self._typed_ahead = self.typing_at_prompt = False
        self._send_line(self._dialogue.run())

    def send_deadline(self, control_line: bytes = b"") -> None:
        """Give `deadline` to the guest, which forgets it when the shell next reports a status."""
        left = self.deadline and self.deadline + GUEST_DELAY_SECONDS - time.monotonic()
        self.channel.set_deadline(JobDeadline(left, signal.SIGINT), control_line)

    async def type(self, data: bytes, *, ahead: bool = False, at_prompt: bool = False) -> None:
        """Type at the terminal. With `ahead`, input that the command leaves goes to the prompt."""
        self.check_alive()
        echoes = bool(self.terminal and TerminalFact.ECHOES in self.terminal.facts)
        self.typing.typed(data, is_visible=at_prompt or echoes)
        self._typed_ahead |= ahead and bool(self.awaited) and data.endswith((b"\n", b"\r"))
        line = self.half_typed + data
        self.half_typed = _LINE_END.split(line)[-1][-_BUFFER_BYTES:]
        self.typing_at_prompt = at_prompt and self.half_typed == line
        self.last_input_at = time.monotonic()
        self._line_is_open = False
        pressed = [key for key in _KEY_SIGNALS if key in data]
        if pressed and (terminal := await self.channel.probe()):
            # The keys would send no signals, so send them ourselves.
            if TerminalFact.NO_JOB_CONTROL in terminal.facts:
                data = data.translate(None, bytes(pressed))
                for key in pressed:
                    self.channel.signal(_KEY_SIGNALS[key], Target.FOREGROUND)
            self._expect_lost_line()
        await self.channel.write(data)

    def signal_foreground(self, number: int, target: Target = Target.FOREGROUND) -> None:
        self.last_input_at = time.monotonic()
        self.channel.signal(number, target)
        self._expect_lost_line()

    def resize(self, rows: int, columns: int) -> None:
        self.size = (rows, columns)
        super().resize(rows, columns)

    async def observe(self) -> tuple[ShellStateName, bool]:
        """Return the shell's state, and whether that is a guess."""
        is_switching = self._withheld_output is not None
        if not self.channel.exited and (self.awaited or not self.driven) and not is_switching:
            was_awaiting = self.awaited
            self.terminal = await self.channel.probe()
            if self.terminal and (self.awaited or not self.driven) and not self.channel.exited:
                if was_awaiting and not self.awaited:  # the command ended during the probe
                    return await self.observe()
                return self._state_from(self.terminal), state_detection.is_guess(self.terminal)
        return ("exited" if self.channel.exited else "idle"), False

    def _state_from(self, terminal: Terminal) -> ShellStateName:
        if not self.driven and state_detection.shell_is_reading(terminal):
            self._prompt = self._prompt or terminal
            if state_detection.is_at_prompt(terminal, self._prompt):
                return "idle"
        quiet_for = time.monotonic() - max(self.last_output_at, self.last_input_at)
        wanted = state_detection.wants_input(terminal, quiet_for, self._line_is_open)
        return "waiting_for_input" if wanted else "running"

    async def hand_to_terminal(self) -> None:
        """Let an idle shell show its prompt and read the keyboard."""
        async with self.turn:
            if self.driven and not self.awaited:
                await self._learn_prompt()

    async def _learn_prompt(self) -> None:
        written = self.written
        self._stop_driving()
        await self.channel.changed.until(lambda: self.written > written or self.channel.exited, 1)
        for attempt in range(100):
            if self._prompt or (await self.observe())[0] != "running":
                return
            await asyncio.sleep(0.001 * attempt)

    def _stop_driving(self) -> None:
        self.driven = False
        self.channel.request(Request.BEGIN_STEP)
        self._send_line(self._dialogue.hand_to_terminal())

    async def take_from_terminal(self) -> bool:
        """Switch a shell at its prompt back to being driven. The caller must hold `turn`."""
        self._withheld_output = b""
        try:
            self._ask_for_report()
            await self.channel.write(self._dialogue.take_from_terminal(bool(self.half_typed)))
            self.half_typed = b""
            if not await self._report_arrives(2):  # the line went into an unfinished construct
                self.channel.signal(signal.SIGINT, Target.FIRST_PROCESS)
                await asyncio.sleep(0.1)
                await self.channel.write(self._dialogue.take_from_terminal(False))
                await self._report_arrives(5)
            self.driven, self.awaited = not self.awaited, 0
            return self.driven
        finally:
            # Our own line's echo is dropped; what background jobs printed meanwhile is not.
            withheld, self._withheld_output = self._withheld_output, None
            after_echo = withheld.rpartition(MARK)[2].partition(b"\n")[2]
            self.spools[1].append(b"\r\n" + after_echo)

    def on_output(self, stream: int, data: bytes) -> None:
        if stream == Stream.CONTROL:
            for report in self._dialogue.read(data):
                self._on_report(report)
        elif self._withheld_output is not None:
            self._withheld_output = (self._withheld_output + data)[-_BUFFER_BYTES:]
        else:
            self.spools[1].append(data)
            self.last_output_at = time.monotonic()
            self._line_is_open = not data.endswith(b"\n")
            turned_on, turned_off = data.rfind(b"\x1b[?1h"), data.rfind(b"\x1b[?1l")
            if turned_on != turned_off:
                self.application_cursor = turned_on > turned_off
        self.channel.consumed(len(data))

    def _on_report(self, report: Report) -> None:
        if report.serial == BEGUN and self.awaited and self.driven:
            # Send this only now: plain sh reads ahead, and drops what it read if interrupted.
            self.send_deadline(self._dialogue.report(self.awaited))
        elif report.serial == self.awaited != BEGUN:
            self.awaited, self.status, self.cwd = 0, report.status, report.cwd
            if self.driven:  # input left for the ended command must not start the next line
                self.half_typed = b""
            self.finished_at = self.written
            if self._typed_ahead:
                self._typed_ahead = False
                self._hand_over_unread_input()

    def _hand_over_unread_input(self) -> None:
        async def hand_over() -> None:
            async with self.turn:
                terminal = await self.channel.probe()
                unread = terminal and TerminalFact.INPUT_UNREAD in terminal.facts
                if unread and self.driven and not self.awaited:
                    self._stop_driving()

        in_background(hand_over())

    def _expect_lost_line(self) -> None:
        """Ask again for the pending report: an interrupt can make the shell drop our request."""
        serial = self.awaited

        def ask_again() -> None:
            if serial == self.awaited:
                self._send_line(self._dialogue.report(serial))

        if serial and self.driven:
            hub().loop.call_later(0.25, ask_again)

    def _ask_for_report(self) -> None:
        self.awaited = self._serial = self._serial + 1
        self._send_line(self._dialogue.report(self.awaited))

    async def _report_arrives(self, timeout: float) -> bool:
        await self.channel.changed.until(lambda: not self.awaited or self.channel.exited, timeout)
        return not self.awaited

    def _send_line(self, line: bytes) -> None:
        self.channel.request(Request.INPUT, line, Stream.CONTROL)


def ended_error(pid: int) -> ProcessEndedError:
    return ProcessEndedError(f"the shell ended (process {pid}); open a new one")
