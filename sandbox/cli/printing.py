"""What fumehood itself prints: messages, JSON and tables."""

import contextlib
import json
import os
import select
import signal
import time
from collections.abc import Iterable, Sequence

from fumehood.policies.escaping import escape_controls, one_line

STDIN, STDOUT, STDERR = 0, 1, 2
FAILED = 125  # fumehood's own failure, as opposed to a command's
INTERRUPTED = -signal.SIGINT  # in place of an exit code: the program is to die of that signal


def write_all(descriptor: int, data: bytes) -> None:
    """Write all of `data`, unbuffered, even if another program made the descriptor non-blocking."""
    left = memoryview(data)
    while left:
        try:
            left = left[os.write(descriptor, left) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


def say(message: str) -> None:
    """Print one of fumehood's own messages on stderr, with control characters escaped."""
    end = "\r\n" if os.isatty(STDERR) else "\n"  # the terminal may be in raw mode
    with contextlib.suppress(OSError):
        write_all(
            STDERR, f"fumehood: {escape_controls(message)}{end}".encode(errors="backslashreplace")
        )


def print_text(text: str) -> None:
    """Print a line on stdout. If the reader has gone, exit as SIGPIPE would."""
    print_bytes(f"{text}\n".encode(errors="backslashreplace"))


def print_bytes(data: bytes) -> None:
    try:
        write_all(STDOUT, data)
    except BrokenPipeError:
        raise SystemExit(128 + signal.SIGPIPE) from None


def print_json(value: object) -> None:
    print_text(json.dumps(value, indent=2 if os.isatty(STDOUT) else None))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table with one line for each row, never cut or wrapped, so that grep works on it."""
    print_text("\n".join(table_lines(headings, rows)))


def table_lines(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    lines = [list(headings), *([one_line(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]


def mebibytes(size: int) -> str:
    return f"{size / 2**20:.1f} MiB"


def age(moment: float) -> str:
    seconds = max(0, time.time() - moment)
    for size, unit in ((86400, "d"), (3600, "h"), (60, "m")):
        if seconds >= size:
            return f"{seconds // size:.0f}{unit} ago"
    return f"{seconds:.0f}s ago"
