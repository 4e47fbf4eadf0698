"""Reads versions from layers, and stores versions as a layer."""

import stat
from collections.abc import Iterator, Mapping
from typing import BinaryIO

from fumehood.capabilities.files.entries import Entry
from fumehood.capabilities.workspace.review.versions import Version, is_folder
from fumehood.policies.disk import Stack
from fumehood.runtimes.hostfs.subtrees import Subtrees
from fumehood.runtimes.layers.entries import LayerEntry
from fumehood.runtimes.layers.reader import StackReader
from fumehood.runtimes.layers.store import LayerStore, Lease

_TYPES = {"file": stat.S_IFREG, "directory": stat.S_IFDIR, "symlink": stat.S_IFLNK}


def version_in(reader: StackReader, entry: LayerEntry | None) -> Version | None:
    """What a review knows of an entry. Owners, set-id bits and attributes are left behind here."""
    if not entry or entry.kind not in _TYPES:
        return None
    mode, link = _TYPES[entry.kind] | entry.mode & 0o777, entry.link * (entry.kind == "symlink")
    plain = Entry(entry.path, mode, entry.size, entry.modified_ns, 0, 0, link)
    return Version(plain, lambda: reader.open(entry.path))


def add_layer(
    store: LayerStore, lease: Lease, versions: Mapping[str, Version | None], below: Stack = ()
) -> Stack:
    """Return `below` with one more layer, which sets these paths or deletes them."""
    covering = Subtrees(name for name, version in versions.items() if not is_folder(version))
    kept = {name: v for name, v in versions.items() if not covering.contains_parent_of(name)}
    return (*below, store.add(lease, _entries(kept), below=below))


def _entries(
    versions: Mapping[str, Version | None],
) -> Iterator[tuple[LayerEntry, BinaryIO | None]]:
    for name in sorted(versions, key=lambda name: name.replace("/", "\0")):
        version = versions[name]
        if not version or (kind := version.entry.kind) == "other":
            yield LayerEntry(name, "whiteout"), None
            continue
        entry = LayerEntry(name, kind, version.permissions, modified_ns=version.entry.modified_ns)
        if kind == "file":
            with version.open() as content:
                yield entry._replace(size=version.entry.size), content
        else:
            yield entry._replace(link=version.entry.link), None
