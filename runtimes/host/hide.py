"""Find the paths that `filesystem.hide` matches."""

import math
import os
from collections.abc import Iterator, Sequence

from fumehood.policies.gitignore import HidePatterns
from fumehood.policies.paths import within
from fumehood.runtimes.host.scan import Scan
from fumehood.runtimes.hostfs.files import existing


def hidden_paths(patterns: Sequence[str], trees: Sequence[str], home: str) -> list[str]:
    """The real paths that match.

    A pattern applies in each of `trees`, or in the home if it starts with `~/`.
    """
    if not patterns:
        return []
    scan = Scan("match filesystem.hide", 'Start each pattern with "/", or show smaller folders.')
    found: list[str] = []
    for tree in trees:
        found += _matches(tree, patterns_in(tree, patterns), scan)
    found += _matches(home, patterns_in_home(patterns), scan)
    # Skip a link that leads to a whole tree or out of all trees: hiding its target would hide that
    # tree or the system's files.
    return [
        real
        for path in found
        for real in existing(path)
        if not os.path.islink(path) or _strictly_inside(real, (*trees, *existing(home)), trees)
    ]


def patterns_in(tree: str, patterns: Sequence[str]) -> list[str]:
    """The patterns that apply in a tree. One may also be an absolute path inside it."""
    return [_anchored_at(tree, each) or each for each in patterns if not _anchored_at("~", each)]


def patterns_in_home(patterns: Sequence[str]) -> list[str]:
    return [rest for pattern in patterns if (rest := _anchored_at("~", pattern))]


def _strictly_inside(path: str, folders: Sequence[str], trees: Sequence[str]) -> bool:
    return any(path.startswith(f"{folder}/") for folder in folders) and not any(
        within(tree, path) for tree in trees
    )


def _anchored_at(folder: str, pattern: str) -> str | None:
    """Strip a leading `folder` from a pattern, which anchors it there. None if it has none."""
    sign = "!" if pattern.startswith("!") else ""
    rest = pattern.removeprefix(sign)
    return sign + rest.removeprefix(folder) if rest.startswith(f"{folder}/") else None


def _matches(tree: str, patterns: Sequence[str], scan: Scan) -> Iterator[str]:
    if not patterns:
        return
    spec = HidePatterns(patterns)
    if os.path.isfile(tree) and spec.matches(os.path.basename(tree), is_folder=False):
        yield tree
    depth = max(map(_depth, patterns))
    pending = [(tree, 1)]
    while pending:
        folder, level = pending.pop()
        for entry in scan.entries(folder):
            relative = entry.path[len(tree) :].lstrip("/")
            is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
            if spec.matches(relative, is_folder):
                yield entry.path
            elif is_folder and level < depth and not entry.is_symlink():
                pending.append((entry.path, level + 1))


def _depth(pattern: str) -> float:
    """How many levels down a pattern can match."""
    if "**" in pattern or "/" not in pattern.rstrip("/ "):
        return math.inf
    return pattern.strip("!/ ").count("/") + 1
