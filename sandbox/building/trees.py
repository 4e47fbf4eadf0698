"""The trees that a build copies from: its context, a stage or an image, and single files.

Paths are relative, and "" is the top. Links are followed as in a chroot, so none leads out.
"""

import contextlib
import hashlib
import io
import os
from collections.abc import Iterator, Sequence
from typing import BinaryIO, Protocol, cast

from fumehood.building.patterns import Exclusions, has_wildcard, name_matches
from fumehood.policies.paths import within_any
from fumehood.runtimes.images.files import MAX_DEPTH, Files, FolderFiles
from fumehood.runtimes.layers.entries import LayerEntry
from fumehood.runtimes.layers.reader import StackReader

MAX_ENTRIES = 4_000_000  # that one step takes from the context


class Tree(Files, Protocol):
    def names(self, path: str) -> list[str]:
        """What a folder holds, sorted."""

    def walk(self, path: str) -> Iterator[LayerEntry]:
        """`path` and all below it, each folder before what it holds."""

    def digest(self, path: str) -> str:
        """A value that changes when anything at or below `path` does, but for its time."""


class Context(FolderFiles):
    """A folder of the host, without what it excludes. All in it is root's."""

    def __init__(self, folder: str, exclusions: Exclusions, closed: Sequence[str]) -> None:
        """Nothing at or below the real paths in `closed` is seen."""
        super().__init__(folder)
        self.folder, self._exclusions = os.path.realpath(folder), exclusions
        self._closed = closed
        self._stamps: dict[str, object] = {}  # of each file, from when it was hashed

    def lookup(self, path: str) -> LayerEntry | None:
        if within_any(f"{self.folder}/{path}", self._closed) or "\0" in path:
            return None
        entry = super().lookup(path)
        if not entry or entry.kind == "fifo":  # or a socket or a device
            return None
        if self._exclusions.excludes(path) and not self._keeps_something(entry):
            return None
        return entry._replace(uid=0, gid=0)

    def is_excluded(self, path: str) -> bool:
        return self._exclusions.excludes(path) and bool(super().lookup(path))

    def _keeps_something(self, folder: LayerEntry) -> bool:
        if folder.kind != "directory" or not self._exclusions.may_keep_below(folder.path):
            return False
        return any(self.lookup(f"{folder.path}/{name}") for name in self.names(folder.path))

    def names(self, path: str) -> list[str]:
        if path.count("/") >= MAX_DEPTH:
            raise OSError(0, f"it is over {MAX_DEPTH} folders deep", path)
        return super().names(path)

    def walk(self, path: str) -> Iterator[LayerEntry]:
        pending = [path]
        for _ in range(MAX_ENTRIES):
            if not pending:
                return
            if entry := self.lookup(pending.pop()):
                yield entry
                if entry.kind == "directory":
                    pending += (joined(entry.path, name) for name in self.names(entry.path)[::-1])
        raise OSError(0, f"it holds over {MAX_ENTRIES} files", path)

    def digest(self, path: str) -> str:
        whole = hashlib.sha256()
        for entry in self.walk(path):
            content = b""
            if entry.kind == "file":
                with super().open(entry.path) as file:
                    self._stamps[entry.path] = _stamp(file)
                    content = _digest(file, "sha256").encode()
            facts = (entry.path.removeprefix(path), entry.kind, entry.mode, entry.link, content)
            whole.update(ascii(facts).encode())
        return whole.hexdigest()

    def check_unchanged(self, path: str, file: BinaryIO) -> None:
        """A layer is kept under its files' digest, so it must have the very bytes of that."""
        if self._stamps.get(path) != _stamp(file):
            raise OSError(0, "it changed while it was read; build again", path)


def _stamp(file: BinaryIO) -> object:
    status = os.fstat(file.fileno())
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Layers(StackReader):
    """A stage's files, or an image's."""

    def names(self, path: str) -> list[str]:
        parts = (entry.path.rpartition("/") for entry in self.walk(path) if entry.path != path)
        return [name for folder, _, name in parts if folder == path]

    def digest(self, path: str) -> str:
        return ascii((self.stack, path))  # no layer ever changes


class OneFile:
    """A heredoc or a download, whatever path is asked for. The caller closes the file."""

    def __init__(self, file: BinaryIO, mode: int, modified_ns: int) -> None:
        self._file = file
        self._entry = LayerEntry("", "file", mode, 0, 0, file.seek(0, os.SEEK_END), modified_ns)

    def lookup(self, path: str) -> LayerEntry:
        return self._entry._replace(path=path)

    def resolve(self, path: str) -> str:
        return path

    def open(self, path: str) -> BinaryIO:
        self._file.seek(0)
        with contextlib.suppress(io.UnsupportedOperation):
            return open(os.dup(self._file.fileno()), "rb")
        return io.BytesIO(self._file.read())

    def names(self, path: str) -> list[str]:
        return []

    def walk(self, path: str) -> Iterator[LayerEntry]:
        yield self.lookup(path)

    def digest(self, path: str, algorithm: str = "sha256") -> str:
        with self.open(path) as file:
            return _digest(file, algorithm)


def _digest(file: BinaryIO, algorithm: str) -> str:
    return hashlib.file_digest(cast("io.BufferedReader", file), algorithm).hexdigest()


def joined(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder and name else folder or name


def matching(tree: Tree, pattern: str) -> list[tuple[str, str]]:
    """Each path that a source names, with no link left in it, and the name that it was found by."""
    found = [("", "")]
    for part in filter(None, pattern.split("/")):
        deeper: list[tuple[str, str]] = []
        for folder, _ in found:
            names = [part]
            if has_wildcard(part):
                entry = tree.lookup(folder)
                listed = tree.names(folder) if entry and entry.kind == "directory" else []
                names = [name for name in listed if name == part or name_matches(name, part)]
            deeper += ((tree.resolve(joined(folder, name)), name) for name in names)
        found = deeper
    return [(path, name) for path, name in found if tree.lookup(path)]


def read_tree(tree: Tree, path: str) -> Iterator[tuple[LayerEntry, BinaryIO | None]]:
    """As `walk`, with paths that start at `path`. Each file is open until the next is taken."""
    for entry in tree.walk(path):
        relative = entry._replace(path=entry.path.removeprefix(path).lstrip("/"))
        if entry.kind != "file":
            yield relative, None
            continue
        with tree.open(entry.path) as file:
            yield relative, file
            if isinstance(tree, Context):
                tree.check_unchanged(entry.path, file)
