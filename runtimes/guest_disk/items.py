"""The streams that save and fill a volume. guest/src/volumes.h has the same table.

What the guest sends is untrusted: every name is checked, and every count and size is bounded.
"""

import io
import os
import stat
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import IntEnum
from typing import Any, BinaryIO, NamedTuple

from fumehood.runtimes.guest.wire import NUMBER, ProtocolError
from fumehood.runtimes.layers.entries import Kind, LayerEntry

MAX_ITEMS = 2_000_000  # in one volume
MAX_TEXT_BYTES = 256 << 20  # the names, links and attributes of one save, together
MAX_CONTENT_BYTES = 1 << 40  # the files of one save, holes included
MAX_PATH_BYTES = 4095
KEEP_OWNER = 0xFFFFFFFF

_ITEM = struct.Struct("<QQQqqIIIHHHHHH")
_EXTENT = struct.Struct("<QQ")
_PIECE = 64 << 10
_ZEROS = bytes(_PIECE)
_TYPES: dict[Kind, int] = {
    "file": stat.S_IFREG,
    "directory": stat.S_IFDIR,
    "symlink": stat.S_IFLNK,
    "fifo": stat.S_IFIFO,
}
_KINDS = {bits: kind for kind, bits in _TYPES.items()}
_BAD_PARTS = frozenset({b"", b".", b".."})
_SAVED_ATTRIBUTES = ("user.", "system.posix_acl_", "security.capability")


class Flag(IntEnum):
    HAS_CONTENT = 1
    IS_HARD_LINK = 2
    IS_UNCHANGED = 4
    IS_LAST = 8
    IS_SEARCHABLE = 16
    IS_OPAQUE = 32
    IS_FINAL = 64
    IS_OPTIONAL = 128


class Item(NamedTuple):
    entry: LayerEntry
    stamp: int
    inode: int  # not 0 for a file with several names
    changed_ns: int
    error: int
    flags: int


class Ending(NamedTuple):
    bytes_used: int
    clock_ns: int  # whatever is written after the walk has a ctime no earlier than this
    seen: bytes  # for each known stamp, whether the walk met it


def encode_paths(paths: Iterable[str]) -> bytes:
    """Sorted, so that the guest can search them."""
    encoded = sorted(map(os.fsencode, paths))
    return NUMBER.pack(len(encoded)) + b"".join(path + b"\0" for path in encoded)


def encode_stamps(stamps: list[int]) -> bytes:
    return struct.pack(f"<Q{len(stamps)}Q", len(stamps), *stamps)


def encode_entry(entry: LayerEntry, flags: int = 0) -> bytes:
    path, link = os.fsencode(entry.path), os.fsencode(entry.link)
    attributes = b"".join(
        os.fsencode(name) + b"\0" + NUMBER.pack(len(value)) + value
        for name, value in entry.xattrs.items()
    )
    if entry.kind == "hardlink":
        mode, flags = stat.S_IFREG, flags | Flag.IS_HARD_LINK
    else:
        mode = 0 if entry.kind == "whiteout" else _TYPES[entry.kind] | entry.mode
    flags |= Flag.IS_OPAQUE if entry.is_opaque else 0
    status = 0, 0, entry.size, entry.modified_ns, 0, entry.uid, entry.gid, len(attributes), mode
    return _ITEM.pack(*status, 0, flags, len(path), len(link), 0) + path + link + attributes


def encode_content(content: BinaryIO | None) -> Iterator[bytes]:
    """A file's extents. Runs of zeros are left out, and become holes."""
    offset = 0
    while content and (piece := content.read(_PIECE)):
        if piece != _ZEROS:
            yield _EXTENT.pack(offset, len(piece))
            yield piece
        offset += len(piece)
    yield _EXTENT.pack(0, 0)


END_OF_FILL = encode_entry(LayerEntry("", "whiteout"), Flag.IS_LAST)


class ItemReader:
    """Reads one walk's answer. After the last item, `ending` is set."""

    ending: Ending

    def __init__(self, stream: BinaryIO, known_count: int = 0, room: int = 0) -> None:
        """`room` is the most bytes of data that the host can take."""
        self._stream, self._known_count, self._room = stream, known_count, room
        self._count = self._text_bytes = self._content_bytes = 0

    def __iter__(self) -> Iterator[tuple[Item, BinaryIO | None]]:
        while True:
            fields = _ITEM.unpack(_take(self._stream, _ITEM.size))
            stamp, inode, size, modified, changed, uid, gid, attributes_length = fields[:8]
            mode, error, flags, path_length, link_length, _ = fields[8:]
            if flags & Flag.IS_LAST:
                self.ending = Ending(size, changed, _take(self._stream, self._known_count))
                return
            has_content = flags & Flag.HAS_CONTENT
            self._count_item(path_length + link_length + attributes_length, has_content * size)
            path, link = _take(self._stream, path_length), _take(self._stream, link_length)
            xattrs = _attributes(_take(self._stream, attributes_length))
            kind = _checked_kind(path, link, mode)
            status = stat.S_IMODE(mode), uid, gid, size if kind == "file" else 0, modified
            entry = LayerEntry(os.fsdecode(path), kind, *status, os.fsdecode(link), False, xattrs)
            content = _Content(self._stream, entry.size, self._count_data) if has_content else None
            item = Item(entry, stamp, inode, changed, error, flags)
            yield item, io.BufferedReader(content) if content else None
            if content:
                content.skip_rest()

    def _count_data(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise ProtocolError(
                "the state folder's disk has no room for them. Fix: remove files in the sandbox or "
                "on that disk, or run `fumehood gc`"
            )

    def _count_item(self, text_bytes: int, content_bytes: int) -> None:
        self._count += 1
        self._text_bytes += text_bytes
        self._content_bytes += content_bytes
        if self._count > MAX_ITEMS or self._text_bytes > MAX_TEXT_BYTES:
            raise ProtocolError(
                f"it has over {MAX_ITEMS} files, or {MAX_TEXT_BYTES >> 20} MiB of names and "
                "attributes. Fix: remove some"
            )
        if self._content_bytes > MAX_CONTENT_BYTES:
            raise ProtocolError("its changed files add up to over 1 TiB. Fix: remove the largest")


class _Content(io.RawIOBase):
    """A file's bytes, with zeros for its holes."""

    def __init__(self, stream: BinaryIO, size: int, count: Callable[[int], None]) -> None:
        self._stream, self._size, self._count = stream, size, count
        self._at = self._data_start = self._data_end = 0
        self._is_over = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._at >= self._data_end and not self._is_over:
            self._next_extent()
        if self._at < self._data_start:
            data = bytes(min(len(buffer), self._data_start - self._at))
        else:
            data = _take(self._stream, min(len(buffer), self._data_end - self._at))
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)

    def skip_rest(self) -> None:
        while not self._is_over:
            _take(self._stream, self._data_end - max(self._at, self._data_start))
            self._at = self._data_end
            self._next_extent()

    def _next_extent(self) -> None:
        offset, length = _EXTENT.unpack(_take(self._stream, _EXTENT.size))
        if not length:
            offset, self._is_over = self._size, True
        if offset < self._at or offset + length > self._size or length > 1 << 20:
            raise ProtocolError("the sandbox sent data that lies outside its file")
        self._count(length)
        self._data_start, self._data_end = offset, offset + length


def _take(stream: BinaryIO, size: int) -> bytes:
    if len(data := stream.read(size)) != size:
        raise ProtocolError("the sandbox's answer ends too early")
    return data


def _checked_kind(path: bytes, link: bytes, mode: int) -> Kind:
    kind = _KINDS.get(stat.S_IFMT(mode))
    parts = path.split(b"/")
    is_plain = _BAD_PARTS.isdisjoint(parts) if path else kind == "directory"
    is_short = max(len(path), len(link)) <= MAX_PATH_BYTES and max(map(len, parts)) <= 255
    if not (kind and is_plain and is_short) or b"\0" in path + link or (link and kind != "symlink"):
        raise ProtocolError(f"the sandbox sent the impossible file {path[:200]!r}")
    return kind


def _attributes(data: bytes) -> Mapping[str, bytes]:
    found, at = {}, 0
    while at < len(data):
        end = data.find(b"\0", at)
        start = end + 1 + NUMBER.size
        name = os.fsdecode(data[at:end])
        is_saved = name.startswith(_SAVED_ATTRIBUTES) and not name.startswith("user.overlay.")
        if not 0 < end - at <= 255 or start > len(data) or not is_saved:
            raise ProtocolError("the sandbox sent an impossible extended attribute")
        at = start + NUMBER.unpack_from(data, end + 1)[0]
        found[name] = data[start : min(at, start + (64 << 10))]
    return found
