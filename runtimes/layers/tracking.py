"""Finds what changed in a folder between two listings, and makes the items of a layer from that.

A listing has a line for each path: its key, a stamp, and a slash. The stamp is a letter for the
kind, and 32 hex digits for the inode and for all that a change would alter. The letters are
d (folder), o (opaque folder), w (whiteout) and f (anything else).
"""

import errno
import os
import stat
import struct
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from fumehood.runtimes.hostfs.subtrees import Subtrees
from fumehood.runtimes.layers.entries import Kind, LayerEntry
from fumehood.runtimes.layers.manifest import Item, decode_xattrs, parent_of, path_of
from fumehood.runtimes.layers.packing import FileSlice
from fumehood.runtimes.layers.tool import Operation, Tool

STAMP_BYTES = 33
_BLOCKS = 256
_MOST_CLONES = 16
_DESCRIPTION = struct.Struct("<4I3Q4qQ")
_KINDS: Mapping[int, Kind] = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "directory",
    stat.S_IFLNK: "symlink",
    stat.S_IFIFO: "fifo",
}
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
_CLOSED = (errno.EACCES, errno.EPERM, errno.EXDEV)  # unreadable, or a mount point
_COARSE_CLOCK = 5  # CLOCK_REALTIME_COARSE, from which Linux takes the times of files
_TICK_NS = 10**7  # the longest


class Description(NamedTuple):
    """What lstat says of a path, with ids and extended attributes as they are on disk."""

    error: int
    mode: int = 0
    uid: int = 0
    gid: int = 0
    links: int = 0
    inode: int = 0
    size: int = 0
    modified_ns: int = 0
    changed_ns: int = 0
    extra: bytes = b""  # a link's text, or the extended attributes

    def entry(self, path: str) -> LayerEntry:
        if not (kind := _KINDS.get(stat.S_IFMT(self.mode))):
            return LayerEntry(path, "whiteout")
        size = self.size if kind == "file" else 0
        link = os.fsdecode(self.extra) if kind == "symlink" else ""
        xattrs = decode_xattrs(self.extra) if kind != "symlink" else {}
        mode = stat.S_IMODE(self.mode)
        return LayerEntry(
            path, kind, mode, self.uid, self.gid, size, self.modified_ns, link, False, xattrs
        )


class Tree(Protocol):
    """A folder that may be hostile. No link or mount in it is followed."""

    def listing(self, leave_out: Sequence[bytes] = ()) -> tuple[bytes, int]:
        """Its listing, and the bytes in its files. `leave_out` has sorted keys."""

    def describe(self, keys: Sequence[bytes]) -> Iterator[Description]: ...

    def open(self, path: str) -> int: ...


class ToolTree:
    """A Tree that the layer tool reads."""

    def __init__(self, tool: Tool, folder: int, flags: int) -> None:
        self._tool, self._folder, self._flags = tool, folder, flags

    def listing(self, leave_out: Sequence[bytes] = ()) -> tuple[bytes, int]:
        reply = self._call(Operation.LIST, b"".join(key + b"/" for key in leave_out))
        return reply[:-8], int.from_bytes(reply[-8:], "little")

    def describe(self, keys: Sequence[bytes]) -> Iterator[Description]:
        paths = b"".join(key.replace(b"\0", b"/") + b"\0" for key in keys)
        reply, at = self._call(Operation.DESCRIBE, paths), 0
        while at < len(reply):
            fields = _DESCRIPTION.unpack_from(reply, at)
            start = at + _DESCRIPTION.size
            at = start + fields[11]
            times = fields[7] * 10**9 + fields[8], fields[9] * 10**9 + fields[10]
            yield Description._make((*fields[:7], *times, reply[start:at]))

    def open(self, path: str) -> int:
        return self._tool.open(self._folder, path)

    def _call(self, operation: Operation, body: bytes) -> bytes:
        return self._tool.call(operation, [self._folder], body, self._flags)


class Delta(NamedTuple):
    items: list[Item]  # sorted by key; ids and extended attributes are as on disk
    missed: set[bytes]  # listed, but gone or something else by the time it was looked at
    newest_ns: int  # the latest ctime among the items


def delta(tree: Tree, old: bytes, new: bytes, is_live: bool) -> Delta:
    """The layer that turns the tree of listing `old` into that of `new`."""
    old_lines, new_lines = map(_lines, _without_shared_blocks(old, new))
    before, now = _stamps(old_lines - new_lines), _stamps(new_lines - old_lines)
    # A folder is marked once: a second mark would hide what earlier layers put in it.
    opaque = {key for key, stamp in now.items() if stamp[:1] == b"o" != before.get(key, b"")[:1]}
    # A folder may have come back into one that was replaced, with its files untouched.
    if replaced := opaque & before.keys():
        now |= _stamps(_within(_lines(new), replaced))
    removed = {key for key, stamp in before.items() if key not in now and stamp[:1] != b"w"}
    described = _described(tree, _with_parents(now.keys() | removed) - removed)
    # Other names of a changed file must be in the same layer, or the link between them is lost.
    shared = {
        b"f%016x" % d.inode for d in described.values() if d.links > 1 and stat.S_ISREG(d.mode)
    }
    if shared:
        names = _stamps({line for line in _lines(new) if line[-STAMP_BYTES:-16] in shared})
        described |= _described(tree, _with_parents(set(names)) - described.keys())

    items, missed, folders = [], set(), {b""}
    parents = set(map(parent_of, described.keys() | removed))
    for key in sorted(described.keys() | removed):
        if parent_of(key) not in folders:
            continue
        path, found = path_of(key), described.get(key, Description(errno.ENOENT))
        entry = LayerEntry(path, "whiteout") if found.error else found.entry(path)
        if key not in removed:
            if found.error and not (key and is_live and found.error in _GONE + _CLOSED):
                raise OSError(found.error, os.strerror(found.error), path)
            was_folder = now[key][:1] in b"do" if key in now else key in parents
            if found.error in _GONE or was_folder != (entry.kind == "directory"):
                missed.add(key)
        if entry.kind == "directory":
            folders.add(key)
            entry = entry._replace(is_opaque=True) if key in opaque and key else entry
        is_linked = entry.kind == "file" and found.links > 1 and not _is_git_object(path, found)
        inode = (found.inode, found.changed_ns) if is_linked else None
        items.append(Item(entry, path, inode=inode))
    return Delta(items, missed, max((d.changed_ns for d in described.values()), default=0))


def without(listing: bytes, keys: set[bytes]) -> bytes:
    """A listing that has nothing at or below these keys."""
    lines = listing.split(b"/")[:-1]
    dropped = _within(lines, keys)
    return b"".join(line + b"/" for line in lines if line not in dropped)


def wait_for_next_tick(newest_ns: int) -> None:
    """Wait until a change would get a later ctime than this, and so would be noticed."""
    step = 1 if newest_ns % 10**9 else 10**9  # some file systems keep whole seconds
    for _ in range((step + 2 * _TICK_NS) // 10**6):
        try:
            now = time.clock_gettime_ns(_COARSE_CLOCK)
        except OSError:
            now = time.time_ns() - _TICK_NS
        if not 0 < newest_ns + step - now <= step + 2 * _TICK_NS:
            return
        time.sleep(0.001)


def open_item(tree: Tree, item: Item) -> FileSlice | None:
    """A file's content as it is now, or None if it is gone."""
    try:
        descriptor = tree.open(item.source)
    except OSError as error:
        if error.errno not in _GONE + _CLOSED:
            raise
        return None
    if stat.S_ISREG((facts := os.fstat(descriptor)).st_mode):
        return FileSlice(descriptor, 0, facts.st_size)
    os.close(descriptor)
    return None


def _is_git_object(path: str, found: Description) -> bool:
    """Such a file is stored once for each name. A local `git clone` links it, and fails if its
    inode number then changes, as that of a lower file with several names does."""
    return ".git/objects/" in path and found.links <= _MOST_CLONES


def _without_shared_blocks(old: bytes, new: bytes) -> tuple[bytes, bytes]:
    """Drop blocks of lines that both listings have, which spares an object for each line."""
    size = len(old) // _BLOCKS + 1
    only_old, only_new = [], []
    start = at = unmatched = 0
    while start < len(old):
        end = old.find(b"/", start + size) + 1 or len(old)
        block, start = old[start:end], end
        found = at
        if not new.startswith(block, at):
            found = new.find(b"/" + block, at, at + unmatched + 3 * len(block)) + 1 or -1
        if found < 0:
            only_old.append(block)
            unmatched += len(block)
        else:
            only_new.append(new[at:found])
            at, unmatched = found + len(block), 0
    return b"".join(only_old), b"".join(only_new) + new[at:]


def _lines(listing: bytes) -> set[bytes]:
    return set(listing.split(b"/")[:-1])


def _within(lines: Iterable[bytes], keys: set[bytes]) -> set[bytes]:
    tops = Subtrees(map(path_of, keys))
    return {line for line in lines if path_of(line[:-STAMP_BYTES]) in tops}


def _stamps(lines: set[bytes]) -> dict[bytes, bytes]:
    return {line[:-STAMP_BYTES]: line[-STAMP_BYTES:] for line in lines}


def _with_parents(keys: set[bytes]) -> set[bytes]:
    for key in list(keys):
        while key and (key := parent_of(key)) not in keys:
            keys.add(key)
    return keys


def _described(tree: Tree, keys: set[bytes]) -> dict[bytes, Description]:
    ordered = sorted(keys)
    return dict(zip(ordered, tree.describe(ordered), strict=True))
