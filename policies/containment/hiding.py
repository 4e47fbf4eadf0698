"""Compares what two lists of `filesystem.hide` patterns hide.

A pattern applies in each tree that its policy shows, so the same pattern can hide different files
under two policies. Each is therefore made absolute before it is compared.
"""

import copy
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from fumehood.policies.containment import globs
from fumehood.policies.containment.excess import Host
from fumehood.policies.containment.globs import STAR, Path
from fumehood.policies.gitignore import for_hiding
from fumehood.policies.paths import between, within


class _Pattern(NamedTuple):
    path: Path
    is_for_folders: bool
    hides: bool = True  # False for a "!" pattern

    def covers(self, other: "_Pattern") -> bool:
        is_wide_enough = other.is_for_folders or not self.is_for_folders
        return is_wide_enough and globs.path_covers(self.path, other.path)


class _List:
    """The patterns of one tree. The last one that matches decides."""

    def __init__(self, tree: str, patterns: Iterable[tuple[str, str]]) -> None:
        """Each of `patterns` is as it was written, and as it reads from the top of `tree`."""
        pairs, self.top = list(patterns), globs.literal_path(tree)
        self.written = [written for written, _ in pairs]
        self.patterns = [_parse(self.top, text) for text in for_hiding([text for _, text in pairs])]
        self._index = {pattern: at for at, pattern in enumerate(self.patterns)}
        self._exceptions = [(at, each) for at, each in enumerate(self.patterns) if not each.hides]

    def extends(self, other: "_List") -> bool:
        """Whether this is `other` with only more to hide."""
        count = len(other.patterns)
        return self.patterns[:count] == other.patterns and all(
            p.hides for p in self.patterns[count:]
        )

    def exceptions_after(self, index: int) -> list[_Pattern]:
        return [each for at, each in self._exceptions if at > index]

    def hides(self, wanted: _Pattern, excused: Sequence[_Pattern]) -> bool:
        """Whether all that `wanted` matches is hidden, but for what `excused` matches."""
        same = [self._index[wanted]] if wanted in self._index else []
        if self._matches(same, wanted, excused):
            return True
        every = range(len(self.patterns))
        above = (_Pattern(wanted.path[:end], True) for end in range(1, len(wanted.path)))
        return self._matches(every, wanted, excused) or any(
            self._matches(every, folder, ()) for folder in above
        )

    def _matches(self, among: Iterable[int], wanted: _Pattern, excused: Sequence[_Pattern]) -> bool:
        def is_harmless(exception: _Pattern) -> bool:
            return any(each.covers(exception) for each in excused) or not globs.paths_overlap(
                exception.path, wanted.path
            )

        return any(
            self.patterns[at].hides
            and self.patterns[at].covers(wanted)
            and all(map(is_harmless, self.exceptions_after(at)))
            for at in among
        )


class Hiding:
    """All that one policy's patterns hide, in the trees that it shows and in the home."""

    def __init__(self, patterns: Sequence[str], trees: Collection[str], host: Host) -> None:
        def in_tree(tree: str) -> Iterator[tuple[str, str]]:
            """A whole path into another tree applies here too, but seldom finds its folders."""
            absent = [top for top in trees if top in prefixes and not host.locate(tree + top)]
            for each in others:
                if (own := _from(tree, each)) or not any(_from(top, each) for top in absent):
                    yield each, own or each

        in_home = [(each, rest) for each in patterns if (rest := _from("~", each))]
        others = [each for each in patterns if not _from("~", each)]
        prefixes = {folder for each in others for folder in between("", each.removeprefix("!"))}
        self.lists = {(tree, False): _List(tree, in_tree(tree)) for tree in trees if others}
        self.lists[host.home, True] = _List(host.home, in_home)

    def hides(self, path: str) -> bool:
        return self.hides_all(_Pattern(globs.literal_path(path), False), ())

    def beyond(self, inner: "Hiding") -> "Hiding":
        """Only the lists that `inner` does not have too, as it does when it extends this policy."""
        rest = copy.copy(self)
        rest.lists = {
            key: own
            for key, own in self.lists.items()
            if not (key in inner.lists and inner.lists[key].extends(own))
        }
        return rest

    def uncovered_in(self, tree: str, inner: "Hiding") -> Iterator[tuple[str, bool]]:
        """Each pattern of ours that hides something of `tree` which `inner` may leave in sight.

        With it comes whether it hides the whole tree.
        """
        top = globs.literal_path(tree)
        near = (own for (at, _), own in self.lists.items() if within(at, tree) or within(tree, at))
        for own in near:
            for at, pattern in enumerate(own.patterns):
                excused = own.exceptions_after(at)
                for part in _parts_in(top, pattern, excused) if pattern.hides else ():
                    if not inner.hides_all(part, excused):
                        yield own.written[at], part.path == top
                        break

    def hides_all(self, wanted: _Pattern, excused: Sequence[_Pattern]) -> bool:
        # The innermost tree first: it is the likeliest to have the very same pattern.
        around = [each for each in self.lists.values() if wanted.path[: len(each.top)] == each.top]
        around.sort(key=lambda each: -len(each.top))
        return any(each.hides(wanted, excused) for each in around)


def _parts_in(top: Path, pattern: _Pattern, excused: Sequence[_Pattern]) -> Iterator[_Pattern]:
    """Patterns that together match what `pattern` hides in the tree at `top`."""
    positions, end = {0}, len(pattern.path)
    for depth, name in enumerate(top, 1):
        positions = globs.positions_after(pattern.path, positions, name, globs.name_covers)
        matched = _Pattern(top[:depth], depth < len(top) or pattern.is_for_folders)
        if end in positions and not any(each.covers(matched) for each in excused):
            yield _Pattern(top, depth == len(top) and pattern.is_for_folders)
            return
    for at in sorted(positions - {end}):
        yield pattern._replace(path=(*top, *pattern.path[at:]))


def _from(folder: str, pattern: str) -> str | None:
    """The pattern from the top of `folder`, if it starts with that folder's path."""
    sign = "!" * pattern.startswith("!")
    rest = pattern.removeprefix(sign)
    return sign + rest.removeprefix(folder) if rest.startswith(f"{folder}/") else None


def _parse(top: Path, text: str) -> _Pattern:
    hides, text = not text.startswith("!"), text.removeprefix("!").replace("\\/", "/")
    is_for_folders, text = text.endswith("/"), text.removesuffix("/")
    names = [re.sub(r"\A\*{3,}\Z", "**", name) for name in text.removeprefix("/").split("/")]
    if "/" not in text:
        names.insert(0, "**")
    if names[-1] == "**":  # all that lies in a folder, but not the folder itself
        names.append("*")
    path = (STAR if name == "**" else globs.parse_name(name, "gitignore") for name in names)
    return _Pattern((*top, *path), is_for_folders, hides)
