"""Untrusted text, made safe to show."""


def printable(text: str) -> str:
    """Keep escape codes in a file or a path from reaching a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
