"""Encodes and decodes the stream that carries a file tree. No I/O. The sender is untrusted."""

import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from fumehood.runtimes.guest.wire import ENTRY, ProtocolError

MAX_ENTRIES = 2_000_000
MAX_NAME_BYTES = 256 << 20  # all of one stream's names together
ANY_DEPTH = 4096

FileKind = Literal["file", "directory", "symlink", "other"]
"""What a path is. `other` is a FIFO, a socket or a device."""
_KINDS: dict[int, FileKind] = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "directory",
    stat.S_IFLNK: "symlink",
}
_BAD_PARTS = frozenset({"", ".", ".."})


@dataclass(frozen=True, slots=True)
class FileInfo:
    """A file, folder or link in a sandbox, as `files.list` and `files.stat` describe it.

    Its name and target were chosen inside the sandbox, so treat them as untrusted.

    Attributes:
        name: Its path below the folder that was listed; from `stat`, the path's last part.
        kind: "file", "directory", "symlink", or "other" for a FIFO, socket or device.
        size: Its size in bytes.
        mode: Its permission bits, such as 0o644.
        modified: When its content last changed, in seconds since the epoch.
        target: Where a link points. None for anything else.
    """

    name: str
    kind: FileKind
    size: int
    mode: int
    modified: float
    target: str | None = None


class Entry(NamedTuple):
    """One name in a tree, with its status, on the host or in a sandbox."""

    name: str  # below the root, which is ""
    mode: int
    size: int
    modified_ns: int
    changed_ns: int
    inode: int
    link: str = ""
    error: int = 0  # the errno, if its content could not be read

    @classmethod
    def of(cls, name: str, facts: os.stat_result, link: str = "") -> "Entry":
        times = facts.st_mtime_ns, facts.st_ctime_ns
        return cls(name, facts.st_mode, facts.st_size, *times, facts.st_ino, link)

    @classmethod
    def parse(cls, fields: Sequence[Any] | None) -> "Entry | None":
        """Build an entry from the list of fields that is sent between programs."""
        if not fields:
            return None
        entry = cls(*fields)
        return entry._replace(name=host_name(entry.name), link=host_name(entry.link))

    @property
    def kind(self) -> FileKind:
        return _KINDS.get(self.mode & 0o170000, "other")

    def info(self, name: str) -> FileInfo:
        mode, modified = stat.S_IMODE(self.mode), self.modified_ns / 1e9
        return FileInfo(_text(name), self.kind, self.size, mode, modified, _text(self.link) or None)

    def encode(self) -> bytes:
        name, link = os.fsencode(self.name), os.fsencode(self.link)
        facts = self.size, self.inode, self.modified_ns, self.changed_ns, self.mode, self.error
        return ENTRY.pack(*facts, len(name), len(link)) + name + link


def host_name(text: str) -> str:
    """Convert a sandbox's file name, which is UTF-8, to the form that `os` functions take here."""
    return os.fsdecode(text.encode(errors="surrogateescape"))


def _text(name: str) -> str:
    return os.fsencode(name).decode(errors="surrogateescape")


def parents(name: str) -> Iterator[str]:
    while name := name.rpartition("/")[0]:
        yield name


class EntryDecoder:
    """Yields each entry. If `with_content` is set, a readable file's bytes follow its entry."""

    def __init__(self, with_content: bool = False) -> None:
        self._with_content = with_content
        self._partial = b""
        self._content_left = self._count = self._name_bytes = 0

    def feed(self, data: bytes) -> Iterator[Entry | memoryview]:
        data, at = self._partial + data, 0
        while at < len(data):
            if self._content_left:
                piece = memoryview(data)[at : at + self._content_left]
                self._content_left -= len(piece)
                at += len(piece)
                yield piece
                continue
            if (start := at + ENTRY.size) > len(data):
                break
            size, inode, modified, changed, mode, error, named, linked = ENTRY.unpack_from(data, at)
            if (end := start + named + linked) > len(data):
                break
            name = os.fsdecode(data[start : start + named])
            link = os.fsdecode(data[start + named : end])
            self._check(name, link)
            if self._with_content and stat.S_ISREG(mode) and not error:
                self._content_left = size
            at = end
            yield Entry(name, mode, size, modified, changed, inode, link, error)
        self._partial = data[at:]

    def finish(self) -> None:
        if self._partial or self._content_left:
            raise ProtocolError("the sandbox's answer ends in the middle of a file")

    def _check(self, name: str, link: str) -> None:
        if "\0" in name or "\0" in link or (name and not _BAD_PARTS.isdisjoint(name.split("/"))):
            raise ProtocolError(f"the sandbox sent the impossible name {name[:200]!r}")
        self._count += 1
        self._name_bytes += len(name) + len(link)
        if self._count > MAX_ENTRIES or self._name_bytes > MAX_NAME_BYTES:
            raise ProtocolError(
                f"the tree has over {MAX_ENTRIES} entries, or {MAX_NAME_BYTES >> 20} MiB of "
                "names; ask for a part of it"
            )
