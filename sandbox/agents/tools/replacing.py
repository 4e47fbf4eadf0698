"""Replaces text in a file's content, or says why it cannot. No I/O."""

import itertools
import re
from typing import NamedTuple

from fumehood.agents.tools.nearest import nearest_lines, squeezed
from fumehood.agents.tools.source_text import numbered
from fumehood.policies.errors import UsageError

MAX_EDITED = 16 << 20  # bytes of the file, and characters of the result
MAX_REPLACEMENTS = 100_000
_PLACES_SHOWN = 10
_LINES_SHOWN = 40
_LINE_NUMBER = re.compile(r"^ *\d+\t", re.M)


class Replaced(NamedTuple):
    text: str
    times: int
    first_line: int


def replace(text: str, old: str, new: str, everywhere: bool) -> Replaced:
    """LF and CRLF match each other, and `new` gets the ending of the line that it goes into."""
    plain, old, new = (each.replace("\r\n", "\n") for each in (text, old, new))
    if old == new:
        raise UsageError("old and new are the same, so there is nothing to change")
    if (first := plain.find(old)) < 0:
        raise UsageError(_why_missed(plain, old, new))
    if not everywhere and plain.find(old, first + 1) >= 0:
        raise UsageError(_why_ambiguous(plain, old))
    times = plain.count(old)
    if times > MAX_REPLACEMENTS or len(text) + times * (len(new) - len(old)) > MAX_EDITED:
        raise UsageError(
            f"an edit makes at most {MAX_REPLACEMENTS:,} replacements and a file of "
            f"{MAX_EDITED >> 20} MiB; use a command such as sed"
        )
    pieces, at, line_end, ending = list[str](), 0, -1, "\n"
    for unchanged in plain.split(old)[:-1]:
        start = _past(text, at, unchanged)
        if start > line_end:
            line_end, ending = _line_ending(text, start)
        pieces += [text[at:start], new.replace("\n", ending)]
        at = _past(text, start, old)
    return Replaced("".join(pieces) + text[at:], times, plain.count("\n", 0, first) + 1)


def _past(text: str, at: int, plain: str) -> int:
    """Where `plain`, which stands at `at` but with only LF for its line endings, ends in `text`."""
    *whole_lines, last = plain.split("\n")
    for _ in whole_lines:
        at = text.index("\n", at) + 1
    return at + len(last)


def _line_ending(text: str, at: int) -> tuple[int, str]:
    """Where the line at `at` ends, and with what. A last line without one goes by the one above."""
    end = text.find("\n", at)
    newline = text.rfind("\n") if end < 0 else end
    is_crlf = newline > 0 and text[newline - 1] == "\r"
    return len(text) if end < 0 else end, "\r\n" if is_crlf else "\n"


def _why_ambiguous(text: str, old: str) -> str:
    starts = [text.find(old)]
    while len(starts) <= _PLACES_SHOWN and (start := text.find(old, starts[-1] + 1)) >= 0:
        starts.append(start)
    lines = [str(text.count("\n", 0, start) + 1) for start in starts[:_PLACES_SHOWN]]
    where = ", ".join(lines) + ", ..." * (len(starts) > _PLACES_SHOWN)
    return (
        f"old occurs {max(text.count(old), len(starts))} times, at lines {where}. Add the lines "
        "around the one that you mean to old and new, or set all=true."
    )


def _why_missed(text: str, old: str, new: str) -> str:
    said = ["old is not in the file."]
    if (bare := _LINE_NUMBER.sub("", old)) != old and bare and bare in text:
        return f"{said[0]} Leave out the line numbers that read_file puts before each line."
    if new.strip() and new not in old and text.count(new) == 1:
        line = text.count("\n", 0, text.index(new)) + 1
        said.append(f"The new text is at line {line}, so the edit may have been made already.")
    lines = text.split("\n")
    if not (near := nearest_lines(lines, old)):
        return " ".join([*said, "Nothing in it is close; read it again, or use search_files."])
    found = lines[near.start : near.stop]
    if squeezed(old) in squeezed("".join(found)):
        said.append("Only spaces, tabs or line breaks differ.")
    # In a long text, show the part where the two begin to differ.
    pairs = zip(found, old.strip("\n").split("\n"), strict=False)
    same = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
    skipped = max(0, min(same - _LINES_SHOWN // 2, len(found) - _LINES_SHOWN))
    excerpt = numbered(found[skipped : skipped + _LINES_SHOWN], near.start + skipped + 1)
    return " ".join([*said, f"Copy it exactly from the nearest match:\n{excerpt}"])
