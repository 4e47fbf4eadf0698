"""What builds keep for later ones: each RUN's layers, cache mounts, and images with no tag.

A step is a ref in the layer store, named after a hash of all that it depends on. Each of the three
expires when it has been unused for `keep_for`, as do the layers of a pull that failed. Every
function here blocks.
"""

import contextlib
from pathlib import Path

from fumehood.policies.disk import Stack
from fumehood.runtimes.images.stored import UNFINISHED
from fumehood.runtimes.layers import layout, shared_volumes
from fumehood.runtimes.layers.leases import LayerGoneError
from fumehood.runtimes.layers.store import LayerStore, Lease

CACHE_MOUNTS = "cache-"  # the start of their volumes' names

_STEPS = "build/"
_UNNAMED = "localhost/fumehood-build:"


def unnamed_image(digest: str) -> str:
    return _UNNAMED + digest.partition(":")[2][:24]


def making(store: LayerStore, key: str) -> contextlib.AbstractContextManager[None]:
    layout.make_folders(store.root)
    return layout.making(store.root, f"step-{key}")


def find(store: LayerStore, lease: Lease, key: str, below: Stack) -> Stack | None:
    """The layers that a step added to `below`, which join the lease."""
    if ref := store.ref(_STEPS + key):
        with contextlib.suppress(LayerGoneError):  # it was pruned just now
            lease.add(ref.layers)
            store.note_use(ref.name)
            return ref.layers[len(below) :]
    return None


def keep(store: LayerStore, key: str, layers: Stack) -> None:
    store.set_ref(_STEPS + key, layers)


def prune(state_dir: Path, unused_seconds: float) -> int:
    """Return how many entries went. `LayerStore.collect` then frees their files."""
    store, removed = LayerStore(state_dir), 0
    for ref in store.refs():
        is_cached = ref.name.startswith((_STEPS, UNFINISHED))
        is_cached |= str(ref.data.get("name")).startswith(_UNNAMED)
        if is_cached and store.unused_seconds(ref.name) >= unused_seconds:
            store.drop_ref(ref.name)
            removed += 1
    return removed + shared_volumes.remove(store, CACHE_MOUNTS, unused_seconds)
