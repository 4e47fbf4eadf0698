"""Reads an image's files from the host as they would be seen inside: no link leads out."""

import errno
import os
import stat
from collections.abc import Callable
from typing import BinaryIO, Protocol

from fumehood.runtimes.layers.entries import Kind, LayerEntry
from fumehood.runtimes.layers.reader import StackReader

MAX_DEPTH = 256
MAX_LINKS = 40
_KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink"}


class Files(Protocol):
    """A tree of files, as StackReader shows one. Paths are relative, and "" is the top."""

    def lookup(self, path: str) -> LayerEntry | None:
        """What is at `path`. No link is followed, not even on the way."""

    def resolve(self, path: str) -> str:
        """`path` with no link left in it. It need not exist."""

    def open(self, path: str) -> BinaryIO:
        """Open the regular file at `path`."""


class FolderFiles:
    """A folder of the host, which may change meanwhile. `changes` are layers that lie over it."""

    def __init__(self, folder: str, changes: StackReader | None = None) -> None:
        self._folder, self._changes = os.path.realpath(folder), changes

    def lookup(self, path: str) -> LayerEntry | None:
        if self._changes and ((entry := self._changes.lookup(path)) or self._changes.covers(path)):
            return entry
        try:
            handle = self._handle(path)
        except OSError:
            return None
        try:
            status = os.fstat(handle)
            kind = _KINDS.get(stat.S_IFMT(status.st_mode), "fifo")
            link = os.readlink("", dir_fd=handle) if kind == "symlink" else ""
        finally:
            os.close(handle)
        mode, size = stat.S_IMODE(status.st_mode), status.st_size if kind == "file" else 0
        owner = status.st_uid, status.st_gid
        return LayerEntry(path, kind, mode, *owner, size, status.st_mtime_ns, link)

    def resolve(self, path: str) -> str:
        return resolve_by(self.lookup, path)

    def names(self, path: str) -> list[str]:
        """What the host's folder has at `path`, sorted."""
        handle = self._handle(path)
        try:
            return sorted(os.listdir(f"/proc/self/fd/{handle}"))
        finally:
            os.close(handle)

    def open(self, path: str) -> BinaryIO:
        if self._changes and (self._changes.lookup(path) or self._changes.covers(path)):
            return self._changes.open(path)
        handle = self._handle(path)
        try:
            if not stat.S_ISREG(os.fstat(handle).st_mode):
                raise OSError(errno.EINVAL, "not a regular file", path)
            return open(f"/proc/self/fd/{handle}", "rb")
        finally:
            os.close(handle)

    def _handle(self, path: str) -> int:
        """An O_PATH descriptor, reached one name at a time so that no link is followed."""
        handle = os.open(self._folder, os.O_PATH)
        for part in filter(None, path.split("/")):
            try:
                inner = os.open(part, os.O_PATH | os.O_NOFOLLOW, dir_fd=handle)
            finally:
                os.close(handle)
            handle = inner
        return handle


def resolve_by(lookup: Callable[[str], LayerEntry | None], path: str) -> str:
    """`Files.resolve`, for any tree that can look a path up."""
    done: list[str] = []
    left, links = path.split("/")[::-1], 0
    while left:
        part = left.pop()
        if part == "..":
            del done[-1:]
        elif part not in ("", "."):
            entry = lookup("/".join((*done, part)))
            if entry and entry.kind == "symlink":
                left += entry.link.split("/")[::-1]
                done, links = [] if entry.link.startswith("/") else done, links + 1
            else:
                done.append(part)
        if links > MAX_LINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
        if len(done) > MAX_DEPTH:
            raise OSError(errno.ENAMETOOLONG, f"over {MAX_DEPTH} folders deep", path)
    return "/".join(done)


def open_regular(files: Files, path: str) -> BinaryIO | None:
    """Open what `path` leads to, or return None unless that is a regular file that can be read."""
    try:
        entry = files.lookup(real := files.resolve(path))
        return files.open(real) if entry and entry.kind == "file" else None
    except OSError:
        return None
