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
    freed, is_done = 0, False
    while not is_done:
        garbage, is_done = _set_aside(root)
        for path in garbage:
            with contextlib.suppress(NotADirectoryError):
                freed += measure_tree(path)[0]
            remove_tree(path)
    return freed


def _set_aside(root: str) -> tuple[list[str], bool]:
    """Move unneeded layers among the drafts. Return all that can go, and whether that is all."""
    partial, failure = f"{root}/{layout.PARTIAL}", None
    # Nothing can take up a layer meanwhile, so what is not needed now never will be.
    with layout.store_lock(root, fcntl.LOCK_EX):
        leases = _live_leases(root)
        try:
            for name in _unneeded(root, leases):
                os.rename(f"{root}/{layout.LAYERS}/{name}", f"{partial}/{layout.new_name()}")
        except OSError as error:  # on a full disk, a folder takes only so many more names
            failure = error
        names = [name for name in os.listdir(partial) if name.partition(".")[0] not in leases]
    if failure and not names:
        raise failure
    return [f"{partial}/{name}" for name in names], not failure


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
