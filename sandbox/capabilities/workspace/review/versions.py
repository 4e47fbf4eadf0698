"""Copies of each changed file before and after, so that what was reviewed is what is applied."""

import errno
import io
import itertools
import os
import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

from fumehood.base.file_errors import file_error, on_host
from fumehood.capabilities.files.beneath import Beneath
from fumehood.capabilities.files.entries import Entry
from fumehood.capabilities.files.jobs import CHUNK
from fumehood.capabilities.workspace.host_files.writing import PERMISSIONS
from fumehood.capabilities.workspace.protection.roles import in_git_data
from fumehood.capabilities.workspace.review.baseline import original_at

MAX_CHANGED_BYTES = 8 << 30


class Version(NamedTuple):
    """A file, link or folder at one moment."""

    entry: Entry
    offset: int = 0  # of a file's content in the store


@dataclass
class Change:
    """One path, as it was on the host and as it is in the sandbox."""

    name: str
    old: Version | None
    new: Version | None
    inside: Entry | None  # as the sandbox listed it
    expected: Entry | None  # what the host had when the sandbox last agreed with it


class ContentStore:
    """Keeps the content of many versions in one unnamed temporary file."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.fetched: dict[str, Version] = {}
        self._fetched_bytes = 0

    def begin(self, entry: Entry) -> None:
        if entry.error:
            why = f"{os.strerror(entry.error)}; make it readable in the sandbox, or remove it"
            raise file_error(entry.error, entry.name, why)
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

    def keep_content(self, entry: Entry, content: bytes) -> Version:
        return self.keep(entry, io.BytesIO(content))

    def pieces(self, version: Version) -> Iterator[bytes]:
        if version.entry.kind == "symlink":
            yield os.fsencode(version.entry.link)
        elif version.entry.kind == "file":
            end = version.offset + version.entry.size
            for at in range(version.offset, end, CHUNK):
                yield os.pread(self._file.fileno(), min(CHUNK, end - at), at)

    def are_equal(self, one: Version | None, other: Version | None) -> bool:
        if not one or not other:
            return one is other
        if len({(v.entry.kind, v.entry.mode & PERMISSIONS) for v in (one, other)}) > 1:
            return False
        return all(a == b for a, b in itertools.zip_longest(self.pieces(one), self.pieces(other)))


def compare(
    store: ContentStore, root: str, originals: str | None, candidates: list[Change]
) -> tuple[list[Change], list[Change]]:
    """Split the candidates into `(changed, unchanged)` by comparing their content and mode."""
    changed, unchanged = list[Change](), list[Change]()
    with on_host(), Beneath(root) as tree:
        for change in candidates:
            new = store.fetched.get(change.name)
            change.new = new if new and new.entry.kind != "other" else None
            old = change.expected if originals else tree.entry(change.name)
            if old and old.kind == "file" and originals:
                change.old = store.keep(old, open(original_at(originals, old), "rb"))  # noqa: SIM115
            elif old and old.kind == "file":
                change.old = store.keep(old, tree.open(change.name))
            elif old and old.kind != "other":
                change.old = Version(old)
            if store.are_equal(change.old, change.new):
                change.expected = old
                unchanged.append(change)
            else:
                changed.append(change)
    return changed, unchanged


def shown(change: Change) -> tuple[Version | None, Version | None]:
    """A change's two versions as a reviewer sees them: files and links, outside git's own data."""
    old, new = (
        side if side and side.entry.kind != "directory" and not in_git_data(change.name) else None
        for side in (change.old, change.new)
    )
    return old, new
