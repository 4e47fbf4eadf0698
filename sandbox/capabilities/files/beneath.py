"""A host folder whose entries are opened without following any link, even under a race."""

import contextlib
import os
from collections.abc import Iterator
from typing import BinaryIO, Self

from fumehood.capabilities.files.entries import Entry

_PATH_ONLY: int = getattr(os, "O_PATH", 0)  # macOS lacks it, so there a folder must be readable
_FOLDER = _PATH_ONLY | os.O_DIRECTORY
_DEEP = 16  # deeper paths use openat2: one call for each level would be too slow


def reachable(fd: int) -> str | int:
    """Return a path or descriptor that chmod and scandir accept, for an `open_folder` result."""
    return f"/proc/self/fd/{fd}" if _PATH_ONLY else fd


class Beneath:
    def __init__(self, root: str) -> None:
        self.root = root
        self._fd = os.open(root, _FOLDER)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        os.close(self._fd)

    def open_folder(self, name: str, make: bool = False) -> int:
        """Open a folder and return its descriptor. A link in the path raises NotADirectoryError."""
        if not make and name.count("/") > _DEEP:
            # Imported late, because ctypes is slow to load and few paths are this deep.
            from fumehood.runtimes.hostfs import openat2  # noqa: PLC0415

            if (fd := openat2.open_without_links(self._fd, name.lstrip("/"), _FOLDER)) is not None:
                return fd
        fd = os.dup(self._fd)
        for part in filter(None, name.split("/")):
            try:
                if make:
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(part, dir_fd=fd)
                inner = os.open(part, _FOLDER | os.O_NOFOLLOW, dir_fd=fd)
            finally:
                os.close(fd)
            fd = inner
        return fd

    @contextlib.contextmanager
    def parent(self, name: str, make: bool = False) -> Iterator[tuple[int, str]]:
        """Yield the descriptor of the folder that contains `name`, and the last part of `name`."""
        folder, _, leaf = name.rpartition("/")
        fd = self.open_folder(folder, make)
        try:
            yield fd, leaf
        finally:
            os.close(fd)

    def entry(self, name: str) -> Entry | None:
        try:
            with self.parent(name) as (fd, leaf):
                return _entry_at(fd, leaf, name)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def open(self, name: str) -> BinaryIO:
        with self.parent(name) as (fd, leaf):
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
            return os.fdopen(os.open(leaf, flags, dir_fd=fd), "rb")

    def children(self, name: str) -> list[Entry]:
        outer = self.open_folder(name)
        try:
            fd = os.open(".", os.O_RDONLY, dir_fd=outer)
        finally:
            os.close(outer)
        found, prefix = [], name and name + "/"
        try:
            for leaf in os.listdir(fd):
                try:
                    found.append(_entry_at(fd, leaf, prefix + leaf))
                except FileNotFoundError:
                    continue
        finally:
            os.close(fd)
        return found

    def walk(self, leave_out: frozenset[str] = frozenset()) -> Iterator[Entry]:
        """Yield every entry, each folder before its contents. An unreadable one has `error` set."""
        folders = [self.children("")]
        while folders:
            for entry in folders.pop():
                if entry.name in leave_out:
                    continue
                if entry.kind == "directory":
                    try:
                        folders.append(self.children(entry.name))
                    except OSError as error:
                        entry = entry._replace(error=error.errno or 0)
                yield entry


def _entry_at(fd: int, leaf: str, name: str) -> Entry:
    entry = Entry.of(name, os.stat(leaf, dir_fd=fd, follow_symlinks=False))
    return entry._replace(link=os.readlink(leaf, dir_fd=fd)) if entry.kind == "symlink" else entry
