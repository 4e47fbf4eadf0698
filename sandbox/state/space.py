"""The state folder's disk: how full it is, and a reserve of space for when it is full.

The reserve is a few files that hold nothing. Deleting one gives back blocks and an inode, so that
what has run can still be recorded, listed and removed.
"""

import contextlib
import errno
import os
from pathlib import Path

FULL = (errno.ENOSPC, errno.EDQUOT)
FULL_ADVICE = "Its disk is full: run `fumehood gc` or free some space"

HEADROOM_BYTES = 1 << 20  # commands' output leaves this much free for the records
_RESERVE_FILES = 8
_RESERVE_FILE_BYTES = 64 << 10
_LOW_BYTES = 64 << 20
_LOW_INODES = 1024


def free_bytes(path: str | Path) -> float:
    disk = os.statvfs(path)
    return disk.f_bavail * disk.f_frsize if disk.f_blocks else float("inf")


def is_low(path: str | Path) -> bool:
    """Whether under 64 MiB or 1,024 inodes are free; on a small disk, under half of it."""
    disk = os.statvfs(path)
    size = disk.f_blocks * disk.f_frsize
    lacks_blocks = disk.f_bavail * disk.f_frsize < min(_LOW_BYTES, size // 2)
    return lacks_blocks or disk.f_favail < min(_LOW_INODES, disk.f_files // 2)


def is_full(state_dir: Path) -> bool:
    """Whether a lack of space can explain a write that failed."""
    try:
        disk = os.statvfs(state_dir)
    except OSError:
        return False
    lacks_blocks = disk.f_blocks and disk.f_bavail * disk.f_frsize < _RESERVE_FILE_BYTES
    return bool(lacks_blocks or (disk.f_files and disk.f_favail < 2))


def fill_reserve(state_dir: Path) -> None:
    """Make the files of the reserve that are missing, if there is room to spare."""
    paths = _reserve_files(state_dir)
    if os.path.exists(paths[-1]):  # it is the last to be made, and the first to go
        return
    with contextlib.suppress(OSError):
        if free_bytes(state_dir) > HEADROOM_BYTES:
            (state_dir / "reserve").mkdir(mode=0o700, exist_ok=True)
            # Random, as a compressing disk would not store zeros.
            filling = os.urandom(_RESERVE_FILE_BYTES)
            for path in paths:
                Path(path).write_bytes(filling)


def release_reserve(state_dir: Path) -> bool:
    """Delete one file of the reserve. False if none was left."""
    for path in reversed(_reserve_files(state_dir)):
        with contextlib.suppress(OSError):
            os.unlink(path)
            return True
    return False


def _reserve_files(state_dir: Path) -> list[str]:
    return [f"{state_dir}/reserve/{number}" for number in range(_RESERVE_FILES)]
