"""Waits for a model's regular expressions, within bounds on their size and their time."""

import math
import re
from collections.abc import Sequence
from typing import Any

import regex

from fumehood.api.shell import AsyncShell
from fumehood.base.timeouts import Deadline
from fumehood.policies.errors import UsageError

_SEARCH_SECONDS = 1.0
_MOST_EXPANDED = 200_000  # compiling expands every counted repeat, and has no timeout
_RECURSIVE_OR_VERBOSE = re.compile(r"(?<!\\)(?:\\\\)*\(\?(?:R|[-+]?\d|&|P[>&]|[a-zA-Z\d]*x)")


def compile_pattern(pattern: str) -> Any:
    of_groups = math.prod(int(n) or 1 for n in re.findall(r"\)\{(\d+)", pattern))
    of_atoms = max((int(n) or 1 for n in re.findall(r"(?<!\))\{(\d+)", pattern)), default=1)
    if of_groups * (of_atoms + len(pattern)) * (1 + pattern.count("{")) > _MOST_EXPANDED:
        raise UsageError(f"{pattern!r} repeats too much; use + or * in place of large counts")
    if _RECURSIVE_OR_VERBOSE.search(pattern):
        raise UsageError(f"{pattern!r} is recursive or verbose; write it plainly")
    try:
        return regex.compile(pattern, regex.MULTILINE)
    except (regex.error, RecursionError, ValueError, KeyError) as error:
        raise UsageError(f"{pattern!r} is not a regular expression ({error})") from None


class _Peek:
    """Acts as one pattern for `expect`, but tries several.

    It returns an empty match, so that no output is consumed.
    """

    def __init__(self, patterns: Sequence[Any]) -> None:
        self._patterns = patterns
        self.found: list[tuple[int, Any]] = []

    def search(self, text: str) -> re.Match[str] | None:
        time = Deadline(_SEARCH_SECONDS)
        try:
            found = [p.search(text, timeout=time.left, concurrent=True) for p in self._patterns]
        except (TimeoutError, MemoryError):
            raise UsageError("the pattern takes too long to match; avoid nested repeats") from None
        self.found = [(index, match) for index, match in enumerate(found) if match]
        return re.match("", text) if self.found else None


async def await_match(
    shell: AsyncShell, patterns: Sequence[Any], deadline: Deadline
) -> tuple[int, Any, int, bytes] | str:
    """Wait for a match without consuming output.

    Return `(pattern_index, match, offset, searched_bytes)`, or the reason why nothing matched.
    """
    peek: Any = _Peek(patterns)
    if not (seen := await shell.expect([peek], deadline.left)):
        return seen.reason
    index, match = min(peek.found, key=lambda found: found[1].start())
    return index, match, *shell.client.unread(shell.client.status)
