"""A small on-disk cache of facts about host folders, so that a start need not find them again."""

import contextlib
import marshal
import os
import stat
import time
import zlib
from pathlib import Path
from typing import Any

MARSHAL_VERSION = 4  # the format that every supported Python reads
CTIME_MARGIN_NS = 20_000_000  # two changes within one tick of the kernel's clock get the same ctime
COARSE_CTIME_MARGIN_NS = 2_000_000_000  # for file systems that keep whole seconds
PRUNE_SECONDS = 60  # often, so that no one start pays for many files

_MAX_PATH_BYTES = 4096


def has_stable_ctime(status: os.stat_result, now: int) -> bool:
    """Whether any later change will alter the ctime. `now` is time_ns() from before the stat."""
    margin = CTIME_MARGIN_NS if status.st_ctime_ns % 10**9 else COARSE_CTIME_MARGIN_NS
    return not now - margin < status.st_ctime_ns < time.time_ns() + margin


class CacheFile:
    """A value about the folder `root`, in a private file that is removed once that folder is gone.

    The value is anything that marshal takes. Failing to read or write it is never an error.
    """

    def __init__(self, cache: Path, root: str, key: str) -> None:
        self._cache = os.fspath(cache)
        # `read` checks this header, so the file's name needs no strong hash (and no hashlib
        # import).
        self._header = os.fsencode(f"{root}\0{key}\0{os.geteuid()}\0")
        name = f"{zlib.crc32(self._header):08x}{zlib.adler32(self._header):08x}"
        self._path = f"{self._cache}/{name}.cache"

    def read(self) -> Any:
        """The value, or None if the file is missing or damaged."""
        try:
            descriptor = os.open(self._path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                data = os.read(descriptor, os.fstat(descriptor).st_size)
            finally:
                os.close(descriptor)
            body = memoryview(data)[len(self._header) : -4]
            if data.startswith(self._header) and data[-4:] == zlib.crc32(body).to_bytes(4):
                return marshal.loads(body)
        except (OSError, EOFError, ValueError, TypeError):
            pass
        return None

    def write(self, value: Any) -> None:
        """Replace the value in one step, so that other programs see the old one or the new."""
        body = marshal.dumps(value, MARSHAL_VERSION)
        draft = f"{self._path}.{os.urandom(6).hex()}.draft"
        try:
            if not os.path.isdir(self._cache):
                os.makedirs(os.path.dirname(self._cache), 0o700, exist_ok=True)
                os.makedirs(self._cache, 0o700, exist_ok=True)
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(self._header + body + zlib.crc32(body).to_bytes(4))
            os.replace(draft, self._path)
            _prune(self._cache)
        except OSError:
            with contextlib.suppress(OSError):
                os.unlink(draft)


def _prune(cache: str) -> None:
    """Now and then, remove the files about folders that are gone, and those left half written."""
    marker = f"{cache}/pruned"
    with contextlib.suppress(FileNotFoundError):
        if not _is_old(marker):
            return
    os.close(os.open(marker, os.O_WRONLY | os.O_CREAT, 0o600))
    os.utime(marker)
    for name in os.listdir(cache):
        path = f"{cache}/{name}"
        with contextlib.suppress(OSError):
            if _is_orphan(path) if name.endswith(".cache") else _is_draft(path):
                os.unlink(path)


def _is_old(path: str) -> bool:
    return abs(time.time() - os.lstat(path).st_mtime) > PRUNE_SECONDS


def _is_draft(path: str) -> bool:
    return path.endswith(".draft") and _is_old(path)


def _is_orphan(path: str) -> bool:
    if not stat.S_ISREG(os.lstat(path).st_mode):
        return False
    with open(path, "rb", buffering=0) as file:
        return not os.path.isdir(file.read(_MAX_PATH_BYTES).partition(b"\0")[0])
