"""Gets a layer onto the disk, so that a power cut cannot leave a ref to files that never were."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterable, Mapping

from fumehood.runtimes.layers import layout
from fumehood.runtimes.layers.contents import forms_in, tool_for
from fumehood.runtimes.layers.manifest import MANIFEST, Manifest
from fumehood.runtimes.layers.owners import Owners
from fumehood.runtimes.layers.packing import PACKED
from fumehood.runtimes.layers.tool import opened_folder
from fumehood.runtimes.layers.unpacking import in_form

# Up to this many, each file is synced. A syncfs also waits for all that other programs wrote.
_FEW_ENTRIES = 300
_THREADS = 5
_WRITE = 2  # SYNC_FILE_RANGE_WRITE


def is_synced(folder: str) -> bool:
    return os.access(f"{folder}/{layout.SYNCED}", os.F_OK)


def sync_layer(folder: str) -> None:
    names = os.listdir(folder)
    own = [".", *({MANIFEST, layout.SOURCES, PACKED} & {*names})]
    forms = {name: owners for name, owners in forms_in(folder).items() if owners}
    _sync(folder, own, forms, Manifest(folder))
    layout.touch(f"{folder}/{layout.SYNCED}")


def sync_form(form: str, manifest: Manifest, owners: Owners) -> None:
    _sync(form, [], {".": owners}, manifest)


def _sync(top: str, files: list[str], forms: Mapping[str, Owners], manifest: Manifest) -> None:
    with opened_folder(top) as folder, tool_for(forms.values()) as tool:

        def apply(action: Callable[[int], None], paths: Iterable[str]) -> None:
            for path in paths:
                descriptor = tool.open_trusted(folder, path)
                try:
                    action(descriptor)
                finally:
                    os.close(descriptor)

        if forms and manifest.count > _FEW_ENTRIES:
            apply(_sync_file_system, ["."])
            return
        folders = [*forms]
        for entry, _ in manifest if forms else ():
            if entry.kind in ("file", "directory"):
                paths = (f"{form}/{in_form(entry.path)}" for form in forms)
                (files if entry.kind == "file" else folders).extend(paths)
        # With all writes under way, one commit of the file system's journal serves every file.
        apply(_start_writing, files if forms else ())
        _in_threads(functools.partial(apply, os.fsync), [*files, *folders])


def _in_threads(work: Callable[[Iterable[str]], None], paths: list[str]) -> None:
    """Each fsync ends with a flush of the disk's cache, and those that wait together share one."""
    pending, failures, helpers = iter(paths), [], []

    def share() -> None:
        try:
            work(pending)
        except Exception as error:
            failures.append(error)

    with contextlib.suppress(RuntimeError):  # no thread can start while the program exits
        for _ in range(min(len(paths) // 4, _THREADS)):
            (helper := threading.Thread(target=share)).start()
            helpers.append(helper)
    try:
        share()
    finally:
        for helper in helpers:
            helper.join()
    if failures:
        raise failures[0]


def _start_writing(descriptor: int) -> None:
    with contextlib.suppress(OSError):
        _call_libc("sync_file_range", descriptor, 0, 0, _WRITE)


def _sync_file_system(descriptor: int) -> None:
    _call_libc("syncfs", descriptor)


def _call_libc(name: str, *numbers: int) -> None:
    import ctypes  # noqa: PLC0415 (slow to load, and most starts sync nothing)

    if ctypes.CDLL(None, use_errno=True)[name](*map(ctypes.c_long, numbers)):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
