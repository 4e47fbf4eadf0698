"""Removes and measures folders that a sandbox wrote, whatever their owners, modes and depth."""

import contextlib
import errno
import os
import shutil
import struct
from collections.abc import Iterator

from fumehood.runtimes.layers.owners import Owners
from fumehood.runtimes.layers.tool import HAS_TOOL, Operation, Tool, ToolEndedError, opened_folder

_FEW_NAMES = 100  # to remove more than these in Python takes longer than to start the tool


def remove_tree(path: str) -> None:
    """Remove `path`, if it is there. No link is followed, and no mount is entered.

    Raises:
        OSError: Something could not be removed.
    """
    parent, name = os.path.split(os.path.abspath(path))
    with contextlib.suppress(FileNotFoundError), opened_folder(parent) as folder:
        try:
            _remove_few(folder, name, iter(range(_FEW_NAMES)))
        except OSError:
            if HAS_TOOL:
                _with_every_right(Operation.REMOVE, folder, name, path)
            else:
                shutil.rmtree(path)


def measure_tree(path: str) -> tuple[int, int]:
    """The bytes that `path` takes on disk, and the number of names in it. (0, 0) if it is gone."""
    if not HAS_TOOL:
        found = [f"{top}/{name}" for top, some, more in os.walk(path) for name in some + more]
        return sum(os.lstat(each).st_blocks * 512 for each in found), len(found)
    with contextlib.suppress(FileNotFoundError), opened_folder(path) as folder:
        size, names = struct.unpack("<QQ", _with_every_right(Operation.MEASURE, folder, ".", path))
        return size, names
    return 0, 0


def _remove_few(parent: int, name: str, budget: Iterator[int]) -> None:
    if next(budget, None) is None:
        raise OSError(errno.E2BIG, "too many names")
    try:
        return os.rmdir(name, dir_fd=parent)
    except FileNotFoundError:
        return None
    except NotADirectoryError:
        return os.unlink(name, dir_fd=parent)
    except OSError as error:
        if error.errno != errno.ENOTEMPTY:  # a mount point gives EBUSY
            raise
    folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        with os.scandir(folder) as found:
            for entry in found:
                _remove_few(folder, entry.name, budget)
    finally:
        os.close(folder)
    return os.rmdir(name, dir_fd=parent)


def _with_every_right(operation: Operation, folder: int, name: str, path: str) -> bytes:
    try:
        # Where namespaces are refused, no sandbox had other owners, and the caller's rights do.
        with (
            contextlib.suppress(ToolEndedError),
            Tool(Owners.choose(0, 0, wants_range=True).stage_steps) as tool,
        ):
            return tool.call(operation, [folder], os.fsencode(name))
        with Tool() as tool:
            return tool.call(operation, [folder], os.fsencode(name))
    except OSError as error:
        error.filename = error.filename or path
        raise
