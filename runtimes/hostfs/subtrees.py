"""Questions about many paths at once, in time that grows only with the length of the paths.

Building every parent of every path instead would be cubic in the depth of a tree.
"""

from bisect import bisect_right
from collections.abc import Iterable


class Subtrees:
    """Some paths and everything below them: `"a/b" in Subtrees(["a"])`."""

    def __init__(self, tops: Iterable[str]) -> None:
        self._prefixes: list[str] = []  # sorted, and none starts with another
        for prefix in sorted(f"{top}/" for top in tops):
            if not self._prefixes or not prefix.startswith(self._prefixes[-1]):
                self._prefixes.append(prefix)

    def __contains__(self, path: str) -> bool:
        return self.contains_parent_of(f"{path}/")

    def contains_parent_of(self, path: str) -> bool:
        """Whether `path` lies strictly below one of the tops."""
        at = bisect_right(self._prefixes, path)
        return at > 0 and path.startswith(self._prefixes[at - 1])


def add_parents(folders: set[str], path: str) -> None:
    """Add the folders above `path` to a set that only this function has filled."""
    while (path := path.rpartition("/")[0]) and path not in folders:
        folders.add(path)


def all_parents(paths: Iterable[str]) -> set[str]:
    """The folders above any of the paths."""
    folders: set[str] = set()
    for path in paths:
        add_parents(folders, path)
    return folders
