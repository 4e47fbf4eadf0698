"""Tells from a file's stat data whether it has changed."""

import os

from fumehood.capabilities.files.entries import Entry

CLOCK_TICK = 0.011  # seconds; two writes this close together may get the same timestamp


def is_unchanged(one: Entry | None, other: Entry | None) -> bool:
    """Whether two entries of one path show no change. No command can forge a ctime."""
    if one is None or other is None:
        return one is other
    if one.kind == "directory":
        return one.mode == other.mode
    return _stamp(one) == _stamp(other)


def _stamp(entry: Entry) -> tuple[int, ...]:
    return entry.mode, entry.size, entry.modified_ns, entry.changed_ns


def stamp_of(path: str) -> tuple[int, int] | None:
    """A path's inode and ctime, which change with any write, or None if nothing is there."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns
