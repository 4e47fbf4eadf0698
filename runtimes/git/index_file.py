"""Reads and writes git's index, and corrects the stat data in it. No I/O.

Dulwich misreads long names, some of version 4, and split and sparse indexes.
"""

import hashlib
import stat
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

MAX_INDEX_BYTES = 256 << 20  # of the file, and of its names once they are spelled out
MAX_NAME_BYTES = 1 << 16
SKIP_WORKTREE, INTENT_TO_ADD = 0x4000 << 16, 0x2000 << 16  # in IndexEntry.flags
_CACHE_EXTENSIONS = (b"TREE", b"UNTR", b"FSMN", b"EOIE", b"IEOT")
_HASHES = {20: "sha1", 32: "sha256"}
_STAT = struct.Struct(">10L")  # ctime, mtime, device, inode, mode, owner, group, size
_OWNER, _OWNER_AT = struct.Struct(">2L"), 28
_LOW_32 = 0xFFFFFFFF


class DamagedIndexError(ValueError):
    def __init__(self, reason: str = "its index is damaged") -> None:
        super().__init__(reason)


class IndexEntry(NamedTuple):
    name: bytes
    stage: int
    mode: int
    id: str
    flags: int
    stat: bytes = bytes(_STAT.size)  # all zeros makes git compare the file's content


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
        fixed = struct.Struct(f">24xL12x{self.id_bytes}sH")
        name, at, all_names = b"", 12, 0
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
            if (all_names := all_names + len(name)) > MAX_INDEX_BYTES:
                raise ValueError
            at = end + 1 if version == 4 else start + ((end - start + 8) & ~7)
            stage, stamp = flags >> 12 & 3, body[start : start + _STAT.size]
            yield start, IndexEntry(name, stage, mode, entry_id.hex(), kept_flags, stamp)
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
            digest.update(b"%s\0%d %d %a %d\0" % entry[:5])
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


def git_mode(mode: int) -> int:
    """Normalise `mode` to one of the five modes that git uses."""
    kind = mode & 0o170000
    if kind == stat.S_IFREG:
        return 0o100755 if mode & stat.S_IXUSR else 0o100644
    return kind if kind in (stat.S_IFLNK, stat.S_IFDIR) else 0o160000


def whole_index(read: Callable[[str], bytes | None]) -> list[IndexEntry]:
    """The entries of a git folder's index, split or not. `read` gives a file of that folder."""

    def entries_of(index: IndexFile) -> list[IndexEntry]:
        return [
            entry if (mode := git_mode(entry.mode)) == entry.mode else entry._replace(mode=mode)
            for _, entry in index.entries()
        ]

    if (data := read("index")) is None:
        return []
    entries = entries_of(index := IndexFile(data))
    link = index.extensions.get(b"link", b"")
    if not any(link[: index.id_bytes]):
        return entries
    # A split index lists its changes to a shared one: replacements first, then additions.
    if (shared := read(f"sharedindex.{link[: index.id_bytes].hex()}")) is None:
        raise DamagedIndexError("the shared part of its index is missing")
    base = entries_of(IndexFile(shared))
    try:
        deleted, end = _parse_bitmap(link, index.id_bytes, len(base))
        replaced = sorted(_parse_bitmap(link, end, len(base))[0])
        for position, entry in zip(replaced, entries[: len(replaced)], strict=True):
            base[position] = entry._replace(name=base[position].name)
    except (ValueError, IndexError, struct.error):
        raise DamagedIndexError from None
    kept = [entry for position, entry in enumerate(base) if position not in deleted]
    return kept + entries[len(replaced) :]


def index_bytes(entries: Iterable[IndexEntry], id_bytes: int, trusted_before: int = 0) -> bytes:
    """An index file with these entries and no extension.

    Git trusts the stat data only of files that are older than the index. So that a newer index
    hides no edit, the stat data is kept only for files last modified before `trusted_before`,
    in seconds.
    """
    ordered = sorted(entries)
    version = 3 if any(entry.flags >> 16 for entry in ordered) else 2
    body = bytearray(struct.pack(">4sLL", b"DIRC", version, len(ordered)))
    for entry in ordered:
        fields = list(_STAT.unpack(entry.stat))
        if fields[2] >= trusted_before:
            fields = [0] * len(fields)
        fields[6], extended = entry.mode, entry.flags >> 16
        flags = entry.flags & 0x8000 | bool(extended) << 14 | entry.stage << 12
        record = _STAT.pack(*fields) + bytes.fromhex(entry.id)
        record += (flags | min(len(entry.name), 0xFFF)).to_bytes(2)
        record += (extended.to_bytes(2) if extended else b"") + entry.name
        body += record + bytes(8 - len(record) % 8)
    return bytes(body) + hashlib.new(_HASHES[id_bytes], body).digest()


def _parse_bitmap(data: bytes, at: int, size: int) -> tuple[set[int], int]:
    """The set bits of an EWAH bitmap of at most `size` bits, and where it ends."""
    if at == len(data):
        return set(), at
    (count,) = struct.unpack_from(">4xL", data, at)
    bits, position, literals = set[int](), 0, 0
    for word in struct.unpack_from(f">{count}Q", data, at + 8):
        run = 64 if literals else (word >> 1 & 0xFFFFFFFF) * 64
        if position + run > size + 64:
            raise ValueError
        if literals:
            bits.update(position + bit for bit in range(64) if word >> bit & 1)
        elif word & 1:
            bits.update(range(position, position + run))
        position, literals = position + run, literals - 1 if literals else word >> 33
    return bits, at + 12 + 8 * count


def _parse_number(data: bytes, at: int, most: int) -> tuple[int, int]:
    """A number in git's encoding of offsets, and where it ends."""
    number = data[at] & 0x7F
    while data[at] & 0x80 and number <= most:
        at += 1
        number = (number + 1) << 7 | data[at] & 0x7F
    if number > most:
        raise ValueError
    return number, at + 1
