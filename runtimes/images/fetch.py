"""Brings an image into the store: whole and verified, or not at all."""

import contextlib
import hashlib
import json
import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn

from fumehood.policies.disk import Stack
from fumehood.policies.errors import StateError
from fumehood.policies.hosts import HostVerdict
from fumehood.runtimes.ids import is_host_root
from fumehood.runtimes.images import archives, manifests, tar_layers
from fumehood.runtimes.images.downloads import Downloads
from fumehood.runtimes.images.errors import ImageError
from fumehood.runtimes.images.manifests import Blob, ImageParts
from fumehood.runtimes.images.reference import Reference
from fumehood.runtimes.images.store import ImageStore
from fumehood.runtimes.images.stored import UNFINISHED, StoredImage, name_hash
from fumehood.runtimes.layers.owners import Owners
from fumehood.runtimes.layers.reader import StackReader
from fumehood.runtimes.layers.store import Lease


def from_registry(
    store: ImageStore, reference: Reference, bounds: HostVerdict | None = None
) -> StoredImage:
    # Imported late: requests is slow to load, and only a pull needs it.
    from fumehood.runtimes.images.registry import open_remote  # noqa: PLC0415

    with open_remote(reference, bounds) as parts:
        return install(store, parts, str(reference))


def from_packed(store: ImageStore, path: str, name: str | None, stamp: str = "") -> StoredImage:
    """Import a layout or an archive. With no `name`, use the first that it was saved with."""
    with archives.open_packed(path) as parts:
        if not name and not parts.names:
            raise unnamed()
        return install(store, parts, name or str(Reference.parse(parts.names[0])), stamp)


def from_root(store: ImageStore, path: str, name: str | None) -> StoredImage:
    if not name:
        raise unnamed()
    with archives.open_root(path, store.folder) as parts:
        return install(store, parts, name)


def from_v1(store: ImageStore, name: str) -> bool:
    """Turn an image of `images/v1` into one layer, all of it root's. False if there is none."""
    with store.v1.opened(name) as found:
        if not found:
            return False
        entry, root = found
        with (
            archives.open_root(str(root), store.folder, keeps_owners=False) as parts,
            store.layers.lease() as lease,
        ):
            config, layers = unpack(store, lease, parts, name)
            store.add(entry._replace(config={**config, **entry.config}, layers=layers))
    return True


def unnamed() -> ImageError:
    return ImageError("it has no name of its own. Fix: give one after the path")


def install(store: ImageStore, parts: ImageParts, name: str, stamp: str = "") -> StoredImage:
    with store.layers.lease() as lease:
        config, layers = unpack(store, lease, parts, name)
        size = store.layers.size(layers)
        store.add(
            entry := StoredImage(name, parts.digest, time.time(), config, layers, size, stamp)
        )
    return entry


def unpack(
    store: ImageStore, lease: Lease, parts: ImageParts, name: str
) -> tuple[dict[str, object], Stack]:
    """Store the layers that are not there yet. Return the image's config and its stack."""
    config = manifests.parse(manifests.Config, parts.config)
    diff_ids = config.rootfs.diff_ids or []
    if not config.runs_here:
        raise manifests.wrong_platform(str(config))
    if len(diff_ids) != len(parts.layers):
        raise ImageError("its manifest and its config differ in layers. Fix: build it again")
    if (total := sum(blob.size for blob in parts.layers)) > tar_layers.MAX_BYTES:
        raise tar_layers.too_large(f"{tar_layers.MAX_BYTES} bytes")
    pairs = list(zip(parts.layers, diff_ids, strict=True))
    lacking = _lacking(store, pairs)
    bar = _progress_bar()
    task = bar.add_task("", total=total, completed=total - sum(blob.size for blob in lacking))
    with bar, Downloads(store.folder, partial(bar.advance, task)) as downloads:
        downloads.begin(lacking if parts.is_remote else ())
        builder, unfinished = _StackBuilder(store, lease, downloads), UNFINISHED + name_hash(name)
        try:
            for number, (pair, ids) in enumerate(zip(pairs, _ids_of(diff_ids), strict=True), 1):
                bar.update(task, description=f"{os.path.basename(name):.40} {number}/{len(pairs)}")
                builder.add(*pair, *ids)
        except BaseException:
            if parts.is_remote and builder.stack:  # the next pull goes on from here
                with contextlib.suppress(OSError, StateError):
                    store.layers.set_ref(unfinished, builder.stack)
            raise
    store.layers.drop_ref(unfinished)
    return json.loads(parts.config), builder.stack


def _ids_of(diff_ids: Iterable[str]) -> Iterator[tuple[str, str]]:
    """The two ids that each layer may be stored under."""
    chain = ""
    for diff_id in diff_ids:
        yield _layer_id("diff", diff_id), (chain := _layer_id("chain", chain, diff_id))


def _lacking(store: ImageStore, pairs: Sequence[tuple[Blob, str]]) -> list[Blob]:
    ids = _ids_of(diff_id for _, diff_id in pairs)
    is_stored = [any(map(store.layers.has, each)) for each in ids]
    lacking = (pair for pair, has in zip(pairs, is_stored, strict=True) if not has)
    first: dict[str, Blob] = {}
    for blob, diff_id in lacking:
        first.setdefault(diff_id, blob)
    return list(first.values())


class _StackBuilder:
    """Stores an image's layers, the lowest first.

    A layer's id comes from its diff id, so that any image can share it. If what it holds depends
    on the layers below it, as when it writes through one of their links, theirs count too.
    """

    def __init__(self, store: ImageStore, lease: Lease, downloads: Downloads) -> None:
        self._store, self._lease, self._usage = store, lease, tar_layers.Usage()
        self._downloads = downloads
        self.stack: Stack = ()

    def add(self, blob: Blob, diff_id: str, own_id: str, chain: str) -> None:
        # A few digits are enough to keep two pulls from storing one layer at once.
        with self._store.lock(f"layer-{own_id[:3]}"):
            if layer := next(self._leased(own_id, chain), None):
                self._usage.file_bytes += self._store.layers.size([layer])
                self._usage.check()
            else:
                layer = self._fetch(blob, diff_id, own_id, chain)
        # overlayfs refuses a layer that comes twice, and the higher one gives the same files.
        self.stack = (*(lower for lower in self.stack if lower != layer), layer)

    def _leased(self, *layers: str) -> Iterator[str]:
        for layer in filter(self._store.layers.has, layers):
            try:
                self._lease.add([layer])
            except StateError:  # it was collected just now
                continue
            yield layer

    def _fetch(self, blob: Blob, diff_id: str, own_id: str, chain: str) -> str:
        folder, layers = self._store.folder, self._store.layers
        with self._downloads.take(blob) as file:
            lower = StackReader(layers, self.stack)
            with tar_layers.read_layer(file, diff_id, lower, self._usage, folder) as tree:
                # How an ordinary user's layers are unpacked depends on each sandbox's user.
                owners = Owners("foreign") if is_host_root() else None
                layer = chain if tree.depends_on_lower else own_id
                return layers.add(self._lease, tree.entries(), layer, owners)


def _layer_id(*words: str) -> str:
    return hashlib.sha256(" ".join(words).encode()).hexdigest()


def _progress_bar() -> Progress:
    """A progress bar that is shown only on a terminal."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        DownloadColumn(binary_units=True),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not (sys.stderr and sys.stderr.isatty()),
    )
