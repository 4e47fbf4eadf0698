"""Untrusted text, made safe to show."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """Keep escape codes in a file or a path from reaching a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def short_list(names: Sequence[str], limit: int = 10, quoted: bool = True) -> str:
    """The first `limit` names for a message, escaped, with ", ..." if there are more."""
    shown = map(ascii if quoted else printable, names[:limit])
    return ", ".join(shown) + ", ..." * (len(names) > limit)
