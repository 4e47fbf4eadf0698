"""Redraws the samples on the terminal's alternate screen, until a key or a signal ends that."""

import contextlib
import os
import select
import signal
import termios
import time
import tty
from collections.abc import Iterator

from rich.console import Console, Group
from rich.text import Text

from fumehood.base.timeouts import Deadline
from fumehood.cli.foreground import PASSED_ON, handling, leave
from fumehood.cli.printing import STDIN
from fumehood.cli.top.sampling import Row, Sampler
from fumehood.cli.top.view import tables

_CHECK_SECONDS = 0.1  # for a change of size
_QUIT_KEYS = frozenset(b"qQ\x04")


class _SuspendError(Exception):
    """Ctrl-Z was pressed."""


def watch(sampler: Sampler, first_wait: float, interval: float) -> None:
    with handling(PASSED_ON, leave):
        while True:
            try:
                return _draw_until_quit(sampler, first_wait, interval)
            except _SuspendError:  # the terminal is as we found it, and is set up anew on `fg`
                os.kill(os.getpid(), signal.SIGTSTP)


def _draw_until_quit(sampler: Sampler, wait: float, interval: float) -> None:
    console, stops = Console(), list[int]()
    with handling([signal.SIGTSTP], stops.append), _keys() as keys, console.screen() as screen:
        while True:
            sample, deadline, size = sampler.sample(), Deadline(wait), None
            while not deadline.passed:
                if stops:
                    raise _SuspendError
                if size != (size := console.size):
                    screen.update(_frame(sample, size.height))
                if select.select(keys, [], [], _CHECK_SECONDS)[0]:
                    typed = os.read(STDIN, 1024)
                    if not typed or _QUIT_KEYS.intersection(typed):
                        return
            wait = interval


def _frame(sample: Row, height: int) -> Group:
    count = len(sample["sandboxes"])
    title = f"{time.strftime('%H:%M:%S')}  {count} sandbox{'es' * (count != 1)}  (q quits)"
    lines = [(title, "bold")]
    for headings, *rows in tables(sample, height - 2):
        lines += [("", ""), (headings, "reverse"), *((row, "") for row in rows)]
    # A Text is never read as markup.
    return Group(*(Text(text, style, no_wrap=True, overflow="ellipsis") for text, style in lines))


@contextlib.contextmanager
def _keys() -> Iterator[list[int]]:
    """Have the keyboard give each key unechoed. Yields its descriptor, if there is one."""
    if not os.isatty(STDIN):
        yield []
        return
    modes = termios.tcgetattr(STDIN)
    try:
        tty.setcbreak(STDIN)
        yield [STDIN]
    finally:
        with contextlib.suppress(termios.error):  # the terminal may have hung up
            termios.tcsetattr(STDIN, termios.TCSAFLUSH, modes)
