"""Folders that sandboxes write directly: a build's cache mounts, and a Compose project's volumes.

Each is written as an unpacked layer is, so its files have true owners in every sandbox. One that is
kept lies in `volumes/NAME`, and whoever uses it holds a shared lock on that folder.
"""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from fumehood.runtimes.layers import layout, writing
from fumehood.runtimes.layers.contents import forms_in
from fumehood.runtimes.layers.entries import LayerEntry
from fumehood.runtimes.layers.owners import Owners
from fumehood.runtimes.layers.store import LayerStore, Lease
from fumehood.runtimes.layers.trees import remove_tree
from fumehood.runtimes.layers.unpacking import TOP

Entries = Iterable[tuple[LayerEntry, BinaryIO | None]]


def container_owners() -> Owners:
    """How this caller writes the files of a container whose root is the caller."""
    return Owners.choose(0, 0, wants_range=True)


@contextlib.contextmanager
def temporary(store: LayerStore, lease: Lease, entries: Entries) -> Iterator[str]:
    """A volume that ends with the block, or with this program. Yields the folder to mount."""
    with lease.draft() as draft:
        _fill(store, draft, entries)
        yield _top(draft)


@contextlib.contextmanager
def kept(store: LayerStore, name: str, entries: Entries, is_sole: bool = False) -> Iterator[str]:
    """The volume `name`. Only a new one reads `entries`. With `is_sole`, other users wait."""
    folder = f"{_home(store)}/{name}"
    while True:
        if not os.path.isdir(folder):
            with store.lease() as lease, lease.draft() as draft, layout.making(store.root, name):
                if not os.path.isdir(folder):
                    _fill(store, draft, entries)
                    os.makedirs(_home(store), 0o700, exist_ok=True)
                    os.rename(draft, folder)
        how = fcntl.LOCK_EX if is_sole else fcntl.LOCK_SH
        with layout.locked(folder, os.O_RDONLY, how, "a volume") as descriptor:
            if os.fstat(descriptor).st_nlink:  # otherwise it was removed meanwhile
                os.utime(descriptor)
                yield _top(folder)
                return


def remove(store: LayerStore, prefix: str, unused_seconds: float = 0) -> int:
    """Remove the kept volumes whose names start so, unless they are in use. Returns how many."""
    removed = 0
    for name in layout.names_in(_home(store)):
        if not name.startswith(prefix):
            continue
        with (
            contextlib.suppress(BlockingIOError, FileNotFoundError),
            contextlib.ExitStack() as held,
        ):
            descriptor = os.open(folder := f"{_home(store)}/{name}", os.O_RDONLY)
            held.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if time.time() - os.fstat(descriptor).st_mtime >= unused_seconds:
                with store.lease() as lease, lease.draft() as draft:  # so that it goes whole
                    os.rename(folder, draft)
                    remove_tree(draft)
                removed += 1
    return removed


def _home(store: LayerStore) -> str:
    return f"{store.folder.parent.parent}/volumes"


def _fill(store: LayerStore, folder: str, entries: Entries) -> None:
    os.mkdir(folder, 0o700)
    writing.write_stream(folder, entries, store.view(()), container_owners())


def _top(folder: str) -> str:
    return f"{folder}/{next(iter(forms_in(folder)))}/{TOP}"
