"""Keeps the files that were fetched from a sandbox's copy until they are written."""

import errno
import itertools
import os
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from fumehood.base.file_errors import file_error, on_host
from fumehood.capabilities.files.entries import Entry
from fumehood.capabilities.files.jobs import CHUNK
from fumehood.capabilities.workspace.host_files.writing import PERMISSIONS

MAX_CHANGED_BYTES = 8 << 30


class Version(NamedTuple):
    """A file, link or folder at one moment."""

    entry: Entry
    offset: int = 0  # of a file's content in the store


class ContentStore:
    """Keeps the content of many versions in one unnamed temporary file."""

    def __init__(self, folder: Path) -> None:
        self._folder = str(folder)
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.fetched: dict[str, Version] = {}
        self.unreadable: list[Entry] = []
        self._fetched_bytes = 0

    def begin(self, entry: Entry) -> None:
        if entry.error:
            self.unreadable.append(entry)
            return
        self._fetched_bytes += entry.size if entry.kind == "file" else 0
        if self._fetched_bytes > MAX_CHANGED_BYTES:
            why = f"The changed files pass {MAX_CHANGED_BYTES >> 30} GiB; remove the largest"
            raise file_error(errno.EFBIG, entry.name, why)
        self.fetched[entry.name] = Version(entry, self._file.tell())

    def write(self, content: bytes | memoryview) -> None:
        with on_host():
            self._file.write(content)

    def close(self) -> None:
        with on_host():
            self._file.flush()

    def keep(self, entry: Entry, source: BinaryIO) -> Version:
        start = self._file.tell()
        with source:
            while self._file.tell() - start < entry.size and (piece := source.read(CHUNK)):
                self._file.write(piece)
        self._file.flush()
        return Version(entry._replace(size=self._file.tell() - start), start)

    def pieces(self, version: Version) -> Iterator[bytes]:
        if version.entry.kind == "symlink":
            yield os.fsencode(version.entry.link)
        elif version.entry.kind == "file":
            end = version.offset + version.entry.size
            for at in range(version.offset, end, CHUNK):
                yield os.pread(self._file.fileno(), min(CHUNK, end - at), at)

    def open(self, version: Version) -> BinaryIO:
        copy = tempfile.SpooledTemporaryFile(CHUNK, dir=self._folder)  # noqa: SIM115
        for piece in self.pieces(version):
            copy.write(piece)
        copy.seek(0)
        return cast(BinaryIO, copy)

    def are_equal(self, one: Version | None, other: Version | None) -> bool:
        if not one or not other:
            return one is other
        if len({(v.entry.kind, v.entry.mode & PERMISSIONS) for v in (one, other)}) > 1:
            return False
        return all(a == b for a, b in itertools.zip_longest(self.pieces(one), self.pieces(other)))
