"""Joins the user's terminal to one in a sandbox."""

import contextlib
import io
import os
import signal
import stat
import termios
import tty
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fumehood.api.arguments import MAX_TERMINAL_SIZE
from fumehood.cli.foreground import PASSED_ON, Foreground, handling
from fumehood.cli.printing import INTERRUPTED, STDIN, STDOUT, say, write_all
from fumehood.policies.errors import UsageError

if TYPE_CHECKING:
    from fumehood.api.sync_context import SandboxContext
    from fumehood.api.sync_process import Process
    from fumehood.base.results import Result

# Undoes what a full-screen program leaves when it is killed: the alternate screen, a hidden
# cursor, mouse reports, bracketed paste, the application keypad and colours.
_PLAIN_SCREEN = b"\x1b[?1047l\x1b[?25h\x1b[?1000;1002;1003;1006;2004;1l\x1b>\x1b[0m"


_CTRL_C = b"\x03"


def with_terminal(interactive: bool, streams: bool) -> Foreground:
    """The foreground for `-t`. As with Docker, `-it` needs a terminal, and `-t` alone does not."""
    if interactive and not streams:
        raise UsageError("--json shows no output to answer; leave out -i, or --json")
    if interactive and not os.isatty(STDIN):
        raise UsageError("-it needs a terminal, and stdin is none. To pass input on, leave out -t.")
    if interactive or (streams and os.isatty(STDOUT) and _has_keyboard()):
        return Attached()
    if stat.S_IFMT(os.fstat(STDIN).st_mode) in (stat.S_IFIFO, stat.S_IFREG):
        say("warning: -t passes on no input from a pipe or a file, since a terminal would alter it")
    return Unattached(streams)


def _has_keyboard() -> bool:
    try:
        return os.tcgetpgrp(STDIN) == os.getpgrp()
    except OSError:
        return False


class Unattached(Foreground):
    """The command has a terminal at which nobody types, so that it prints as it would for one."""

    def run(self, box: "SandboxContext", command: str | Sequence[str], **how: Any) -> "Result":
        return super().run(box, command, terminal=terminal_size(STDOUT), stdin=io.BytesIO(), **how)


class Attached(Foreground):
    """Every key goes to the sandbox's terminal, which does the editing and the job control."""

    signals = (*Foreground.signals, signal.SIGWINCH)

    def __init__(self) -> None:
        super().__init__()
        self._modes = termios.tcgetattr(STDIN)
        self._ended_by: int | None = None

    def run(self, box: "SandboxContext", command: str | Sequence[str], **how: Any) -> "Result":
        box.start()  # before raw mode, so that Ctrl-C can interrupt the start
        left_tidy = False
        try:
            self._make_raw()
            result = super().run(box, command, terminal=terminal_size(STDIN), **how)
            left_tidy = result.reason == "exited" and not self._ended_by
            return result
        finally:
            self._restore(screen_too=not left_tidy)

    def conclude(self, result: "Result") -> int:
        return 128 + self._ended_by if self._ended_by else super().conclude(result)

    def own_ending(self, code: int) -> int:
        if code != 128 + signal.SIGINT or not self.input.last_read.endswith(_CTRL_C):
            return super().own_ending(code)
        # In raw mode the key sent no signal, and a script that runs us needs one to stop.
        with handling([signal.SIGINT], lambda _: None):
            os.killpg(0, signal.SIGINT)
        return INTERRUPTED

    def act_on(self, number: int, process: "Process") -> None:
        if number == signal.SIGWINCH:
            process.resize(*terminal_size(STDIN))
        elif number == signal.SIGTSTP:
            self._restore(screen_too=False)
            self.suspend()
            self._make_raw()
            process.resize(*terminal_size(STDIN))
        else:  # in raw mode keys send no signals, so this one is meant to end the session
            self._ended_by = number if number in PASSED_ON else signal.SIGHUP
            process.kill("SIGTERM")

    def _restore(self, screen_too: bool) -> None:
        with contextlib.suppress(OSError, termios.error):  # the terminal may have hung up
            termios.tcsetattr(STDIN, termios.TCSANOW, self._modes)
            if screen_too and os.isatty(STDOUT):
                write_all(STDOUT, _PLAIN_SCREEN)

    def _make_raw(self) -> None:
        with self._terminal:  # or an open question would put the earlier modes back
            tty.setraw(STDIN, termios.TCSANOW)  # keeps what was typed ahead


def terminal_size(descriptor: int) -> tuple[int, int]:
    columns, rows = os.get_terminal_size(descriptor) if os.isatty(descriptor) else (0, 0)
    return min(rows or 24, MAX_TERMINAL_SIZE), min(columns or 80, MAX_TERMINAL_SIZE)
