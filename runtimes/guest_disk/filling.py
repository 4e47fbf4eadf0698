"""Turns stored layers into the stream with which the guest fills a volume."""

from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO

from fumehood.policies.disk import Stack
from fumehood.runtimes.guest_disk.items import (
    END_OF_FILL,
    KEEP_OWNER,
    Flag,
    encode_content,
    encode_entry,
    encode_paths,
)
from fumehood.runtimes.layers.entries import LayerEntry
from fumehood.runtimes.layers.reader import StackReader
from fumehood.runtimes.layers.store import LayerStore

Translate = Callable[[LayerEntry], LayerEntry | None]  # to the sandbox's owners; None leaves it out


class Mounts:
    """The mount points in a volume, relative to its top. "" is the top itself."""

    def __init__(self, points: Iterable[str]) -> None:
        self.points = {"", *points}
        # The runtime made these, and commands need not own them.
        self.made = {above for point in self.points for above in _upwards(point)}

    def holding(self, path: str) -> str:
        return next(above for above in _upwards(path) if above in self.points)


def _upwards(path: str) -> Iterator[str]:
    yield path
    while path:
        yield (path := path.rpartition("/")[0])


class Filling:
    """One stream. The layers are laid over each other in turn, as overlayfs would show them."""

    def __init__(self, store: LayerStore, mounts: Mounts) -> None:
        self._store, self._mounts = store, mounts
        self._folders: dict[str, LayerEntry] = {}

    def begin(self) -> Iterator[bytes]:
        yield encode_paths(self._mounts.points)

    def layers(self, stack: Stack, translate: Translate) -> Iterator[bytes]:
        for layer in stack:
            # Deletions go first, so that what fitted in the source's scratch fits here too.
            for entry in self._store.entries(layer):
                if entry.kind == "whiteout" and translate(entry):
                    yield encode_entry(entry)
            for entry, content in self._store.read(layer):
                if entry.kind == "hardlink" and not self._can_link(entry, translate):
                    yield from self._copy_of_link(layer, entry, translate)
                elif entry.kind != "whiteout" and (translated := translate(entry)):
                    yield from self.entry(translated, content)

    def entry(self, entry: LayerEntry, content: BinaryIO | None = None) -> Iterator[bytes]:
        yield encode_entry(entry)
        if entry.kind == "file":
            yield from encode_content(content)
        elif entry.kind == "directory":
            self._folders[entry.path] = entry

    def end(self) -> Iterator[bytes]:
        """Folders get their modes and times last, and the inner ones first."""
        for path, entry in sorted(self._folders.items(), reverse=True):
            if path not in self._mounts.made:
                yield encode_entry(entry, Flag.IS_FINAL)
                continue
            # A scratch folder stays the user's, though root made the snapshot.
            kept = entry if entry.uid else entry._replace(uid=KEEP_OWNER, gid=KEEP_OWNER)
            yield encode_entry(kept, Flag.IS_FINAL | Flag.IS_OPTIONAL)
        yield END_OF_FILL

    def _can_link(self, entry: LayerEntry, translate: Translate) -> bool:
        if self._mounts.holding(entry.link) != self._mounts.holding(entry.path):
            return False
        return bool(translate(entry._replace(path=entry.link)))

    def _copy_of_link(self, layer: str, link: LayerEntry, translate: Translate) -> Iterator[bytes]:
        reader = StackReader(self._store, (layer,))
        file = reader.lookup(link.path)
        if file and (translated := translate(file._replace(path=link.path))):
            with reader.open(link.path) as content:
                yield from self.entry(translated, content)
