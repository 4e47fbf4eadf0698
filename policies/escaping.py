"""Makes untrusted text safe to show, by escaping control and invisible characters.

A terminal's output is rendered instead, by `clean` in sandbox/base/text.py.
"""

import re
from collections.abc import Sequence

# Control characters, text direction overrides, and bytes that are not UTF-8.
_CONTROLS = "[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\udc80-\udcff]"


def printable(text: str) -> str:
    """For a name or a path: escape every character that does not show as itself."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def one_line(value: object) -> str:
    """For a message or a table's cell: `printable`, with each run of white space as one space."""
    return printable(" ".join(str(value).split()))


def escape_controls(text: str, keep: str = "\t\n") -> str:
    """For a file's content: escape only control characters, and keep lines and non-ASCII text."""
    return re.sub(_CONTROLS, lambda c: c[0] if c[0] in keep else ascii(c[0])[1:-1], text)


def short_list(names: Sequence[str], limit: int = 10, quoted: bool = True) -> str:
    """The first `limit` names for a message, escaped, with ", ..." if there are more."""
    shown = map(ascii if quoted else printable, names[:limit])
    return ", ".join(shown) + ", ..." * (len(names) > limit)
