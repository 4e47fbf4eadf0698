"""One file's change in git's patch format. No I/O."""

import base64
import difflib
import hashlib
import os
import string
import zlib
from collections.abc import Iterator
from typing import NamedTuple

_CONTEXT = 3
_MAX_MATCHED = 10_000  # lines; matching can take quadratic time, so more are replaced whole
_LINE_LENGTHS = string.ascii_uppercase + string.ascii_lowercase


class PatchFile(NamedTuple):
    """A file before or after the change."""

    mode: str  # 100644, 100755 or 120000
    content: bytes


def patch(name: str, old: PatchFile | None, new: PatchFile | None) -> Iterator[str]:
    """Yield the patch. Content that is not UTF-8 is written as binary, and odd names are quoted."""
    if old == new:
        return
    if old and new and old.mode[:2] != new.mode[:2]:
        yield from patch(name, old, None)
        yield from patch(name, None, new)
        return
    a, b = _quoted(f"a/{name}"), _quoted(f"b/{name}")
    yield f"diff --git {a} {b}\n"
    mode = ""
    if old and new and old.mode == new.mode:
        mode = f" {old.mode}"
    elif old and new:
        yield f"old mode {old.mode}\nnew mode {new.mode}\n"
    elif only := old or new:
        yield f"{'deleted' if old else 'new'} file mode {only.mode}\n"
    before, after = old.content if old else b"", new.content if new else b""
    if old and new and before == after:
        return
    lines_before, lines_after = _lines(before), _lines(after)
    if lines_before is None or lines_after is None:
        yield f"index {_blob_id(old)}..{_blob_id(new)}{mode}\nGIT binary patch\n"
        yield from _literal(after)
        yield from _literal(before)
        return
    yield f"index {_blob_id(old)[:7]}..{_blob_id(new)[:7]}{mode}\n"
    if before != after:
        tab = "\t" * (" " in name)
        yield f"--- {a + tab if old else '/dev/null'}\n+++ {b + tab if new else '/dev/null'}\n"
        yield from _hunks(lines_before, lines_after)


def _quoted(name: str) -> str:
    text = "".join(
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03o}"
        for byte in os.fsencode(name)
    )
    return f'"{text}"' if text != name or name.endswith(" ") else name


def _blob_id(side: PatchFile | None) -> str:
    if not side:
        return "0" * 40
    blob = b"blob %d\0" % len(side.content) + side.content
    return hashlib.sha1(blob, usedforsecurity=False).hexdigest()


def _lines(content: bytes) -> list[str] | None:
    if b"\0" in content:
        return None
    try:
        *whole, last = content.decode().split("\n")
    except UnicodeDecodeError:
        return None
    unfinished = [f"{last}\n\\ No newline at end of file\n"] if last else []
    return [f"{line}\n" for line in whole] + unfinished


def _literal(content: bytes) -> Iterator[str]:
    yield f"literal {len(content)}\n"
    packed = zlib.compress(content)
    for at in range(0, len(packed), len(_LINE_LENGTHS)):
        piece = packed[at : at + len(_LINE_LENGTHS)]
        yield f"{_LINE_LENGTHS[len(piece) - 1]}{base64.b85encode(piece, pad=True).decode()}\n"
    yield "\n"


def _common_start(a: list[str], b: list[str]) -> int:
    pairs = enumerate(zip(a, b, strict=False))
    return next((at for at, (x, y) in pairs if x != y), min(len(a), len(b)))


def _hunks(a: list[str], b: list[str]) -> Iterator[str]:
    head = _common_start(a, b)
    tail = _common_start(a[head:][::-1], b[head:][::-1])
    skip, leading, trailing = max(head - _CONTEXT, 0), min(head, _CONTEXT), min(tail, _CONTEXT)
    a, b = a[skip : len(a) - tail + trailing], b[skip : len(b) - tail + trailing]
    for group in _groups(a, b, leading, trailing):
        first, last = group[0], group[-1]
        yield f"@@ -{_span(skip, first[1], last[2])} +{_span(skip, first[3], last[4])} @@\n"
        for tag, a_from, a_to, b_from, b_to in group:
            yield from ((" " if tag == "equal" else "-") + line for line in a[a_from:a_to])
            yield from ("+" + line for line in b[b_from:b_to] if tag != "equal")


Step = tuple[str, int, int, int, int]


def _groups(a: list[str], b: list[str], leading: int, trailing: int) -> list[list[Step]]:
    """Group the edits into hunks. Each keeps its context, or git would take it for a file's end."""
    a_end, b_end = len(a) - trailing, len(b) - trailing
    steps: list[Step] = [("replace", leading, a_end, leading, b_end)]
    if max(len(a), len(b)) <= _MAX_MATCHED:
        found = difflib.SequenceMatcher(None, a[leading:a_end], b[leading:b_end]).get_opcodes()
        steps = [
            (tag, i + leading, j + leading, k + leading, m + leading) for tag, i, j, k, m in found
        ]
    groups: list[list[Step]] = [[("equal", 0, leading, 0, leading)]]
    for at, (tag, i, j, k, m) in enumerate(steps):
        if tag == "equal" and j - i > 2 * _CONTEXT and 0 < at < len(steps) - 1:
            groups[-1].append((tag, i, i + _CONTEXT, k, k + _CONTEXT))
            groups.append([(tag, j - _CONTEXT, j, m - _CONTEXT, m)])
        else:
            groups[-1].append((tag, i, j, k, m))
    groups[-1].append(("equal", a_end, len(a), b_end, len(b)))
    return groups


def _span(skip: int, start: int, end: int) -> str:
    first = skip + start + (end > start)
    return str(first) if end - start == 1 else f"{first},{end - start}"
