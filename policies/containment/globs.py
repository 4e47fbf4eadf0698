"""Compares wildcard patterns with each other, not with a text.

A pattern is a sequence of parts, where STAR stands for any run of them. The parts of a name are
its characters, and those of a path are its names.
"""

import functools
import os
import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import Literal, TypeVar

from fumehood.policies.gitignore import parse_line

STAR = None
# A part that stands for one of several characters starts with a NUL, which no name holds.
_ANY = "\0?"
_LISTED = "\0="  # the characters follow
_CLASS = "\0["  # the rest of a class as fnmatch reads it follows

Name = tuple[str | None, ...]  # each part is a character, one of the three above, or STAR
Path = tuple[Name | None, ...]

_P = TypeVar("_P")
_PARTS = {
    "command": re.compile(".", re.S),
    "fnmatch": re.compile(r"\[!?+\]?+[^\]]*\]|.", re.S),
    "gitignore": re.compile(r"\\.|\[[!^]?+\]?+(?:\[:\w+:\]|\\.|[^\]])*+\]|.", re.S),
}


@functools.lru_cache(maxsize=16384)
def parse_name(pattern: str, syntax: Literal["command", "fnmatch", "gitignore"]) -> Name:
    """A command rule has `*` and `?`. fnmatch adds classes, and gitignore adds escapes too."""
    parts: list[str | None] = []
    for part in _PARTS[syntax].findall(_bytewise(pattern) if syntax == "gitignore" else pattern):
        if part in ("*", "?"):
            parts.append(STAR if part == "*" else _ANY)
        elif len(part) == 1 or part[0] == "\\":
            parts.append(part[-1])
        else:
            parts.append(_listed(part) if syntax == "gitignore" else _CLASS + part[1:])
    return tuple(parts)


def literal_path(path: str) -> Path:
    return tuple(tuple(name) for name in _bytewise(path).split("/") if name)


def _bytewise(text: str) -> str:
    """One character for each byte, since git matches bytes."""
    return os.fsencode(text).decode("latin-1")


def _listed(brackets: str) -> str:
    rule = parse_line(brackets.encode("latin-1"))
    matching = (n for n in range(256) if rule and re.fullmatch(rule.expression, bytes([n]), re.S))
    return _LISTED + "".join(map(chr, matching))


def name_covers(outer: Name, inner: Name) -> bool:
    """Whether `outer` matches every text that `inner` does."""
    return _covers(outer, inner, _character_covers)


def names_overlap(one: Name, other: Name) -> bool:
    """Whether some text may match both."""
    return _overlap(one, other, _characters_overlap)


def path_covers(outer: Path, inner: Path) -> bool:
    return _covers(outer, inner, name_covers)


def paths_overlap(one: Path, other: Path) -> bool:
    return _overlap(one, other, names_overlap)


def _character_covers(outer: str, inner: str) -> bool:
    if outer in (inner, _ANY):
        return True
    if outer.startswith(_LISTED) and inner != _ANY:
        return set(inner.removeprefix(_LISTED)) <= set(outer.removeprefix(_LISTED))
    return outer.startswith(_CLASS) and len(inner) == 1 and fnmatchcase(inner, outer[1:])


def _characters_overlap(one: str, other: str) -> bool:
    both_are_sets = len(one) > 1 and len(other) > 1
    return both_are_sets or _character_covers(one, other) or _character_covers(other, one)


def positions_after(
    pattern: Sequence[_P | None],
    starts: set[int],
    part: _P | None,
    covers: Callable[[_P, _P], bool],
) -> set[int]:
    """Where `pattern` can be once it has matched `part` from one of `starts`."""
    ends = set()
    for at in past_stars(pattern, starts) - {len(pattern)}:
        if (own := pattern[at]) is STAR:
            ends.add(at)
        elif own is not None and part is not None and covers(own, part):
            ends.add(at + 1)
    return ends


def past_stars(pattern: Sequence[object], starts: set[int]) -> set[int]:
    """`starts`, and the positions that follow from a STAR's matching nothing."""
    reached: set[int] = set()
    for at in starts:
        while at not in reached:
            reached.add(at)
            at += at < len(pattern) and pattern[at] is STAR
    return reached


def _covers(
    outer: Sequence[_P | None], inner: Sequence[_P | None], covers: Callable[[_P, _P], bool]
) -> bool:
    if STAR not in outer:
        return len(outer) == len(inner) and all(
            a is not None and b is not None and covers(a, b)
            for a, b in zip(outer, inner, strict=True)
        )
    positions = {0}
    for part in inner:
        if not (positions := positions_after(outer, positions, part, covers)):
            return False
    return len(outer) in past_stars(outer, positions)


def _overlap(
    one: Sequence[_P | None], other: Sequence[_P | None], overlap: Callable[[_P, _P], bool]
) -> bool:
    seen, pending = set(), [(0, 0)]
    while pending:
        if (pair := pending.pop()) in seen:
            continue
        seen.add(pair)
        here, there = pair
        mine, theirs = one[here : here + 1], other[there : there + 1]
        if STAR in mine or STAR in theirs:  # it ends, or it takes the other's part
            pending += [(here + 1, there)] * len(mine) + [(here, there + 1)] * len(theirs)
        elif any(overlap(a, b) for a in mine for b in theirs if a is not None and b is not None):
            pending.append((here + 1, there + 1))
    return (len(one), len(other)) in seen
