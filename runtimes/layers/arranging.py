"""Turns entries that come in any order, as in a tar file, into the items of one sound layer."""

from collections.abc import Callable, Iterator

from fumehood.policies.errors import StateError
from fumehood.runtimes.layers.attributes import NOBODY
from fumehood.runtimes.layers.entries import LayerEntry
from fumehood.runtimes.layers.manifest import Item, key_of
from fumehood.runtimes.layers.merging import EMPTY_TOP
from fumehood.runtimes.layers.tool import MAX_PATH_BYTES

MAX_TOTAL_PATH_BYTES = 2**30
_MAX_NAME_BYTES = 255
_MAX_LINK_BYTES = 4095
_NO_ID = 2**32 - 1
_MAX_TIME_NS = 2**62 * 10**9


class _Node:
    __slots__ = ("children", "item")

    def __init__(self, item: Item) -> None:
        self.item = item
        self.children: dict[bytes, _Node] = {}


class Arrangement:
    """A later entry replaces an earlier one, but a whiteout hides only what lower layers have.

    Args:
        lookup_below: Gives the attributes of a parent folder that has no entry of its own.
    """

    def __init__(self, lookup_below: Callable[[str], LayerEntry | None]) -> None:
        self._lookup_below = lookup_below
        self._top = _Node(Item(lookup_below("") or EMPTY_TOP))
        self._path_bytes = 0

    def put(self, item: Item) -> None:
        entry = _checked(item.entry)
        item = self._linked(entry) if entry.kind == "hardlink" else item._replace(entry=entry)
        if not entry.path:
            self._replace(self._top, item)
            return
        *parents, name = key_of(entry.path).split(b"\0")
        folder = self._top
        for depth, parent in enumerate(parents, 1):
            node = folder.children.get(parent)
            if not node or node.item.entry.kind != "directory":
                path = "/".join(entry.path.split("/", depth)[:depth])
                node = self._set(folder, parent, Item(self._implied_folder(path)))
            folder = node
        self._set(folder, name, item)

    def items(self) -> Iterator[Item]:
        """Sorted by key, without the whiteouts that an opaque folder makes needless."""
        pending = [(self._top, False)]
        while pending:
            node, is_covered = pending.pop()
            if not (is_covered and node.item.entry.kind == "whiteout"):
                yield node.item
            is_covered = is_covered or node.item.entry.is_opaque
            names = sorted(node.children, reverse=True)
            pending += ((node.children[name], is_covered) for name in names)

    def _set(self, folder: _Node, name: bytes, item: Item) -> _Node:
        if node := folder.children.get(name):
            self._replace(node, item)
            return node
        self._path_bytes += len(item.entry.path)
        if self._path_bytes > MAX_TOTAL_PATH_BYTES:
            raise StateError("the paths of one layer take more than 1 GiB. Use fewer files.")
        node = folder.children[name] = _Node(item)
        return node

    def _replace(self, node: _Node, item: Item) -> None:
        old, new = node.item.entry, item.entry
        if new.kind == "whiteout":
            if old.kind == "directory":
                node.item = Item(old._replace(is_opaque=True))
        elif new.kind == "directory":
            is_opaque = new.is_opaque or old.is_opaque or old.kind != "directory"
            node.item = Item(new._replace(is_opaque=is_opaque))
        else:
            node.item, node.children = item, {}

    def _implied_folder(self, path: str) -> LayerEntry:
        lower = self._lookup_below(path)
        return lower if lower and lower.kind == "directory" else EMPTY_TOP._replace(path=path)

    def _linked(self, entry: LayerEntry) -> Item:
        node: _Node | None = self._top
        for name in key_of(entry.link).split(b"\0"):
            node = node and node.children.get(name)
        if not node or node.item.entry.kind in ("directory", "whiteout"):
            raise _refusal(entry, f"it is a hard link to {entry.link!r}, which is no earlier file")
        return node.item._replace(entry=node.item.entry._replace(path=entry.path))


def _checked(entry: LayerEntry) -> LayerEntry:
    path, kind, mode, uid, gid, size, modified_ns, link, is_opaque, xattrs = entry
    key = key_of(path)
    names = key.split(b"\0") if path else []
    if "\0" in path + link or not {b"", b".", b".."}.isdisjoint(names):
        raise _refusal(entry, "its path is not a plain relative one")
    if len(key) > MAX_PATH_BYTES or any(len(name) > _MAX_NAME_BYTES for name in names):
        raise _refusal(entry, f"a name may have 255 bytes, and a path {MAX_PATH_BYTES}")
    if kind == "symlink" and not 0 < len(key_of(link)) <= _MAX_LINK_BYTES:
        raise _refusal(entry, f"a link's text must have 1 to {_MAX_LINK_BYTES} bytes")
    if not path and kind != "directory":
        raise _refusal(entry, "the top must be a folder")
    if kind == "whiteout":
        return LayerEntry(path, kind)
    return LayerEntry(
        path,
        kind,
        mode & 0o7777,
        uid if 0 <= uid < _NO_ID else NOBODY,
        gid if 0 <= gid < _NO_ID else NOBODY,
        max(size, 0) if kind == "file" else 0,
        max(-_MAX_TIME_NS, min(modified_ns, _MAX_TIME_NS)),
        link if kind in ("symlink", "hardlink") else "",
        is_opaque and kind == "directory",
        xattrs and {name: value for name, value in xattrs.items() if "\0" not in name},
    )


def _refusal(entry: LayerEntry, why: str) -> StateError:
    return StateError(f"{entry.path[:200]!r} cannot be stored in a layer: {why}.")
