"""The wildcards of COPY and of `.dockerignore`. Unlike git's, each starts at the top. No I/O."""

import fnmatch
import glob
import posixpath
import re
from collections.abc import Iterable, Sequence

MAX_PATTERNS = 10_000


def has_wildcard(text: str) -> bool:
    return bool(re.search(r"[*?\[]", text))


def name_matches(name: str, pattern: str) -> bool:
    usual = re.sub(r"\\(.)", lambda escaped: glob.escape(escaped[1]), pattern).replace("[^", "[!")
    return fnmatch.fnmatchcase(name, usual)


class Exclusions:
    """The last pattern that matches a path, or a folder above it, decides. `!` lets it back in."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._patterns: list[tuple[list[str], bool]] = []
        for line in lines:
            if (text := line.strip()) and not line.startswith("#"):
                path = posixpath.normpath("/" + text.removeprefix("!").strip().lstrip("/"))
                self._patterns.append((_parts(path[1:]), not text.startswith("!")))
        if len(self._patterns) > MAX_PATTERNS:
            raise ValueError(f"it has over {MAX_PATTERNS} patterns; use wildcards")

    def excludes(self, path: str) -> bool:
        names = path.split("/")
        matching = (is_out for parts, is_out in self._patterns[::-1] if _follow(parts, names)[0])
        return bool(path) and next(matching, False)

    def may_keep_below(self, folder: str) -> bool:
        """Whether something in an excluded folder could be let back in."""
        names = folder.split("/")
        return any(any(_follow(parts, names)) for parts, is_out in self._patterns if not is_out)


def _parts(path: str) -> list[str]:
    parts = []
    for part in path.split("/"):
        parts += ["**", part[1:]] if part.startswith("**") and part != "**" else [part]
    return [*parts[:-1], "*"] if parts[-1] == "**" else parts


def _follow(parts: Sequence[str], names: Sequence[str]) -> tuple[bool, bool]:
    """Whether the pattern matches the path or a folder above it, and if a longer path could."""
    places = {0}
    for name in names:
        for place, part in enumerate(parts):
            if part == "**" and place in places:
                places.add(place + 1)
        staying = {place for place in places if parts[place] == "**"}
        places = staying | {p + 1 for p in places - staying if name_matches(name, parts[p])}
        if len(parts) in places or not places:
            return bool(places), False
    return False, True
