"""Finds the lines of one file that match a pattern. No I/O."""

from collections.abc import Iterator
from typing import Any

from fumehood.agents.tools.source_text import BYTE_ORDER_MARK, encoding_of, shown
from fumehood.base.timeouts import Deadline

LINE_SECONDS = 1.0
_LONGEST_LINE = 300


class SlowPatternError(Exception):
    """The pattern takes too long on one line."""


def matching_lines(pattern: Any, data: bytes, deadline: Deadline) -> Iterator[tuple[int, str]]:
    """Yield each line's number and text. A binary file has none."""
    text = data.decode(encoding_of(data), "replace").removeprefix(BYTE_ORDER_MARK)
    if not text or "\0" in text:
        return
    for number, line in enumerate(text.replace("\r\n", "\n").removesuffix("\n").split("\n"), 1):
        if deadline.passed:
            raise TimeoutError
        try:
            match = pattern.search(line, timeout=LINE_SECONDS)
        except (TimeoutError, MemoryError):
            raise SlowPatternError(f"the pattern is too slow on line {number}") from None
        if match:
            yield number, _around(line, match.start())


def _around(line: str, at: int) -> str:
    start = max(0, min(at - _LONGEST_LINE // 3, len(line) - _LONGEST_LINE))
    end = start + _LONGEST_LINE
    return "..." * (start > 0) + shown(line[start:end]) + "..." * (end < len(line))
