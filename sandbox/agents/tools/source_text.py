"""How the tools decode a file, and show its lines to a model."""

import codecs
from collections.abc import Iterable

from fumehood.policies.escaping import escape_controls

LONGEST_LINE = 2000

_UTF_16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
BYTE_ORDER_MARK = "\ufeff"


def encoding_of(start: bytes) -> str:
    """UTF-8, unless a byte order mark says otherwise. Decoding keeps the mark."""
    return _UTF_16.get(start[:2], "utf-8")


def shown(text: str, keep: str = "\t") -> str:
    """Control characters are escaped rather than dropped, so that a model knows they are there."""
    text = "".join("\ufffd" if "\ud800" <= c <= "\udfff" else c for c in text)
    return escape_controls(text, keep=keep)


def numbered(lines: Iterable[str], first: int) -> str:
    """Each line after its number and a tab, as `cat -n` gives them."""
    return "\n".join(f"{number}\t{_cut(line)}" for number, line in enumerate(lines, first))


def _cut(line: str) -> str:
    rest = " [... the line goes on]" if len(line) > LONGEST_LINE else ""
    return shown(line[:LONGEST_LINE].removesuffix("\r").removeprefix(BYTE_ORDER_MARK)) + rest
