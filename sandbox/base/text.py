"""Turns a sandbox's bytes into text that is safe to show: no escape codes, no split characters."""

import re
from bisect import bisect_left

# A string sequence never spans a newline here, so cleaning keeps every line.
_ESCAPE = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]?|[\]PX^_][^\x07\x1b\n]{0,4096}(?:\x07|\x1b\\)?|[ -/]*[0-~]?)"
)
_UNFINISHED = re.compile(
    rb"(?:\x1b(?:\[[0-?]{0,64}[ -/]{0,8}|[\]PX^_][^\x07\x1b\n]{0,4096}\x1b?|[ -/]{0,8})|\r{1,8})\Z"
)
_LONGEST_UNFINISHED = 4100
_CONTROL = re.compile(r"[\x00-\x07\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def decode(data: bytes) -> str:
    return data.decode(errors="replace")


def whole_characters(data: bytes) -> int:
    """The length of `data` without a last character that is still incomplete."""
    for back, byte in enumerate(reversed(data[-3:]), 1):
        if byte & 0xC0 != 0x80:
            needs = 4 if 0xF0 <= byte <= 0xF4 else 3 if byte >> 4 == 0xE else 2 * (byte >> 5 == 6)
            return len(data) - back if needs > back else len(data)
    return len(data)


def whole_sequences(data: bytes) -> int:
    """As `whole_characters`, also leaving out an unfinished escape code or line ending."""
    end = whole_characters(data)
    unfinished = _UNFINISHED.search(data, max(0, end - _LONGEST_UNFINISHED), end)
    return unfinished.start() if unfinished else end


def clean(text: str) -> str:
    """Drop escape codes and control characters. A redrawn line keeps only its last state."""
    text = _CONTROL.sub("", _ESCAPE.sub("", text)).replace("\r\n", "\n")
    if "\r" in text or "\b" in text:
        text = "\n".join(map(_last_state, text.split("\n")))
    return text


def _last_state(line: str) -> str:
    line = line.rstrip("\r").rpartition("\r")[2]
    if "\b" not in line:
        return line
    cells: list[str] = []
    column = 0
    for character in line:
        if character == "\b":
            column = max(0, column - 1)
        else:
            cells[column : column + 1] = character
            column += 1
    return "".join(cells[:column]) + "".join(cells[column:]).rstrip(" ")


def bytes_behind(data: bytes, shown: str) -> int:
    """How many bytes of `data` it takes to give `shown`, a prefix of its cleaned text."""
    start = 0
    for _ in range(shown.count("\n")):
        start = data.index(b"\n", start) + 1
    last = shown.rpartition("\n")[2]
    line = data[start:].partition(b"\n")[0]

    def is_enough(length: int) -> bool:
        part = line[:length]
        return clean(decode(part[: whole_characters(part)])).startswith(last)

    return start + bisect_left(range(len(line)), True, key=is_enough)
