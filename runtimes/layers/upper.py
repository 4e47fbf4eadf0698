"""Commits an overlay's upper folder to the store, again and again, while it stays mounted."""

import functools
import threading
from collections.abc import Callable

from fumehood.policies.disk import Volume
from fumehood.policies.mounts import IdMaps
from fumehood.runtimes.layers import layout, tracking, writing
from fumehood.runtimes.layers.attributes import NOBODY, from_disk, to_disk, xattrs_from_upper
from fumehood.runtimes.layers.entries import LayerEntry
from fumehood.runtimes.layers.leases import Lease
from fumehood.runtimes.layers.manifest import Item
from fumehood.runtimes.layers.merging import MergedView
from fumehood.runtimes.layers.owners import Owners
from fumehood.runtimes.layers.store import LayerStore
from fumehood.runtimes.layers.tool import IS_UPPER, MAY_LINK, Tool, opened_folder


class Upper:
    """The upper folder of the mount that shows `volume`. Nothing in it is trusted.

    Args:
        folder: It may be /proc/PID/fd/N/..., and need not be on the store's file system.
        owners: How the volume's layers are unpacked.
        ids: From the layers' ids to those in `folder`, as seen after `owners.stage_steps`.
    """

    def __init__(
        self, store: LayerStore, folder: str, owners: Owners, ids: IdMaps, volume: Volume
    ) -> None:
        self._store, self._folder, self._owners, self._volume = store, folder, owners, volume
        # A last commit gives the files that it links the layer's owners, and may then be killed.
        also = owners.maps if owners.kind == "foreign" else IdMaps((), ())
        self._uid, self._gid = from_disk(ids.uids + also.uids), from_disk(ids.gids + also.gids)
        self._listing = b""
        self._is_finished = False
        self._lease = store.lease()  # the next commit builds on the last, whoever else has that
        self._tool: Tool | None = None
        self._lock = threading.Lock()

    def commit(self, lease: Lease, is_last: bool = False) -> Volume:
        """The volume with all that was written so far. The lease gets its layers.

        Nothing may write to the folder meanwhile. If nothing changed, there is no new layer.

        Args:
            is_last: Nothing will ever write to it again, so files are linked and not copied.

        Raises:
            StateError: The store is full, or the folder is over a limit. Nothing is lost.
        """
        with self._lock, layout.explained(self._store.root):
            if not self._is_finished:
                with opened_folder(self._folder) as folder:
                    self._commit(folder, IS_UPPER | (MAY_LINK if is_last else 0))
                self._is_finished = is_last
            lease.add(self._volume.stack)
            return self._volume

    def close(self) -> None:
        with self._lock:
            self._lease.close()
            if self._tool:
                self._tool.close()

    def _commit(self, folder: int, flags: int) -> None:
        self._tool = self._tool or Tool(self._owners.stage_steps)
        tree = tracking.ToolTree(self._tool, folder, flags)
        listing = tree.listing()[0]
        if listing == self._listing:
            return
        changed, _, newest_ns = tracking.delta(tree, self._listing, listing, is_live=False)
        below = functools.cache(lambda: self._store.view(self._volume.stack))
        items = [self._as_seen(item, below) for item in changed]
        if len(items) > 1 or (items and _look(items[0].entry) != _look(below().lookup(""))):
            source = writing.Source(
                folder, self._tool, functools.partial(tracking.open_item, tree), flags
            )
            self._add_layer(items, source)
        self._listing = listing
        if not flags & MAY_LINK:
            tracking.wait_for_next_tick(newest_ns)

    def _add_layer(self, items: list[Item], source: writing.Source) -> None:
        with self._store.lease() as working:
            with writing.new_layer(working, layer := layout.new_name()) as draft:
                writing.write_items(draft, items, source, self._owners)
            changes = self._store.extend(working, self._volume.changes, layer)
            kept = self._store.lease()  # a new one, so that layers that were merged can go
            kept.add(changes)
        self._lease.close()
        self._lease, self._volume = kept, self._volume._replace(changes=changes)

    def _as_seen(self, item: Item, below: Callable[[], MergedView]) -> Item:
        entry = item.entry
        if entry.kind == "whiteout":
            return item
        uid, gid = self._uid(entry.uid), self._gid(entry.gid)
        # Where several owners are written alike, a file keeps the one that it had.
        if self._owners.kind == "single" or NOBODY in (uid, gid):
            lower = below().lookup(entry.path)
            if lower and lower.kind == entry.kind and (entry.path or self._volume.stack):
                disk_uid, disk_gid = map(to_disk, self._owners.maps)
                uid = lower.uid if disk_uid(lower.uid) == disk_uid(uid) else uid
                gid = lower.gid if disk_gid(lower.gid) == disk_gid(gid) else gid
        xattrs = xattrs_from_upper(entry.xattrs, self._uid, self._gid) if entry.xattrs else {}
        if xattrs and self._owners == ("single", 0, self._owners.gid):  # only root may chown
            uid, gid = _noted(xattrs, "uid", uid), _noted(xattrs, "gid", gid)
        return item._replace(entry=entry._replace(uid=uid, gid=gid, xattrs=xattrs))


def _noted(xattrs: dict[str, bytes], kind: str, otherwise: int) -> int:
    """Take out the id that the guest noted in place of a chown (runtimes/guest/src/owners.c)."""
    text = xattrs.pop(f"user.fumehood.{kind}", b"")
    return int(text) if text.isdigit() and len(text) < 10 else otherwise


def _look(entry: LayerEntry | None) -> LayerEntry | None:
    """The top's time says only when the upper was made."""
    return entry and entry._replace(modified_ns=0)
