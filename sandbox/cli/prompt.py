"""Asks the person at the terminal to choose, in a way that a sandbox cannot answer.

A command's output can make a terminal type, and can make a person press a key at the wrong moment.
So each choice is made with a random code, which did not exist when that output was written. The
caller must show none of a sandbox's output, and leave the keyboard alone, until `choose` returns.
"""

import contextlib
import os
import random
import re
import select
import signal
import termios
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, TypeVar

from fumehood.base.timeouts import Deadline
from fumehood.cli.printing import STDERR, STDIN, write_all
from fumehood.policies.escaping import printable

Key = TypeVar("Key", bound=str)

TRIES = 3

_ALPHABET = "bcdfghjkmnpqrstvwxz23456789"  # spells no word, and has no look-alikes
_CODE_LENGTH = 3
_LONGEST_ANSWER = 20
_CHECK_SECONDS = 0.1
_QUIET_SECONDS = 0.15  # input is discarded until there has been none for this long
_LONGEST_DISCARD_SECONDS = 2.0
_CTRL_C, _CTRL_D, _BACKSPACES = b"\x03", b"\x04", (b"\x7f", b"\b")
_INPUT_FLAGS, _LOCAL_FLAGS, _CHARACTERS = 0, 3, 6  # in what tcgetattr returns
# A mouse or focus report, a cursor key, or the terminal's reply to a query.
_REPORT = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|O.|[\]P_^][^\x07\x1b]*(?:\x07|\x1b\\))", re.S)
# Undoes whatever could hide one part of the question and leave the rest.
_LEGIBLE = (
    "\x18\x1b\\"  # ends an unfinished escape code
    "\x1b7\x1b[?69l\x1b[r\x1b8"  # no margins, with the cursor kept
    "\x1b[0m\x1b(B\x0f"  # plain text, in ASCII
    "\x1b[4l\x1b[?7h\x1b[?25h\x1b[?2026l"  # overwrite, wrap, show the cursor, and draw at once
    "\r\n\x1b[J"  # a new line, with nothing below it
)


def has_terminal() -> bool:
    """Whether this program was started from a terminal, on which `choose` can ask."""
    if not (os.isatty(STDIN) or os.isatty(STDERR)):
        return False
    try:
        os.close(os.open("/dev/tty", os.O_RDWR))
    except OSError:
        return False
    return True


def choose(
    question: str,
    choices: Mapping[Key, str],
    *,
    context: Sequence[str] = (),
    is_wanted: Callable[[], bool] = lambda: True,
) -> Key | Literal["no"] | None:
    """Ask on the controlling terminal. All the texts are escaped, so they may be untrusted.

    Args:
        question: Such as "Connect to example.com:443?".
        choices: By key, the words that follow "type CODE", such as "to allow it once".
        context: Lines to show above the question.
        is_wanted: Called while it waits. Once this is false, the question is withdrawn.

    Returns:
        The chosen key, or "no". None if there was no answer: the question was withdrawn, there is
        no terminal, or this is a background job. Ctrl-C is "no", and then has its usual effect.
    """
    codes = dict(zip(_new_codes(len(choices)), choices, strict=True))
    offers = ", ".join(f"{code} {choices[key]}" for code, key in codes.items())
    lines = [*context, question, f"Type {offers}, or just Enter for no: "]
    with contextlib.suppress(OSError, termios.error), _keyboard() as terminal:
        if terminal:
            terminal.discard_input()
            terminal.show(_LEGIBLE + "\r\n".join(f"fumehood: {printable(x)}" for x in lines))
            return _read_choice(terminal, codes, is_wanted)
    return None


def _new_codes(count: int) -> list[str]:
    codes: dict[str, None] = {}
    while len(codes) < count:
        codes["".join(random.SystemRandom().choices(_ALPHABET, k=_CODE_LENGTH))] = None
    return list(codes)


def _read_choice(
    terminal: "_Terminal", codes: Mapping[str, Key], is_wanted: Callable[[], bool]
) -> Key | Literal["no"] | None:
    for attempt in range(TRIES):
        if attempt:
            terminal.show("fumehood: Type one of the codes above, or just Enter for no: ")
        typed = terminal.read_line(is_wanted)
        if typed is None:
            terminal.show("\r\nfumehood: The question is closed.\r\n")
            return None
        terminal.show("\r\n")
        if typed in codes:
            return codes[typed]
        if typed in ("", "n", "no"):
            break
    return "no"


class _Terminal:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.was_interrupted = False

    def show(self, text: str) -> None:
        write_all(self._descriptor, text.encode())

    def discard_input(self) -> None:
        """Drop what was typed ahead, and the replies to queries in a command's output."""
        deadline = Deadline(_LONGEST_DISCARD_SECONDS)
        while not deadline.passed and self._read(_QUIET_SECONDS):
            pass

    def read_line(self, is_wanted: Callable[[], bool]) -> str | None:
        line = b""
        while is_wanted():
            for key in (bytes([byte]) for byte in _REPORT.sub(b"", self._read(_CHECK_SECONDS))):
                if key in (b"\r", b"\n"):
                    return line.decode().strip().lower()
                if key in (_CTRL_C, _CTRL_D):
                    self.was_interrupted = key == _CTRL_C
                    return ""
                if key in _BACKSPACES and line:
                    line = line[:-1]
                    self.show("\b \b")
                elif b" " <= key <= b"~" and len(line) < _LONGEST_ANSWER:
                    line += key
                    self.show(key.decode())
        return None

    def _read(self, timeout: float) -> bytes:
        if not select.select([self._descriptor], [], [], timeout)[0]:
            return b""
        try:
            if data := os.read(self._descriptor, 4096):
                return data
        except BlockingIOError:  # another program on this terminal took it
            return b""
        raise OSError("the terminal has hung up")


@contextlib.contextmanager
def _keyboard() -> Iterator[_Terminal | None]:
    """The controlling terminal, giving each key as it is pressed. None for a background job."""
    with contextlib.ExitStack() as stack:
        descriptor = os.open("/dev/tty", os.O_RDWR | os.O_NONBLOCK)
        stack.callback(os.close, descriptor)
        if os.tcgetpgrp(descriptor) != os.getpgrp():
            yield None
            return
        before, modes = termios.tcgetattr(descriptor), termios.tcgetattr(descriptor)
        modes[_INPUT_FLAGS] &= ~termios.IXON  # a reply that holds Ctrl-S would stop the output
        modes[_LOCAL_FLAGS] &= ~(termios.ICANON | termios.ECHO | termios.ISIG | termios.IEXTEN)
        modes[_CHARACTERS][termios.VMIN], modes[_CHARACTERS][termios.VTIME] = 1, 0
        stack.callback(termios.tcsetattr, descriptor, termios.TCSANOW, before)
        termios.tcsetattr(descriptor, termios.TCSANOW, modes)
        yield (terminal := _Terminal(descriptor))
    if terminal.was_interrupted and before[_LOCAL_FLAGS] & termios.ISIG:
        os.kill(os.getpid(), signal.SIGINT)
