"""What the store remembers of a host folder: its layers, and the listing that they match."""

import contextlib
import json
import os
import time
import zlib
from typing import NamedTuple

from fumehood.policies.disk import Stack
from fumehood.runtimes.layers import layout
from fumehood.runtimes.layers.leases import Lease
from fumehood.runtimes.layers.syncing import is_synced

UNUSED_SECONDS = 7 * 24 * 3600


class FolderCache(NamedTuple):
    path: str
    stack: Stack = ()
    listing: bytes = b""


def read_cache(root: str, name: str, with_listing: bool = True) -> FolderCache | None:
    """None if there is none, or if a crash of the machine may have spoiled it."""
    try:
        with open(f"{root}/{layout.CACHES}/{name}", "rb") as file:
            path, stack, boot, checksum = json.loads(file.readline())
            listing = file.read() if with_listing else b""
    except (FileNotFoundError, ValueError, TypeError):
        return None
    if with_listing and zlib.crc32(listing) != checksum:
        return None
    if boot != layout.boot_id() and not all(is_synced(layout.layer_folder(root, s)) for s in stack):
        return None
    return FolderCache(path, tuple(stack), listing)


def write_cache(root: str, lease: Lease, name: str, cache: FolderCache) -> None:
    """The lease must hold the cache's layers."""
    header = json.dumps([cache.path, cache.stack, layout.boot_id(), zlib.crc32(cache.listing)])
    with lease.draft() as draft:
        with open(draft, "xb") as file:
            file.write(f"{header}\n".encode())
            file.write(cache.listing)
        os.rename(draft, f"{root}/{layout.CACHES}/{name}")


def note_use(root: str, name: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.utime(f"{root}/{layout.CACHES}/{name}")


def expire_caches(root: str, unused_seconds: float) -> None:
    """Remove those that are spoiled or unused, or whose folder is gone."""
    for name in layout.names_in(f"{root}/{layout.CACHES}"):
        path = f"{root}/{layout.CACHES}/{name}"
        with contextlib.suppress(FileNotFoundError):
            is_unused = time.time() - os.stat(path).st_mtime >= unused_seconds
            cache = read_cache(root, name, with_listing=False)
            if is_unused or not cache or not os.path.isdir(cache.path):
                os.unlink(path)
