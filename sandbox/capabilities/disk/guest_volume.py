"""One volume that is saved through the guest. Every method blocks."""

import itertools
import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, BinaryIO

from fumehood.base.file_errors import file_error
from fumehood.base.rpc.operations import FileOperations
from fumehood.capabilities.disk.bound import FLOOR_BYTES
from fumehood.capabilities.disk.guest_jobs import measure, walking
from fumehood.policies.disk import DiskState, Volume
from fumehood.policies.paths import within
from fumehood.runtimes.adapter import RootChanges
from fumehood.runtimes.guest.wire import ProtocolError
from fumehood.runtimes.guest_disk.filling import Mounts
from fumehood.runtimes.guest_disk.items import MAX_ITEMS, Flag, Item, ItemReader
from fumehood.runtimes.guest_disk.owner_map import OwnerMap
from fumehood.runtimes.hostfs.subtrees import Subtrees
from fumehood.runtimes.layers.entries import LayerEntry
from fumehood.runtimes.layers.store import LayerStore, Lease

Entries = Iterator[tuple[LayerEntry, BinaryIO | None]]

_UNKNOWN = 0  # the stamp of a path that the layers have, though not as it is now
_UNREADABLE = "make it readable in the sandbox (chmod a+rX), or remove it"


def relative(root: str, paths: Iterable[str]) -> list[str]:
    return [path[len(root) :].strip("/") for path in paths if within(path, root)]


def _room_in(store: LayerStore) -> int:
    """What a save may take of the host's disk. Under its floor, small changes still fit."""
    folder = next(path for path in (store.folder, *store.folder.parents) if path.exists())
    free = shutil.disk_usage(folder).free
    return free - min(FLOOR_BYTES, free // 2)


class GuestVolume:
    """Knows the stamp of each path that the volume's layers have, and asks for what differs."""

    def __init__(
        self,
        files: FileOperations,
        root: str,
        tops: Iterable[str],
        mounts: Iterable[str],
        owners: OwnerMap,
        layers: Volume,
    ) -> None:
        """`tops` are the folders to save. No other mount point is entered. All are absolute."""
        self.root, self.tops = root, set(relative(root, tops))
        self.mounts = Mounts((*relative(root, mounts), *self.tops))
        self.owners, self.layers = owners, layers
        self._files = files
        # Set while the image's files have no stamps yet.
        self._ask_engine: Callable[[], RootChanges] | None = None
        self._stamps: dict[str, int] = {}
        self._folders: set[str] = set()
        self._inodes: dict[str, int] = {}  # of the files that have several names
        self._began_ns = 0
        self._doubted: set[str] = set()

    def to_dict(self) -> dict[str, Any]:
        tops, mounts = (
            [os.path.join(self.root, p) for p in paths] for paths in (self.tops, self.mounts.points)
        )
        return {
            "place": (self.root, tops, mounts),
            "owners": [list(ids.items()) for ids in self.owners],
            "known": (self._stamps, list(self._folders), self._inodes, self._began_ns),
            "lacks_image": bool(self._ask_engine),
        }

    @classmethod
    def from_dict(
        cls,
        files: FileOperations,
        data: dict[str, Any],
        state: DiskState,
        ask_engine: Callable[[], RootChanges],
    ) -> "GuestVolume":
        root, tops, mounts = data["place"]
        owners = OwnerMap(*map(dict, data["owners"]))
        volume = cls(files, root, tops, mounts, owners, state.volumes[root])
        volume._stamps, folders, volume._inodes, volume._began_ns = data["known"]
        volume._folders = set(folders)
        volume._ask_engine = ask_engine if data["lacks_image"] else None
        return volume

    def take_stamps(self, ask_engine: Callable[[], RootChanges] | None = None) -> None:
        """Record that the volume is now as its layers have it.

        With `ask_engine`, the root itself is as its image has it, and is not listed until a save.
        """
        self._ask_engine = ask_engine
        with self._walk("stamp", self.tops - {""} if ask_engine else self.tops) as reader:
            for item, _ in reader:
                self._note(item)
        self._began_ns = reader.ending.clock_ns

    def take_image_stamps(self) -> None:
        """Work out the image's stamps after commands have run, so that a start need not list it.

        A file is the image's if its ctime is from before the first command, unless its folder was
        moved. The engine knows those folders, and what was deleted.
        """
        if not self._ask_engine:
            return
        with self._walk("stamp", [""]) as reader:
            items = [item for item, _ in reader]
        changes, self._ask_engine = self._ask_engine(), None
        deleted = [p for p in relative("/", changes.deleted) if not self.mounts.holding(p)]
        touched = {item.entry.path for item in items if item.changed_ns >= self._began_ns}
        added = touched.intersection(relative("/", changes.added)) - self.mounts.made
        new = Subtrees((*added, *deleted))
        for item in items:
            path = item.entry.path
            self._note(item._replace(stamp=_UNKNOWN) if path in touched or path in new else item)
        self._stamps.update(dict.fromkeys(deleted, _UNKNOWN))
        self._folders.difference_update(deleted)  # one that is there again hides the image's

    def measure(self) -> int:
        return measure(self._files, self.root, self.tops, self.mounts.points, self._began_ns)

    def save(self, store: LayerStore, lease: Lease) -> None:
        """Add what has changed since the last save to `layers`."""
        self.take_image_stamps()
        to_layer = self.owners.reversed().apply
        for _ in range(2):
            paths = sorted(self._stamps, key=self._stamps.__getitem__)
            found = _Difference(self.root, self._stamps, self._folders)
            stamps = [self._stamps[path] for path in paths]
            with self._walk("save", self.tops, stamps, _room_in(store)) as reader:
                entries = ((to_layer(e), content) for e, content in found.entries(reader, paths))
                if first := next(entries, None):
                    layer = store.add(lease, itertools.chain([first], entries))
                    changes = store.extend(lease, self.layers.changes, layer)
                    self.layers = self.layers._replace(changes=changes)
            self._accept(found)
            if not self._forget_parted_links(found):
                return

    def _walk(
        self, verb: str, tops: Iterable[str], stamps: list[int] | None = None, room: int = 0
    ) -> AbstractContextManager[ItemReader]:
        return walking(self._files, verb, self.root, tops, self.mounts.points, stamps or [], room)

    def _note(self, item: Item) -> None:
        path = item.entry.path
        if item.flags & Flag.IS_UNCHANGED:
            return
        self._stamps[path] = item.stamp
        if len(self._stamps) > MAX_ITEMS:
            raise ProtocolError(f"it has over {MAX_ITEMS} files. Fix: remove some")
        if item.entry.kind == "directory":
            self._folders.add(path)
        if item.inode:
            self._inodes[path] = item.inode

    def _accept(self, found: "_Difference") -> None:
        for path in found.stale:
            del self._stamps[path]
            self._folders.discard(path)
            self._inodes.pop(path, None)
        for item in found.changed.values():
            self._note(item)
        for path in found.unlisted - self._doubted:
            message = "%r cannot be listed in the sandbox, so changes in it are not saved. Fix: %s"
            logging.getLogger("fumehood").warning(message, path, _UNREADABLE)
        self._doubted |= found.unlisted

    def _forget_parted_links(self, found: "_Difference") -> bool:
        """A file's names must lie in one layer, yet moving a folder changes only some of them."""
        sent = found.first_names
        parted = {n for path, n in self._inodes.items() if n in sent and path not in found.changed}
        self._stamps.update({path: _UNKNOWN for path, n in self._inodes.items() if n in parted})
        return bool(parted)


class _Difference:
    """Turns one walk into a layer's entries. It changes nothing, since the walk may fail."""

    def __init__(self, root: str, stamps: dict[str, int], folders: set[str]) -> None:
        self.changed: dict[str, Item] = {}
        self.stale: list[str] = []  # known paths that have changed or gone
        self.first_names: dict[int, LayerEntry] = {}  # by inode
        self.unlisted: set[str] = set()
        self._root, self._old_stamps, self._old_folders = root, stamps, folders
        self._folders: dict[str, LayerEntry] = {}
        self._in_layer: set[str] = set()

    def entries(self, reader: ItemReader, known: list[str]) -> Entries:
        for item, content in reader:
            path = item.entry.path
            if item.flags & Flag.IS_SEARCHABLE:
                self.unlisted.add(os.path.join(self._root, path))
            if item.flags & Flag.IS_UNCHANGED and item.entry.kind == "directory":
                self._folders.setdefault(path, item.entry)
                continue
            entry = self._entry_of(item, content)
            self.changed[path] = item._replace(flags=0)
            yield from self._with_parents(entry, content)
        self.stale = [p for p, seen in zip(known, reader.ending.seen, strict=True) if not seen]
        for path in sorted(self.stale):
            is_there = path in self.changed or path in self._folders
            if not is_there and path.rpartition("/")[0] in self._folders:
                yield from self._with_parents(LayerEntry(path, "whiteout"), None)

    def _entry_of(self, item: Item, content: BinaryIO | None) -> LayerEntry:
        entry, path = item.entry, item.entry.path
        if item.error:
            why = f"{os.strerror(item.error)}, so it cannot be saved; {_UNREADABLE}"
            raise file_error(item.error, os.path.join(self._root, path), why)
        if path in self.changed or path in self._folders:
            raise ProtocolError(f"the sandbox sent {path[:200]!r} twice")
        if entry.kind == "directory":
            was_no_folder = path in self._old_stamps and path not in self._old_folders
            entry = self._folders[path] = entry._replace(is_opaque=was_no_folder)
        elif entry.kind == "file" and content:
            self.first_names[item.inode] = entry
        elif entry.kind == "file" and item.inode and (first := self.first_names.get(item.inode)):
            entry = first._replace(path=path, kind="hardlink", link=first.path)
        elif entry.kind == "file" or (entry.kind == "symlink" and not entry.link):
            raise ProtocolError(f"the sandbox sent {path[:200]!r} without its content")
        return entry

    def _with_parents(self, entry: LayerEntry, content: BinaryIO | None) -> Entries:
        missing, path = [], entry.path
        while path and (path := path.rpartition("/")[0]) not in self._in_layer:
            if path not in self._folders:
                raise ProtocolError(f"the sandbox sent {entry.path[:200]!r} without its folder")
            missing.append(self._folders[path])
            self._in_layer.add(path)
        if entry.kind == "directory":
            self._in_layer.add(entry.path)
        yield from ((folder, None) for folder in reversed(missing))
        yield entry, content if entry.kind == "file" else None
