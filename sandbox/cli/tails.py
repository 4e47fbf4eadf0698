"""`--tail N`: where the last lines of a stored stream begin."""

import click

from fumehood.state.spool import Spool

_BLOCK_BYTES = 1 << 16


def _count(_context: click.Context, _parameter: click.Parameter, text: str) -> int | None:
    if text in ("all", "-1"):
        return None
    if not (text.isdecimal() and len(text) < 19):
        raise click.BadParameter(f"give a number of lines, or all, not {text!r:.40}")
    return int(text)


tail_option = click.option(
    "-n",
    "--tail",
    metavar="N",
    default="all",
    callback=_count,
    help="Only the last N lines of each stream.",
)


def tail_offset(spool: Spool, lines: int | None) -> int:
    """The offset of the last `lines` lines that are stored. With None, that of them all."""
    if not lines:
        return 0 if lines is None else spool.size()
    size = spool.size()
    for first, end, _ in reversed(spool.extents()):
        end = min(end, size - 1)  # a final newline begins no line
        while end > first:
            start = max(first, end - _BLOCK_BYTES)
            found, data = spool.read(start, end - start)
            if found != start:  # it has just been dropped
                return start
            parts = data.rsplit(b"\n", lines)
            if len(parts) > lines:
                return start + len(parts[0]) + 1
            lines, end = lines - len(parts) + 1, start
    return 0
