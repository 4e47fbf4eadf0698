"""Takes a host folder as layers, so that nothing done on the host changes a sandbox's base."""

import contextlib
import errno
import functools
import os
from collections.abc import Iterable

from fumehood.policies.disk import Stack
from fumehood.runtimes.layers import layout, tracking, writing
from fumehood.runtimes.layers.entries import LayerEntry
from fumehood.runtimes.layers.folder_caches import FolderCache, note_use, read_cache, write_cache
from fumehood.runtimes.layers.leases import LayerGoneError, Lease
from fumehood.runtimes.layers.manifest import Item, key_of
from fumehood.runtimes.layers.owners import Owners
from fumehood.runtimes.layers.plain_tree import PlainTree
from fumehood.runtimes.layers.store import LayerStore
from fumehood.runtimes.layers.tool import HAS_TOOL, IS_LIVE, Tool, opened_folder

_LARGE_BYTES = 2**31
_SPARE_BYTES = 2**26  # old versions that a cache may keep, beyond the folder's own size


def host_folder_stack(
    store: LayerStore, lease: Lease, path: str, leave_out: Iterable[str], owners: Owners | None
) -> Stack:
    """Layers that hold the folder as it is now, and that the lease then has.

    Every file belongs to 0:0 and has no set-id bit. Mounts, sockets, devices, the state folder and
    what the caller cannot read are left out. Only what changed since the last call is copied.

    Args:
        leave_out: Paths to leave out, either absolute or relative to `path`.
        owners: Unpack new layers for these. Otherwise they are packed.
    """
    real = os.path.realpath(path)
    skipped = _keys_inside([path, real], [*leave_out, str(store.folder.parent.parent)])
    skipped = sorted({*skipped, *_keys_inside([real], [str(store.folder.parent)])})
    name = layout.hashed_name(real, *(key.hex() for key in skipped))
    # The tool has only the caller's rights here, so it cannot read more than the caller can.
    with layout.explained(store.root, real), opened_folder(real) as folder, Tool() as tool:
        tree = tracking.ToolTree(tool, folder, IS_LIVE) if HAS_TOOL else PlainTree(folder)
        seen = _leased_cache(store, lease, name, real)
        listing, size = tree.listing(skipped)
        if listing == seen.listing and seen.stack:
            note_use(store.root, name)
            return seen.stack
        layout.make_folders(store.root)
        with layout.making(store.root, name):
            if (cache := _leased_cache(store, lease, name, real)) != seen:
                listing, size = tree.listing(skipped)  # that one may be newer than the first
            if listing == cache.listing and cache.stack:
                return cache.stack
            if store.size(cache.stack) > 2 * size + _SPARE_BYTES:
                cache = FolderCache(real)
            source = writing.Source(
                folder, tool, functools.partial(tracking.open_item, tree), IS_LIVE
            )
            cache = _updated(store, lease, cache, tree, listing, source, owners)
            write_cache(store.root, lease, name, cache)
            return cache.stack


def _keys_inside(tops: list[str], paths: list[str]) -> list[bytes]:
    relative = (os.path.relpath(os.path.join(top, path), top) for top in tops for path in paths)
    return [key_of(path) for path in relative if path.partition("/")[0] not in (".", "..")]


def _leased_cache(store: LayerStore, lease: Lease, name: str, path: str) -> FolderCache:
    with contextlib.suppress(LayerGoneError):
        if cache := read_cache(store.root, name):
            lease.add(cache.stack)
            return cache
    return FolderCache(path)


def _updated(
    store: LayerStore,
    lease: Lease,
    cache: FolderCache,
    tree: tracking.Tree,
    listing: bytes,
    source: writing.Source,
    owners: Owners | None,
) -> FolderCache:
    if not listing:
        raise OSError(errno.EACCES, os.strerror(errno.EACCES), cache.path)
    changed, missed, newest_ns = tracking.delta(tree, cache.listing, listing, is_live=True)
    if not changed:  # only the order differs
        return cache._replace(listing=listing)
    below = store.view(cache.stack)
    items = [_plain(i) for i in changed if i.entry.kind != "whiteout" or below.lookup(i.source)]
    _announce_if_large(cache.path, sum(item.entry.size for item in items))
    # After this, a change either is in the copy or gets a ctime that the next listing notices.
    tracking.wait_for_next_tick(newest_ns)
    with writing.new_layer(lease, layer := layout.new_name()) as draft:
        written = writing.write_items(draft, items, source, owners)
    for item, result in zip(items, written, strict=True):
        if result.entry.kind == "whiteout" != item.entry.kind:
            missed.add(key_of(item.source))
    listing = tracking.without(listing, missed) if missed else listing
    return FolderCache(cache.path, store.extend(lease, cache.stack, layer), listing)


def _announce_if_large(path: str, size: int) -> None:
    if size >= _LARGE_BYTES:
        import logging  # noqa: PLC0415 (slow to load)

        logging.getLogger("fumehood").warning(
            "copying %.1f GiB of %s for the overlay. Later starts copy only what has changed, "
            "and what filesystem.hide names is left out.",
            size / 2**30,
            path,
        )


def _plain(item: Item) -> Item:
    path, kind, mode, _, _, size, modified_ns, link, _, xattrs = item.entry
    xattrs = xattrs and {name: value for name, value in xattrs.items() if name.startswith("user.")}
    fields = path, kind, mode & 0o1777, 0, 0, size, modified_ns, link, False, xattrs
    return item._replace(entry=LayerEntry(*fields))
