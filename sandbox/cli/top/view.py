"""Lays a sample out as lines of text. Whatever a sandbox chose is cut short, and escaped."""

import shlex
from collections.abc import Iterator

from fumehood.cli.printing import age, mebibytes, table_lines
from fumehood.cli.top.sampling import Row

_LONGEST_TEXT = 200
_HEADINGS = ("SANDBOX", "PID", "STATUS", "CPU", "MEMORY", "PROCESSES", "STARTED", "COMMAND")


def tables(sample: Row, height: int | None = None) -> list[list[str]]:
    """The sandboxes, the busiest first, and any refusals. Each table starts with its headings.

    With a `height`, they fit in that many lines, with one between them.
    """
    boxes = sorted(sample["sandboxes"], key=lambda box: -round(box["cpu_percent"] or 0, -1))
    usage = table_lines(_HEADINGS, (row for box in boxes for row in _rows(box)))
    if not boxes:
        usage.append("No sandbox is running.")
    refused = [
        (
            age(each["time"]),
            each["sandbox"] or each["sandbox_id"],
            each["kind"],
            _cut(each["target"]),
        )
        for each in sample["refusals"]
    ]
    if height is not None:
        refused = refused[: max(height - len(usage), height // 3, 2) - 2]
        room = max(height - (len(refused) + 2 if refused else 0), 2)
        if len(usage) > room:
            usage[room - 1 :] = [f"… and {len(usage) - room + 1} more lines"]
    refusals = table_lines(("REFUSED", "SANDBOX", "KIND", "TARGET"), refused)
    return [usage, refusals] if refused else [usage]


def _rows(box: Row) -> Iterator[tuple[object, ...]]:
    name = box["name"] or box["id"]
    yield name, "-", box["status"], *_usage(box), age(box["created_at"]), "-"
    for each in box["commands"]:
        command = each["command"]
        text = command if isinstance(command, str) else shlex.join(command)
        yield name, each["pid"], "-", *_usage(each), age(each["started_at"]), _cut(text)


def _usage(row: Row) -> tuple[object, ...]:
    return (
        "-" if row["cpu_percent"] is None else f"{row['cpu_percent']:.0f}%",
        "-" if row["memory_bytes"] is None else mebibytes(row["memory_bytes"]),
        "-" if row["processes"] is None else row["processes"],
    )


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "…"
