"""Reads git's index file, and corrects the stat data in it. No I/O, and no import of fumehood.

Dulwich misreads long names, some of version 4, and split and sparse indexes.
"""

import hashlib
import struct
from collections.abc import Iterator, Mapping
from typing import NamedTuple

MAX_NAME_BYTES = 1 << 16
_CACHE_EXTENSIONS = (b"TREE", b"UNTR", b"FSMN", b"EOIE", b"IEOT")
_HASHES = {20: "sha1", 32: "sha256"}
_STAT = struct.Struct(">10L")  # ctime, mtime, device, inode, mode, owner, group, size
_OWNER, _OWNER_AT = struct.Struct(">2L"), 28
_LOW_32 = 0xFFFFFFFF


class DamagedIndexError(ValueError):
    def __init__(self) -> None:
        super().__init__("its index is damaged")


class IndexEntry(NamedTuple):
    name: bytes
    stage: int
    mode: int
    id: str
    flags: int


class Stamp(NamedTuple):
    """The inode and ctime that git records for a file, besides its size and mtime."""

    inode: int
    changed_ns: int

    def as_recorded(self) -> "Stamp":
        return Stamp(self.inode & _LOW_32, self.changed_ns)


class IndexFile:
    """A parsed index. DamagedIndexError is raised on creation or while the entries are read."""

    def __init__(self, data: bytes) -> None:
        self.extensions: dict[bytes, bytes] = {}  # filled once the entries have been read
        self._data = data
        # The file does not name its hash algorithm, so try each against the final checksum. With
        # index.skipHash, that checksum is all zeros.
        for self.id_bytes, algorithm in _HASHES.items():
            self._body, checksum = data[: -self.id_bytes], data[-self.id_bytes :]
            if hashlib.new(algorithm, self._body).digest() == checksum:
                return
            if not any(checksum) and self._is_whole():
                return
        raise DamagedIndexError

    def _is_whole(self) -> bool:
        try:
            return all(True for _ in self.entries())
        except DamagedIndexError:
            return False

    def entries(self) -> Iterator[tuple[int, IndexEntry]]:
        """Yield `(offset, entry)` for each entry."""
        try:
            yield from self._entries()
        except (ValueError, IndexError, struct.error):
            raise DamagedIndexError from None

    def _entries(self) -> Iterator[tuple[int, IndexEntry]]:
        body = self._body
        signature, version, count = struct.unpack_from(">4sLL", body)
        if signature != b"DIRC" or version not in (2, 3, 4):
            raise ValueError
        fixed = struct.Struct(f">24xL12x{self.id_bytes}sH")  # skips the stat data
        name, at = b"", 12
        for _ in range(count):
            mode, entry_id, flags = fixed.unpack_from(body, at)
            start, at = at, at + fixed.size
            kept_flags = flags & 0x8000  # assume-unchanged
            if flags & 0x4000:  # skip-worktree and intent-to-add follow
                kept_flags |= int.from_bytes(body[at : at + 2]) << 16
                at += 2
            shared = b""
            if version == 4:
                dropped, at = _parse_number(body, at, len(name))
                shared = name[: len(name) - dropped]
            end = body.index(b"\0", at)
            name = shared + body[at:end]
            if min(len(name), 0xFFF) != flags & 0xFFF or len(name) > MAX_NAME_BYTES:
                raise ValueError
            at = end + 1 if version == 4 else start + ((end - start + 8) & ~7)
            yield start, IndexEntry(name, flags >> 12 & 3, mode, entry_id.hex(), kept_flags)
        while at < len(body):
            signature, size = struct.unpack_from(">4sL", body, at)
            self.extensions[signature] = body[at + 8 : at + 8 + size]
            at += 8 + size
        if at != len(body):
            raise ValueError

    def digest(self) -> str:
        """A hash that is equal for two indexes that differ only in stat data and caches."""
        digest = hashlib.sha256()
        for _, entry in self.entries():
            digest.update(b"%s\0%d %d %a %d\0" % entry)
        kept = sorted(item for item in self.extensions.items() if item[0] not in _CACHE_EXTENSIONS)
        digest.update(repr(kept).encode())
        return digest.hexdigest()

    def for_copies(self, copies: Mapping[Stamp, Stamp], owner: tuple[int, int] | None) -> bytes:
        """Return the index with each file's stat data replaced by that of its exact copy.

        `copies` is keyed by the stamp `as_recorded`. An entry that was out of date stays so.
        """
        body = bytearray(self._body)
        for at, _ in self.entries():
            fields = list(_STAT.unpack_from(body, at))
            if copy := copies.get(Stamp(fields[5], fields[0] * 10**9 + fields[1])):
                fields[:2], fields[5] = divmod(copy.changed_ns, 10**9), copy.inode
                fields[7:9] = owner or fields[7:9]
                _STAT.pack_into(body, at, *(field & _LOW_32 for field in fields))
        return self._with_body(body)

    def for_owner(self, old: tuple[int, int], new: tuple[int, int]) -> bytes:
        """Return the index with the uid and gid `old` replaced by `new`."""
        body = bytearray(self._body)
        for at, _ in self.entries():
            found = _OWNER.unpack_from(body, at + _OWNER_AT)
            ids = (
                after if own == before else own
                for own, before, after in zip(found, old, new, strict=True)
            )
            _OWNER.pack_into(body, at + _OWNER_AT, *ids)
        return self._with_body(body)

    def _with_body(self, body: bytearray) -> bytes:
        if body == self._body:
            return self._data
        return bytes(body) + hashlib.new(_HASHES[self.id_bytes], body).digest()


def _parse_number(data: bytes, at: int, most: int) -> tuple[int, int]:
    """A number in git's encoding of offsets, and where it ends."""
    number = data[at] & 0x7F
    while data[at] & 0x80 and number <= most:
        at += 1
        number = (number + 1) << 7 | data[at] & 0x7F
    if number > most:
        raise ValueError
    return number, at + 1
