"""Waits for a model's regular expressions, within bounds on their size and their time."""

import math
import re
from collections.abc import Sequence
from typing import Any

from fumehood.api.process import Deadline
from fumehood.api.shell import AsyncShell
from fumehood.policies.errors import UsageError
from fumehood.text import clean, decode

_SEARCH_SECONDS = 1.0
_MOST_EXPANDED = 200_000  # compiling writes out every counted repeat, and has no timeout
_RECURSIVE_OR_VERBOSE = re.compile(r"(?<!\\)(?:\\\\)*\(\?(?:R|[-+]?\d|&|P[>&]|[a-zA-Z\d]*x)")
_AFTERTHOUGHT_SECONDS = 0.3


def compile_pattern(pattern: str) -> Any:
    import regex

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


def _earliest(patterns: Sequence[Any], text: str) -> tuple[int, Any] | None:
    deadline = Deadline(_SEARCH_SECONDS)
    try:
        found = [p.search(text, timeout=deadline.left, concurrent=True) for p in patterns]
    except (TimeoutError, MemoryError):
        raise UsageError("the pattern takes too long to match; avoid nested repeats") from None
    return min(((i, m) for i, m in enumerate(found) if m), key=lambda f: f[1].start(), default=None)


async def await_match(
    shell: AsyncShell, patterns: Sequence[Any], deadline: Deadline
) -> tuple[int, Any, int, bytes] | str:
    """Which pattern, its match, and the offset and bytes searched; or why not. Consumes nothing."""
    look = await shell._look()
    while True:
        start, data = shell._unread(look)
        if found := _earliest(patterns, clean(decode(data))):
            return *found, start, data
        state, written = look["state"], look["written"]
        if state == "exited" or deadline.passed:
            return str(state) if state in ("exited", "waiting_for_input") else "timeout"
        if state == "waiting_for_input":
            look = await shell._look(_AFTERTHOUGHT_SECONDS, ("idle", "running"), written)
            if (look["state"], look["written"]) == (state, written):
                return "waiting_for_input"
        else:
            look = await shell._look(deadline.left, ("waiting_for_input",), written)
