"""Reads git's files from a stack of layers or from the host alike, through no link."""

from collections.abc import Iterator
from typing import BinaryIO, Protocol

from fumehood.capabilities.files.beneath import Beneath
from fumehood.runtimes.git.errors import UnreadableError
from fumehood.runtimes.layers.entries import Kind, LayerEntry

_KINDS: dict[str, Kind] = {"file": "file", "directory": "directory", "symlink": "symlink"}


class Tree(Protocol):
    """The part of a StackReader that is used here."""

    def lookup(self, path: str) -> LayerEntry | None: ...
    def walk(self, path: str = "") -> Iterator[LayerEntry]: ...
    def open(self, path: str) -> BinaryIO: ...


class HostTree:
    """A host folder as a Tree."""

    def __init__(self, folder: Beneath) -> None:
        self._folder = folder

    def lookup(self, path: str) -> LayerEntry | None:
        if not (entry := self._folder.entry(path or ".")):
            return None
        kind = _KINDS.get(entry.kind, "fifo")
        return LayerEntry(path, kind, entry.mode, size=entry.size, modified_ns=entry.modified_ns)

    def walk(self, path: str = "") -> Iterator[LayerEntry]:
        pending = [path]
        while pending:
            try:
                children = self._folder.children(pending.pop())
            except FileNotFoundError:  # git removes a folder of refs once it is empty
                continue
            for entry in children:
                yield LayerEntry(entry.name, _KINDS.get(entry.kind, "fifo"), size=entry.size)
                pending += [entry.name] * (entry.kind == "directory")

    def open(self, path: str) -> BinaryIO:
        return self._folder.open(path)


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder and name else folder or name


def is_folder(tree: Tree, name: str) -> bool:
    return (entry := tree.lookup(name)) is not None and entry.kind == "directory"


def read(tree: Tree, name: str, limit: int) -> bytes | None:
    """A file's content, or None if there is no file of that name. Raises UnreadableError."""
    if not (entry := tree.lookup(name)) or entry.kind == "directory":
        return None
    if entry.kind != "file":
        raise UnreadableError(f"{name!r} is not a regular file")
    if entry.size > limit:
        raise UnreadableError(f"there are over {limit:,} bytes in {name!r}")
    try:
        with tree.open(name) as file:
            return file.read()
    except FileNotFoundError:  # the host's git has just packed it
        return None


def files_under(tree: Tree, folder: str) -> Iterator[LayerEntry]:
    """All that lies below a folder, other than folders."""
    if is_folder(tree, folder):
        yield from (entry for entry in tree.walk(folder) if entry.kind != "directory")
