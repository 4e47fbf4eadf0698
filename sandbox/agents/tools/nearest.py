"""Finds the lines of a file that are most like a text that is not in it."""

import heapq
import itertools
from collections.abc import Sequence
from difflib import SequenceMatcher

_CHARACTERS_SEARCHED = 2_000_000
_LINES_SEARCHED = 100_000
_CHARACTERS_COMPARED = 400  # on repetitive text, comparing takes cubic time
_CANDIDATES = 8
_LEAST_SHARE = 0.5


def squeezed(text: str) -> str:
    return "".join(text.split())


def nearest_lines(lines: Sequence[str], sought: str) -> range | None:
    """Shared trigrams pick a few places, and difflib picks the best of those."""
    height, wanted = sought.strip("\n").count("\n") + 1, squeezed(sought)
    trigrams = _trigrams(wanted[:_CHARACTERS_SEARCHED])
    sizes = itertools.accumulate(len(line) + 1 for line in lines[:_LINES_SEARCHED])
    count = sum(1 for _ in itertools.takewhile(lambda size: size < _CHARACTERS_SEARCHED, sizes))
    bare = [squeezed(line) for line in lines[:count]]
    sums = [0.0, *itertools.accumulate(_score(_trigrams(line), trigrams) for line in bare)]
    height, wanted = min(height, count), wanted[:_CHARACTERS_COMPARED]
    starts = heapq.nlargest(
        _CANDIDATES, range(count - height + 1), key=lambda at: sums[at + height] - sums[at]
    )

    def shared(start: int) -> int:
        here = "".join(bare[start : start + height])[:_CHARACTERS_COMPARED]
        blocks = SequenceMatcher(None, wanted, here, autojunk=False).get_matching_blocks()
        return sum(block.size for block in blocks if block.size > 1)

    most, best = max(((shared(start), start) for start in starts), key=lambda pair: pair[0])
    return range(best, best + height) if most and most >= _LEAST_SHARE * len(wanted) else None


def _trigrams(text: str) -> set[str]:
    return {text[at : at + 3] for at in range(len(text) - 2)}


def _score(own: set[str], wanted: set[str]) -> float:
    """A line counts for what it shares, and for less if it has much else."""
    return len(own & wanted) ** 2 / len(own) if own else 0.0
