"""Reads the tree that a stack of layers makes, with nothing mounted."""

import errno
import itertools
import os
from collections.abc import Iterator
from typing import BinaryIO, Self

from fumehood.policies.disk import Stack
from fumehood.runtimes.hostfs.files import MAX_LINKS
from fumehood.runtimes.layers.contents import Contents
from fumehood.runtimes.layers.entries import LayerEntry
from fumehood.runtimes.layers.manifest import key_of, path_of
from fumehood.runtimes.layers.merging import EMPTY_TOP, MergedView
from fumehood.runtimes.layers.store import LayerStore


class StackReader:
    """Paths are relative, and "" is the top. Only `resolve` follows links.

    The caller keeps the layers, by a lease or a ref. A hard link is shown as a file.
    """

    def __init__(self, store: LayerStore, stack: Stack) -> None:
        self.store, self.stack = store, stack
        self._view = store.view(stack)
        self._contents = Contents(store.root)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the program that `open` may have started. Dropping the reader does that too."""
        self._contents.close()

    def lookup(self, path: str) -> LayerEntry | None:
        return None if "\0" in path else self._view.lookup(path)

    def covers(self, path: str) -> bool:
        """Whether a folder that lay below the whole stack would be hidden at `path`."""
        return self._view.covers(key_of(path))

    def resolve(self, path: str) -> str:
        """Where `path` leads, as in a chroot. What is missing is taken as it is spelled.

        Raises:
            OSError: The links make a loop.
        """
        real, pending, links = "", path.split("/")[::-1], 0
        while pending:
            name = pending.pop()
            if name == "..":
                real = real.rpartition("/")[0]
            elif name not in ("", "."):
                step = f"{real}/{name}" if real else name
                entry = self.lookup(step)
                if not entry or entry.kind != "symlink":
                    real = step
                    continue
                if (links := links + 1) > MAX_LINKS:
                    raise _error(errno.ELOOP, path)
                real = "" if entry.link.startswith("/") else real
                pending += entry.link.split("/")[::-1]
        return real

    def walk(self, path: str = "") -> Iterator[LayerEntry]:
        """`path` and all below it. Each folder is followed at once by what is in it."""
        if not self.stack and not path:
            yield EMPTY_TOP
        for _, found in self._view.walk(key_of(path)):
            yield self._view.entry(found)

    def open(self, path: str) -> BinaryIO:
        """A regular file's content, whatever its mode and owner.

        Raises:
            OSError: There is no such file, or it is something else.
        """
        if "\0" in path or not (found := self._view.find(key_of(path))):
            raise _error(errno.ENOENT, path)
        entry, offset = self._view.manifests[found.level].read(found.position)
        if entry.kind not in ("file", "hardlink"):
            raise _error(errno.EISDIR if entry.kind == "directory" else errno.EINVAL, path)
        item = self._contents.item(self.stack[found.level], entry, offset)
        return self._contents.open(item).buffered()


def differences(
    store: LayerStore, before: Stack, after: Stack, under: str = ""
) -> Iterator[tuple[str, LayerEntry | None, LayerEntry | None]]:
    """(path, old, new) for each path at or below `under` that may differ, parents first.

    Two files may still have the same content. The time grows with the layers above those that
    the stacks start with, and with what those layers remove.
    """
    shared = sum(itertools.takewhile(bool, map(str.__eq__, before, after)))
    old, new = store.view(before), store.view(after)
    common, top = MergedView(old.manifests[:shared]), key_of(under)
    keys, hiding = set(), set()
    for view in (old, new):
        for manifest in view.manifests[shared:]:
            for position in manifest.subtree(top):
                keys.add(key := manifest.key(position))
                if manifest.shape(position) != ("directory", False):
                    hiding.add(key)
        if MergedView(view.manifests[shared:]).covers(top):
            hiding.add(top)
    listed = None
    for key in sorted(hiding) if shared else ():
        if listed is None or not key.startswith(listed):
            keys.update(below for below, _ in common.walk(key))
            listed = key and key + b"\0"
    for key in sorted(keys):
        was, now = old.find(key), new.find(key)
        if was and now and before[was.level] == after[now.level]:
            continue
        entries = was and old.entry(was), now and new.entry(now)
        if not key:
            entries = entries[0] or EMPTY_TOP, entries[1] or EMPTY_TOP
        if entries[0] != entries[1] or (entries[0] and entries[0].kind == "file"):
            yield path_of(key), *entries


def _error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)
