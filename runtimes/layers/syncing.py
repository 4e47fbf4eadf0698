"""Gets a layer onto the disk, so that a power cut cannot leave a ref to files that never were."""

import ctypes
import os

from fumehood.runtimes.layers import layout
from fumehood.runtimes.layers.contents import forms_in, tool_for
from fumehood.runtimes.layers.manifest import MANIFEST, Manifest
from fumehood.runtimes.layers.owners import Owners
from fumehood.runtimes.layers.packing import PACKED
from fumehood.runtimes.layers.tool import opened_folder
from fumehood.runtimes.layers.unpacking import in_form

# Up to this many, each file is synced. A syncfs also waits for all that other programs wrote.
_FEW_ENTRIES = 300
_SYNC_FILE_RANGE_WRITE = 2


def is_synced(folder: str) -> bool:
    return os.access(f"{folder}/{layout.SYNCED}", os.F_OK)


def sync_layer(folder: str) -> None:
    for name, owners in forms_in(folder).items():
        if owners:
            sync_form(f"{folder}/{name}", Manifest(folder), owners)
    for name in {*os.listdir(folder)} & {MANIFEST, layout.SOURCES, PACKED}:
        layout.sync_path(f"{folder}/{name}")
    layout.sync_path(folder)
    layout.touch(f"{folder}/{layout.SYNCED}")


def sync_form(form: str, manifest: Manifest, owners: Owners) -> None:
    if manifest.count > _FEW_ENTRIES:
        _sync_file_system(form)
        return
    paths = [in_form(entry.path) for entry, _ in manifest if entry.kind in ("file", "directory")]
    with opened_folder(form) as folder, tool_for([owners]) as tool:
        # With all writes under way first, the disk takes them together and not one at a time.
        for step in (_start_writing, os.fsync):
            for path in reversed(paths):
                descriptor = tool.open_trusted(folder, path)
                try:
                    step(descriptor)
                finally:
                    os.close(descriptor)
    layout.sync_path(form)


def _start_writing(descriptor: int) -> None:
    whole = ctypes.c_int64(0)  # as an offset and a length
    ctypes.CDLL(None).sync_file_range(descriptor, whole, whole, _SYNC_FILE_RANGE_WRITE)


def _sync_file_system(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    finally:
        os.close(descriptor)
