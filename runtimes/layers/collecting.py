"""Removes what no ref, lease or cache needs. It makes no file, so it works on a full disk."""

import contextlib
import fcntl
import os

from fumehood.runtimes.layers import layout
from fumehood.runtimes.layers.folder_caches import expire_caches, read_cache
from fumehood.runtimes.layers.refs import all_refs
from fumehood.runtimes.layers.trees import measure_tree, remove_tree


def collect(root: str, cache_seconds: float) -> int:
    if not os.path.isdir(f"{root}/{layout.LEASES}"):
        return 0
    expire_caches(root, cache_seconds)
    for name in layout.names_in(f"{root}/{layout.LOCKS}"):
        layout.remove_if_unlocked(f"{root}/{layout.LOCKS}/{name}")
    partial = f"{root}/{layout.PARTIAL}"
    # Nothing can take up a layer meanwhile, so what is not needed now never will be.
    with layout.store_lock(root, fcntl.LOCK_EX):
        leases = _live_leases(root)
        for name in _unneeded(root, leases):
            _set_aside(f"{root}/{layout.LAYERS}/{name}", f"{partial}/{name}.{layout.new_name()}")
        garbage = [name for name in os.listdir(partial) if name.partition(".")[0] not in leases]
    freed = 0
    for name in garbage:
        with contextlib.suppress(NotADirectoryError):
            freed += measure_tree(f"{partial}/{name}")[0]
        remove_tree(f"{partial}/{name}")
    return freed


def _live_leases(root: str) -> set[str]:
    folder = f"{root}/{layout.LEASES}"
    return {
        name for name in os.listdir(folder) if not layout.remove_if_unlocked(f"{folder}/{name}")
    }


def _unneeded(root: str, leases: set[str]) -> set[str]:
    # Leases are read first. One may close at any moment, but only after it has handed its layers
    # to a ref or a cache, and those are then seen.
    needed = {
        name for lease in leases for name in layout.words_in(f"{root}/{layout.LEASES}/{lease}")
    }
    stacks = [ref.layers for ref in all_refs(root)]
    for name in layout.names_in(f"{root}/{layout.CACHES}"):
        if cache := read_cache(root, name, with_listing=False):
            stacks.append(cache.stack)
    needed.update(layout.name_of(layer) for stack in stacks for layer in stack)
    return {
        name
        for name in {*os.listdir(f"{root}/{layout.LAYERS}")} - needed
        if not needed.issuperset(layout.sources_of(root, name) or [name])
    }


def _set_aside(layer: str, trash: str) -> None:
    try:
        os.rename(layer, trash)
    except OSError:  # even a new name can need space
        remove_tree(layer)
