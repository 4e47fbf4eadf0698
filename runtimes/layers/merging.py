"""Lays manifests over each other, by the rules of overlayfs."""

import heapq
import itertools
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple

from fumehood.runtimes.layers.entries import LayerEntry
from fumehood.runtimes.layers.manifest import Manifest, key_of, parent_of

EMPTY_TOP = LayerEntry("", "directory", 0o755)


class Found(NamedTuple):
    """The topmost entry for a path."""

    level: int  # which layer of the stack has it
    position: int  # in that layer's manifest


class MergedView:
    """The tree that these layers make together, the lowest first."""

    def __init__(self, manifests: Sequence[Manifest]) -> None:
        self.manifests = manifests
        # For each folder that was looked at, the levels that show in it, from the top.
        self._levels = {b"": self._showing(b"", range(len(manifests))[::-1])}

    def find(self, key: bytes) -> Found | None:
        for level in self._levels_in(parent_of(key)):
            if (position := self.manifests[level].find(key)) is not None:
                is_gone = self.manifests[level].shape(position)[0] == "whiteout"
                return None if is_gone else Found(level, position)
        return None

    def entry(self, found: Found) -> LayerEntry:
        """The entry as a reader sees it: a hard link is a file, and no folder is opaque."""
        entry = self.manifests[found.level].read(found.position)[0]
        if entry.kind == "hardlink":
            return entry._replace(kind="file", link="")
        return entry._replace(is_opaque=False) if entry.is_opaque else entry

    def lookup(self, path: str) -> LayerEntry | None:
        if self.manifests and (found := self.find(key_of(path))):
            return self.entry(found)
        return None if path else EMPTY_TOP

    def covers(self, key: bytes) -> bool:
        """Whether a layer has anything but a plain folder at `key`, or on the way to it."""
        names = key.split(b"\0") if key else []
        return any(
            manifest.shape(position) != ("directory", False)
            for depth in range(len(names) + 1)
            for manifest in self.manifests
            if (position := manifest.find(b"\0".join(names[:depth]))) is not None
        )

    def walk(self, top: bytes = b"") -> Iterator[tuple[bytes, Found]]:
        """Each path that shows at or below `top`, sorted by key."""
        for key, found, _ in self.merge(top):
            if self.manifests[found.level].shape(found.position)[0] != "whiteout":
                yield key, found

    def merge(self, top: bytes = b"") -> Iterator[tuple[bytes, Found, bool]]:
        """As `walk`, but with what would hide a further layer below the stack: the whiteouts
        that still matter, and for each path whether it is an opaque folder."""
        streams = [self._keys(level, top) for level in self._levels_in(parent_of(top))]
        # The folders above the current path: the start of their keys, the lowest level that shows
        # in them, and whether they hide what is below the stack.
        above = [(b"", 0, False)]
        for key, group in itertools.groupby(heapq.merge(*streams), itemgetter(0)):
            while not key.startswith(above[-1][0]):
                above.pop()
            _, floor, is_covered = above[-1]
            stacked = [Found(-level, position) for _, level, position in group if -level >= floor]
            if not stacked:
                continue
            kind, hides = self.manifests[stacked[0].level].shape(stacked[0].position)[0], False
            for level, position in stacked:
                lower_kind, is_opaque = self.manifests[level].shape(position)
                if hides := is_opaque or lower_kind != "directory":
                    floor = level if kind == "directory" else len(self.manifests)
                    break
            above.append((key and key + b"\0", floor, is_covered or hides))
            if not (is_covered and kind == "whiteout"):
                yield key, stacked[0], hides and kind == "directory" and not is_covered

    def _keys(self, level: int, top: bytes) -> Iterator[tuple[bytes, int, int]]:
        manifest = self.manifests[level]
        return ((manifest.key(position), -level, position) for position in manifest.subtree(top))

    def _levels_in(self, folder: bytes) -> list[int]:
        unknown = []
        while folder not in self._levels:
            unknown.append(folder)
            folder = parent_of(folder)
        levels = self._levels[folder]
        for folder in reversed(unknown):
            levels = self._levels[folder] = self._showing(folder, levels)
        return levels

    def _showing(self, folder: bytes, candidates: Sequence[int]) -> list[int]:
        levels = []
        for level in candidates:
            if (position := self.manifests[level].find(folder) if folder else 0) is not None:
                kind, is_opaque = self.manifests[level].shape(position)
                if kind == "directory":
                    levels.append(level)
                if is_opaque or kind != "directory":
                    break
        return levels
