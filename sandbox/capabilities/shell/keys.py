"""What a terminal sends for each named key."""

from collections.abc import Sequence

from fumehood.policies.errors import UsageError

_CURSOR = {"up": "A", "down": "B", "right": "C", "left": "D", "home": "H", "end": "F"}
_FUNCTION = ["OP", "OQ", "OR", "OS", *(f"[{n}~" for n in (15, 17, 18, 19, 20, 21, 23, 24))]
_KEYS = {
    "enter": "\r",
    "tab": "\t",
    "space": " ",
    "escape": "\x1b",
    "backspace": "\x7f",
    "insert": "\x1b[2~",
    "delete": "\x1b[3~",
    "page-up": "\x1b[5~",
    "page-down": "\x1b[6~",
    **{f"f{number}": f"\x1b{code}" for number, code in enumerate(_FUNCTION, 1)},
    **{f"ctrl-{key}": chr(ord(key) & 0x1F) for key in "abcdefghijklmnopqrstuvwxyz[\\]"},
}
_ALIASES = {"esc": "escape", "return": "enter", "pageup": "page-up", "pagedown": "page-down"}


def typed_by(keys: Sequence[str], application_cursor: bool = False) -> bytes:
    return b"".join(key_bytes(key, application_cursor) for key in keys)


def key_bytes(name: str, application_cursor: bool) -> bytes:
    """Return a key's bytes. In `application_cursor` mode, cursor keys send other codes."""
    key = name.lower().replace("_", "-").replace("+", "-")
    key = _ALIASES.get(key, key)
    if key in _CURSOR:
        return f"\x1b{'O' if application_cursor else '['}{_CURSOR[key]}".encode()
    if key not in _KEYS:
        plain = [known for known in (*_CURSOR, *_KEYS) if not known.startswith(("ctrl-", "f"))]
        raise UsageError(
            f"{name!r} is not a key. Use one of {', '.join(plain)}, f1 to f12, or ctrl-a to "
            "ctrl-z; write ordinary characters as text."
        )
    return _KEYS[key].encode()
