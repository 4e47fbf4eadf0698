"""Writes layers and their forms. Each is made in a lease's draft, and appears by one rename."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import BinaryIO, NamedTuple

from fumehood.policies.errors import StateError
from fumehood.runtimes.layers import layout
from fumehood.runtimes.layers.arranging import Arrangement
from fumehood.runtimes.layers.contents import Contents, tool_for
from fumehood.runtimes.layers.entries import LayerEntry
from fumehood.runtimes.layers.leases import Lease
from fumehood.runtimes.layers.manifest import Item, Manifest, with_hard_links, write_manifest
from fumehood.runtimes.layers.merging import MergedView
from fumehood.runtimes.layers.owners import Owners
from fumehood.runtimes.layers.packing import PACKED, FileSlice, Packer, ShortContentError
from fumehood.runtimes.layers.syncing import sync_form, sync_layer
from fumehood.runtimes.layers.tool import NoMarksError, Tool, opened_folder
from fumehood.runtimes.layers.trees import remove_tree
from fumehood.runtimes.layers.unpacking import form_name, resized, unpack


class Source(NamedTuple):
    """Where the contents of a new layer come from."""

    folder: int  # the items' sources are relative to this descriptor
    tool: Tool  # with rights over both that and the new layer
    open: Callable[[Item], FileSlice | None]  # gives None if a live file is gone
    flags: int = 0


@contextlib.contextmanager
def new_layer(lease: Lease, layer: str, is_synced: bool = False) -> Iterator[str]:
    """A folder to write a layer in, which is published unless the block fails."""
    with lease.draft() as draft:
        os.mkdir(draft, 0o700)
        yield draft
        if is_synced:
            sync_layer(draft)
        lease.publish(draft, layer)


def write_items(
    draft: str, items: Sequence[Item], source: Source, owners: Owners | None
) -> list[Item]:
    """Write a layer, unpacked if it has `owners` and can be. Returns the items as written."""
    items = with_hard_links(items)
    written = _unpack_if_possible(draft, items, source, owners) or _pack(draft, items, source)
    _finish(draft, written)
    return written


def write_stream(
    draft: str,
    entries: Iterable[tuple[LayerEntry, BinaryIO | None]],
    below: MergedView,
    owners: Owners | None,
) -> None:
    """The contents are packed first, since only the last entry settles what the layer has."""
    arrangement = Arrangement(below.lookup)
    with open(f"{draft}/{PACKED}", "xb") as file:
        packer = Packer(file)
        for number, (entry, content) in enumerate(entries):
            if entry.kind != "file":
                arrangement.put(Item(entry))
                continue
            try:
                size = max(entry.size, 0)
                arrangement.put(Item(entry, PACKED, packer.add(content, size), number))
            except ShortContentError:
                raise StateError(f"{entry.path!r} ended before its {entry.size} bytes.") from None
        packer.finish()
    items = with_hard_links(list(arrangement.items()))
    with opened_folder(draft) as folder, tool_for([owners]) as tool:
        if _unpack_if_possible(draft, items, Source(folder, tool, lambda _: None), owners):
            os.unlink(f"{draft}/{PACKED}")
    _finish(draft, items)


def write_merged(
    root: str, draft: str, stack: Sequence[str], owners: Owners | None, keeps_marks: bool
) -> None:
    """Write one layer that does what `stack` does. Without marks, it can only be a lowest one."""
    view = MergedView([Manifest(layout.layer_folder(root, layer)) for layer in stack])
    with Contents(root) as contents:
        items = []
        for _, (level, position), is_opaque in view.merge():
            entry, offset = view.manifests[level].read(position)
            if entry.is_opaque != (is_opaque and keeps_marks):
                entry = entry._replace(is_opaque=not entry.is_opaque)
            if keeps_marks or entry.kind != "whiteout":
                items.append(contents.item(stack[level], entry, offset))
        involved = [owners, *(contents.form(layer)[1] for layer in stack)]
        with opened_folder(root) as folder, tool_for(involved) as tool:
            write_items(draft, items, Source(folder, tool, contents.open), owners)


def add_form(root: str, lease: Lease, layer: str, owners: Owners) -> None:
    """Unpack a stored layer for `owners`.

    Raises:
        NoMarksError: The store's file system cannot hold this layer unpacked.
    """
    stored = layout.layer_folder(root, layer)
    with Contents(root) as contents, lease.draft() as draft, opened_folder(root) as folder:
        items = with_hard_links([contents.item(layer, *each) for each in Manifest(stored)])
        with tool_for([owners, contents.form(layer)[1]]) as tool:
            unpack(tool, items, folder, draft, owners)
        sync_form(draft, Manifest(stored), owners)
        os.rename(draft, f"{stored}/{form_name(owners)}")


def _unpack_if_possible(
    draft: str, items: Sequence[Item], source: Source, owners: Owners | None
) -> list[Item] | None:
    if not owners:
        return None
    form = f"{draft}/{form_name(owners)}"
    try:
        return unpack(source.tool, items, source.folder, form, owners, source.flags)
    except NoMarksError:
        remove_tree(form)
        return None


def _pack(draft: str, items: Sequence[Item], source: Source) -> list[Item]:
    offsets, sizes = {}, {}
    with open(f"{draft}/{PACKED}", "xb") as file:
        packer = Packer(file)
        for item in items:
            if item.entry.kind == "file":
                sizes[item.entry.path] = -1
                if content := source.open(item):
                    with content:
                        sizes[item.entry.path] = content.size
                        offsets[item.entry.path] = packer.add(content, content.size)
        packer.finish()
    return [
        resized(item, sizes)._replace(offset=offsets.get(item.entry.link or item.entry.path, 0))
        for item in items
    ]


def _finish(draft: str, items: Sequence[Item]) -> None:
    write_manifest(draft, items)
    if items[0].entry.is_opaque:
        layout.touch(f"{draft}/{layout.HIDES_ALL}")
