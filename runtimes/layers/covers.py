"""Keeps an image's private files from a sandbox whose caller has one id.

Such a caller owns every file that it unpacks, and so does the sandbox's user. So a layer of covers
is laid on top: an empty entry of mode 000 for each path that the user could not read if the owners
were true. The layer is cached for as long as those below it are kept, and is in no snapshot.
"""

import io
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO

from fumehood.policies.disk import Stack, Volume
from fumehood.policies.spec import User
from fumehood.runtimes.layers import layout
from fumehood.runtimes.layers.entries import LayerEntry
from fumehood.runtimes.layers.owners import Owners
from fumehood.runtimes.layers.reader import StackReader
from fumehood.runtimes.layers.store import LayerStore, Lease

_READ, _SEARCH = 0o4, 0o1


def covers_of(store: LayerStore, lease: Lease, volume: Volume, user: User) -> Stack:
    """The layers to lay over `volume`, held by `lease`. Only the first call reads the volume."""
    if user.uid == 0 or not volume.stack:
        return ()

    def suspects() -> Iterator[LayerEntry]:
        """A snapshot's covers come from its image's, so its image is not read again."""
        layers = volume.stack
        if volume.base and volume.changes:
            layers = (*covers_of(store, lease, Volume(volume.base), user), *volume.changes)
        return (entry for layer in layers for entry in store.entries(layer))

    key = layout.hashed_name("covers", repr((user.uid, user.gid, user.groups)), *volume.stack)
    entries = _covers(store, volume.stack, suspects, user)
    owners = Owners("single", user.uid, user.gid)
    return (store.add(lease, entries, key, owners, below=volume.stack, kept_with=volume.stack),)


def _covers(
    store: LayerStore, stack: Stack, suspects: Callable[[], Iterable[LayerEntry]], user: User
) -> Iterator[tuple[LayerEntry, BinaryIO | None]]:
    paths = {
        entry.path for entry in suspects() if entry.kind == "hardlink" or _is_closed(entry, user)
    }
    closed_folder = None
    with StackReader(store, stack) as files:
        for path in sorted(paths, key=lambda path: path.split("/")):
            if closed_folder and path.startswith(closed_folder):
                continue
            if not (entry := files.lookup(path)) or not _is_closed(entry, user):
                continue
            cover = LayerEntry(path, entry.kind, 0, entry.uid, entry.gid, 0, entry.modified_ns)
            if entry.kind != "directory":
                yield cover, io.BytesIO()
            elif _rights(entry, user) & _SEARCH:  # what is in it can be reached by name
                yield cover._replace(mode=0o111), None
            else:
                closed_folder = f"{path}/"
                yield cover._replace(is_opaque=True), None


def _is_closed(entry: LayerEntry, user: User) -> bool:
    """The user's own files need no cover, and the top cannot have one."""
    if entry.uid == user.uid or not entry.path or entry.kind not in ("file", "directory"):
        return False
    needed = _READ | _SEARCH if entry.kind == "directory" else _READ
    return _rights(entry, user) & needed != needed


def _rights(entry: LayerEntry, user: User) -> int:
    return entry.mode >> 3 if entry.gid in (user.gid, *user.groups) else entry.mode
