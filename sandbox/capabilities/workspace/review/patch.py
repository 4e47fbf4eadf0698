"""One file's change in git's patch format. No I/O."""

import base64
import hashlib
import os
import string
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from fumehood.capabilities.workspace.review.lines import hunks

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
    if not (_is_text(before) and _is_text(after)):
        yield f"index {_blob_id(old)}..{_blob_id(new)}{mode}\nGIT binary patch\n"
        yield from _literal(after)
        yield from _literal(before)
        return
    yield f"index {_blob_id(old)[:7]}..{_blob_id(new)[:7]}{mode}\n"
    if before != after:
        tab = "\t" * (" " in name)
        yield f"--- {a + tab if old else '/dev/null'}\n+++ {b + tab if new else '/dev/null'}\n"
        yield hunks(before, after).decode()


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


def _is_text(content: bytes) -> bool:
    try:
        return "\0" not in content.decode()
    except UnicodeDecodeError:
        return False


def _literal(content: bytes) -> Iterator[str]:
    yield f"literal {len(content)}\n"
    packed = zlib.compress(content)
    for at in range(0, len(packed), len(_LINE_LENGTHS)):
        piece = packed[at : at + len(_LINE_LENGTHS)]
        yield f"{_LINE_LENGTHS[len(piece) - 1]}{base64.b85encode(piece, pad=True).decode()}\n"
    yield "\n"
