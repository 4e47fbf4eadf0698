"""A layer's manifest: its entries in a file that can be searched without being read.

    header     the format, the number of entries, and the bytes of content
    offsets    where each entry's key and fields start, and where the last ones end
    entries    sorted by key: the key, the fields, a link's text, and the extended attributes

A key is a path with NUL between its names. So a folder sorts just before all that it contains.
"""

import itertools
import mmap
import os
import struct
from array import array
from bisect import bisect_left
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from fumehood.policies.errors import StateError
from fumehood.runtimes.layers.entries import Kind, LayerEntry

MANIFEST = "manifest"
WHOLE_FILE = -1
_FORMAT = b"fhlayer1"
_HEADER = struct.Struct("<8sQQ")
_FIELDS = struct.Struct("<B?HIIQqqII")
_LENGTH = struct.Struct("<I")
_KINDS: tuple[Kind, ...] = ("file", "directory", "symlink", "hardlink", "fifo", "whiteout")
_READ_WHOLE_BYTES = 2**16  # a mapping costs more than such a read, and a descriptor too


class Item(NamedTuple):
    """An entry of a layer that is being written, and where its content is."""

    entry: LayerEntry
    source: str = ""  # a file, relative to the folder that the layer is made from
    offset: int = WHOLE_FILE
    inode: Hashable = None  # files that have the same one become hard links


def key_of(path: str) -> bytes:
    return os.fsencode(path).replace(b"/", b"\0")


def path_of(key: bytes) -> str:
    return os.fsdecode(key.replace(b"\0", b"/"))


def parent_of(key: bytes) -> bytes:
    return key.rpartition(b"\0")[0]


def encode_xattrs(xattrs: Mapping[str, bytes]) -> bytes:
    if not xattrs:
        return b""
    return b"".join(
        os.fsencode(name) + b"\0" + _LENGTH.pack(len(value)) + value
        for name, value in sorted(xattrs.items())
    )


def decode_xattrs(data: bytes) -> dict[str, bytes]:
    xattrs, at = {}, 0
    while at < len(data):
        end = data.index(0, at)
        start = end + 1 + _LENGTH.size
        name, at = data[at:end], start + _LENGTH.unpack_from(data, end + 1)[0]
        xattrs[os.fsdecode(name)] = data[start:at]
    return xattrs


def with_hard_links(items: Sequence[Item]) -> list[Item]:
    """Turn every name of a file but the first into a hard link."""
    first: dict[Hashable, str] = {}
    linked = []
    for item in items:
        if item.inode is not None:
            target = first.setdefault(item.inode, item.entry.path)
            if target != item.entry.path:
                item = item._replace(entry=item.entry._replace(kind="hardlink", link=target))
        linked.append(item)
    return linked


def write_manifest(folder: str, items: Sequence[Item]) -> None:
    """`items` are sorted by key. A hard link has all the fields of its file."""
    parts: list[bytes] = []
    content = 0
    for entry, _, offset, _ in items:
        _, kind, mode, uid, gid, size, modified_ns, link, is_opaque, xattrs = entry
        text, time = os.fsencode(link), divmod(modified_ns, 10**9)
        numbers = _KINDS.index(kind), is_opaque, mode, uid, gid, size, offset, *time, len(text)
        parts += key_of(entry.path), _FIELDS.pack(*numbers) + text + encode_xattrs(xattrs)
        content += size if kind == "file" else 0
    start = _HEADER.size + 8 * (len(parts) + 1)
    offsets = array("Q", itertools.accumulate(map(len, parts), initial=start))
    with open(f"{folder}/{MANIFEST}", "xb") as file:
        file.write(_HEADER.pack(_FORMAT, len(items), min(content, 2**63)))
        file.write(offsets)
        file.writelines(parts)


def read_totals(folder: str) -> tuple[int, int]:
    """A layer's number of entries, and its bytes of content."""
    descriptor = _open(folder)
    try:
        return _totals(folder, os.read(descriptor, _HEADER.size))
    finally:
        os.close(descriptor)


class Manifest:
    """The manifest of the layer in `folder`. Entries are known by their index."""

    def __init__(self, folder: str) -> None:
        descriptor = _open(folder)
        try:
            self._data: bytes | mmap.mmap = os.read(descriptor, _HEADER.size)
            self.count = _totals(folder, self._data)[0]
            if (size := os.fstat(descriptor).st_size) <= _READ_WHOLE_BYTES:
                self._data = os.pread(descriptor, size, 0)
            else:
                self._data = mmap.mmap(descriptor, size, access=mmap.ACCESS_READ)
        finally:
            os.close(descriptor)
        end = _HEADER.size + 8 * (2 * self.count + 1)
        if end > size or int.from_bytes(self._data[end - 8 : end], "little") != size:
            raise damaged(folder)
        self._offsets = memoryview(self._data)[_HEADER.size : end].cast("Q")

    def key(self, index: int) -> bytes:
        return self._data[self._offsets[2 * index] : self._offsets[2 * index + 1]]

    def find(self, key: bytes) -> int | None:
        index = self._position(key)
        return index if index < self.count and self.key(index) == key else None

    def subtree(self, key: bytes) -> range:
        """The entry with that key, and all below it."""
        return range(self._position(key), self._position(key + b"\1") if key else self.count)

    def shape(self, index: int) -> tuple[Kind, bool]:
        """An entry's kind, and whether it is opaque."""
        start = self._offsets[2 * index + 1]
        return _KINDS[self._data[start]], bool(self._data[start + 1])

    def read(self, index: int) -> tuple[LayerEntry, int]:
        """An entry, and the offset of its content in the packed form."""
        data, (key, start, end) = self._data, self._offsets[2 * index : 2 * index + 3]
        fields = _FIELDS.unpack_from(data, start)
        kind, is_opaque, mode, uid, gid, size, offset, seconds, nanoseconds, length = fields
        rest = data[start + _FIELDS.size : end]
        link, xattrs = (
            (os.fsdecode(rest[:length]), decode_xattrs(rest[length:])) if rest else ("", {})
        )
        path, time = path_of(data[key:start]), seconds * 10**9 + nanoseconds
        entry = LayerEntry(path, _KINDS[kind], mode, uid, gid, size, time, link, is_opaque, xattrs)
        return entry, offset

    def __iter__(self) -> Iterator[tuple[LayerEntry, int]]:
        return map(self.read, range(self.count))

    def _position(self, key: bytes) -> int:
        return bisect_left(range(self.count), key, key=self.key)


def damaged(folder: str) -> StateError:
    return StateError(
        f"the layer {folder} is missing or damaged. Remove the image or snapshot that uses it, "
        "run `fumehood gc`, and make that again."
    )


def _open(folder: str) -> int:
    try:
        return os.open(f"{folder}/{MANIFEST}", os.O_RDONLY)
    except FileNotFoundError:
        raise damaged(folder) from None


def _totals(folder: str, header: bytes) -> tuple[int, int]:
    if len(header) != _HEADER.size or not header.startswith(_FORMAT):
        raise damaged(folder)
    _, count, content = _HEADER.unpack(header)
    return count, content
