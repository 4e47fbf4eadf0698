"""Hands out numbers so that no two sandboxes have the same, whichever programs hold them.

A claim on number N is a POSIX lock on byte N of an empty file. The kernel drops a program's locks
when it dies, so nothing goes stale. Those locks do not keep a program's own threads apart, and
closing any descriptor of the file drops them all. So a program opens each file once, and also
keeps the set of its numbers.
"""

import contextlib
import fcntl
import os
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class _LockFile:
    descriptor: int
    taken: set[int] = field(default_factory=set)  # the numbers that this program holds


_files: dict[Path, _LockFile] = {}
_lock = threading.Lock()


def claim(
    path: Path, candidates: Iterable[int], resources: contextlib.ExitStack, count: int = 1
) -> int | None:
    """Claim `count` consecutive numbers until `resources` is closed.

    Returns the first candidate from which that many were free, or None if there is none. Raises
    OSError if the file cannot be used.
    """
    with _lock:
        if path not in _files:
            _files[path] = _LockFile(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600))
        file = _files[path]
        try:
            first = next((number for number in candidates if _take(file, number, count)), None)
        finally:
            _close_if_unused(path)
    if first is not None:
        resources.callback(_release, path, file, first, count)
    return first


def _release(path: Path, file: _LockFile, first: int, count: int) -> None:
    with _lock:
        if _files.get(path) is file:  # false in a forked child, which does not own the claim
            fcntl.lockf(file.descriptor, fcntl.LOCK_UN, count, first)
            file.taken.difference_update(range(first, first + count))
            _close_if_unused(path)


def _take(file: _LockFile, first: int, count: int) -> bool:
    numbers = range(first, first + count)
    if not file.taken.isdisjoint(numbers):
        return False
    try:
        fcntl.lockf(file.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, count, first)
    except (BlockingIOError, PermissionError):  # another program has one of them
        return False
    file.taken.update(numbers)
    return True


def _close_if_unused(path: Path) -> None:
    if not _files[path].taken:
        os.close(_files.pop(path).descriptor)


def _forget_in_child() -> None:
    """A forked child inherits no locks."""
    global _lock
    _lock = threading.Lock()
    while _files:
        os.close(_files.popitem()[1].descriptor)


os.register_at_fork(after_in_child=_forget_in_child)
