"""Compares and merges texts line by line. No I/O.

The comparison is xdiff's, as in git. It gives up the shortest answer where finding that would take
quadratic time.
"""

import io
import re
from typing import NamedTuple

_HUNK_HEADER = re.compile(rb"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", re.MULTILINE)


class _Edit(NamedTuple):
    """Replaces the lines from `start` up to `end`."""

    start: int
    end: int
    lines: list[bytes]


def hunks(old: bytes, new: bytes, context: int = 3) -> bytes:
    """The hunks of a unified diff, without the file's header."""
    # Imported late, because it is slow to load and most reviews merge nothing.
    import pygit2  # noqa: PLC0415

    as_text = pygit2.enums.DiffOption.FORCE_TEXT
    data = pygit2.Patch.create_from(old, new, flag=as_text, context_lines=context).data
    first = _HUNK_HEADER.search(data)
    # Git repeats a nearby line after each header, cut at a length that may split a character.
    return re.sub(rb"(?m)^(@@ [^@]+ @@).*", rb"\1", data[first.start() :]) if first else b""


def merge(base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    """Combine two sets of edits to `base`. Returns None if they conflict.

    If `ours` already holds their edits, it is returned as it is.
    """
    if base in (ours, theirs) or ours == theirs:
        return theirs if ours == base else ours
    if any(b"\0" in text for text in (base, ours, theirs)):
        return None
    without_theirs = _combine(theirs, ours, base)
    if without_theirs is not None and _combine(base, without_theirs, theirs) == ours:
        return ours
    return _combine(base, ours, theirs)


def _combine(base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    lines, merged, last = _split(base), list[bytes](), None
    for edit in sorted(_edits(base, ours) + _edits(base, theirs)):
        if edit == last:
            continue
        if last and _collide(last, edit):
            return None
        merged += lines[last.end if last else 0 : edit.start] + edit.lines
        last = edit
    return b"".join(merged + lines[last.end if last else 0 :])


def _collide(first: _Edit, second: _Edit) -> bool:
    """Whether they change one line, or one inserts beside the other, so that order is unclear."""
    if first.end != second.start:
        return first.end > second.start
    return first.start == first.end or second.start == second.end


def _edits(old: bytes, new: bytes) -> list[_Edit]:
    lines, edits = _split(new), []
    for header in _HUNK_HEADER.finditer(hunks(old, new, context=0)):
        old_line, removed, new_line, added = map(int, header.groups(b"1"))
        start = old_line - bool(removed)  # an empty range names the line before it
        edits.append(_Edit(start, start + removed, lines[new_line - 1 : new_line - 1 + added]))
    return edits


def _split(text: bytes) -> list[bytes]:
    return io.BytesIO(text).readlines()  # splitlines would also split at a carriage return
