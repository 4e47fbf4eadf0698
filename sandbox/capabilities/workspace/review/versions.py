"""One path before and after a change, wherever its content is kept."""

import io
import os
import stat
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

from fumehood.capabilities.files.beneath import Beneath
from fumehood.capabilities.files.entries import Entry
from fumehood.capabilities.files.jobs import CHUNK
from fumehood.capabilities.workspace.host_files.writing import PERMISSIONS


class Version(NamedTuple):
    """A file, link or folder at one moment."""

    entry: Entry
    open: Callable[[], BinaryIO]  # gives a file's content

    @classmethod
    def of_content(cls, name: str, mode: int, content: bytes) -> "Version":
        link = os.fsdecode(content) if stat.S_ISLNK(mode) else ""
        return cls(Entry(name, mode, len(content), 0, 0, 0, link), lambda: io.BytesIO(content))

    @classmethod
    def on_host(cls, tree: Beneath, entry: Entry) -> "Version":
        return cls(entry, lambda: tree.open(entry.name))

    @property
    def permissions(self) -> int:
        return PERMISSIONS if self.entry.kind == "symlink" else self.entry.mode & PERMISSIONS

    def with_permissions(self, permissions: int) -> "Version":
        mode = stat.S_IFMT(self.entry.mode) | permissions
        return self._replace(entry=self.entry._replace(mode=mode))

    def pieces(self) -> Iterator[bytes]:
        if self.entry.kind == "symlink":
            yield os.fsencode(self.entry.link)
        elif self.entry.kind == "file":
            with self.open() as file:
                while piece := file.read(CHUNK):
                    yield piece

    def read(self) -> bytes:
        return b"".join(self.pieces())


class Change(NamedTuple):
    """One path that differs. None stands for nothing there."""

    name: str
    old: Version | None
    new: Version | None

    @property
    def is_of_folder(self) -> bool:
        """Whether neither side is a file or a link."""
        return all(not side or is_folder(side) for side in (self.old, self.new))


def is_folder(version: Version | None) -> bool:
    return version is not None and version.entry.kind == "directory"


def is_file(version: Version | None) -> bool:
    return version is not None and version.entry.kind == "file"


def are_equal(one: Version | None, other: Version | None) -> bool:
    if not one or not other:
        return one is other
    return one.permissions == other.permissions and have_equal_content(one, other)


def have_equal_content(one: Version, other: Version) -> bool:
    """Compares the bytes. A command can set any time on a file, so times prove nothing."""
    if not is_file(one) or not is_file(other):
        return (one.entry.kind, one.entry.link) == (other.entry.kind, other.entry.link)
    if one.entry.size != other.entry.size:
        return False
    with other.open() as file:
        return all(piece == file.read(len(piece)) for piece in one.pieces())
