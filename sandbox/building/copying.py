"""Turns COPY, ADD and WORKDIR into the entries of a layer. Nothing of the image runs for that."""

import contextlib
import functools
import posixpath
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from fumehood.building.patterns import Exclusions
from fumehood.building.trees import Tree, joined, read_tree
from fumehood.policies.errors import UsageError
from fumehood.policies.users import find_user
from fumehood.runtimes.images import tar_layers
from fumehood.runtimes.images.files import resolve_by
from fumehood.runtimes.images.image_spec import account_lines
from fumehood.runtimes.layers.entries import LayerEntry
from fumehood.runtimes.layers.reader import StackReader

Entries = Iterator[tuple[LayerEntry, BinaryIO | None]]
Owner = tuple[int, int]


class Source(NamedTuple):
    tree: Tree
    path: str  # with no link in it
    name: str  # what a single file is called in a folder
    may_unpack: bool = False


class Copy(NamedTuple):
    """One COPY or ADD, with its words expanded."""

    sources: Sequence[Source]
    destination: str  # absolute. A final slash makes it a folder.
    owner: Owner | None
    mode: int | None
    excluded: Sequence[str]

    def key(self) -> object:
        """What its layer depends on, beside the layers below."""
        sources = [(s.tree.digest(s.path), s.name, s.may_unpack) for s in self.sources]
        return sources, *self[1:]


def owner_in(files: StackReader, wanted: str) -> Owner:
    """The ids of a `--chown`. Unlike for USER, a lone user's group has the same id."""
    user, _, group = wanted.partition(":")
    if all(part.isascii() and part.isdecimal() and len(part) < 10 for part in (user, group or "0")):
        return int(user), int(group or user)
    found = find_user(wanted, *_accounts(files))
    return found.uid, found.gid


def user_in(files: StackReader, wanted: str) -> Owner:
    found = find_user(wanted, *_accounts(files))
    return found.uid, found.gid


def _accounts(files: StackReader) -> Iterator[str]:
    return ("\n".join(account_lines(files, path)) for path in ("/etc/passwd", "/etc/group"))


class Placer:
    """Places files on the layers `below`, through their links as a program inside would."""

    def __init__(self, below: StackReader, owner: Owner | None) -> None:
        self._below, self._owner = below, owner
        self._added: dict[str, LayerEntry] = {}
        self._real = functools.lru_cache(256)(functools.partial(resolve_by, self._lookup))

    def folder(self, path: str) -> Entries:
        """Make a folder, and those above it that are missing."""
        missing, step = [], self._real(path)
        while not (entry := self._lookup(step)):
            missing.append(step)
            step = posixpath.dirname(step)
        if entry.kind != "directory":
            raise UsageError(f"/{step} is a file, so it cannot be a folder too")
        for step in reversed(missing):
            made = LayerEntry(step, "directory", 0o755, *self._owner or (0, 0), 0, time.time_ns())
            yield self._add(made), None

    def copy(self, copy: Copy, temp_folder: Path) -> Entries:
        excluded = Exclusions(copy.excluded)
        for tree, path, name, may_unpack in copy.sources:
            found, target = tree.lookup(path), copy.destination
            with contextlib.ExitStack() as stack:
                entries: Iterable[tuple[LayerEntry, BinaryIO | None]] = read_tree(tree, path)
                if found and found.kind == "file":
                    file = stack.enter_context(tree.open(path))
                    opened = tar_layers.read_archive(file, self._below.store, temp_folder)
                    if archive := may_unpack and stack.enter_context(opened):
                        entries = archive.named_entries()
                    elif excluded.excludes(name):
                        continue
                    elif self._is_folder(target):
                        target = f"{target}/{name}"
                    else:
                        target = self._real(target)
                for entry, content in entries:
                    if not excluded.excludes(entry.path):
                        yield from self._place(entry, content, target, copy.mode)

    def _is_folder(self, destination: str) -> bool:
        entry = self._lookup(self._real(destination))
        return destination.endswith("/") or bool(entry and entry.kind == "directory")

    def _place(
        self, entry: LayerEntry, content: BinaryIO | None, target: str, mode: int | None
    ) -> Entries:
        path = joined(target, entry.path)
        if entry.kind == "directory":
            yield from self.folder(path)
            if not entry.path:
                return  # only what a folder holds is copied, and not the folder itself
            path = self._real(path)
        else:
            parent, name = posixpath.split(path)
            yield from self.folder(parent)
            path = joined(self._real(parent), name)
            if (old := self._lookup(path)) and old.kind == "directory":
                raise UsageError(f"/{path} is a folder, and a file cannot take its place")
        entry = entry._replace(path=path, is_opaque=False)
        if entry.kind == "hardlink":
            folder, name = posixpath.split(joined(target, entry.link))
            entry = entry._replace(link=joined(self._real(folder), name))
        if self._owner:
            entry = entry._replace(uid=self._owner[0], gid=self._owner[1])
        if mode is not None and entry.kind != "symlink":
            entry = entry._replace(mode=mode)
        yield self._add(entry), content

    def _add(self, entry: LayerEntry) -> LayerEntry:
        old = self._lookup(entry.path)
        if entry.kind == "symlink" or (old and old.kind == "symlink"):
            self._real.cache_clear()
        self._added[entry.path] = entry
        return entry

    def _lookup(self, path: str) -> LayerEntry | None:
        return self._added.get(path) or self._below.lookup(path)
