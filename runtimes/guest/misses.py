"""The paths that commands missed, as the guest reports them. `src/misses.h` is the same table."""

import os
import posixpath
import struct
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

MAX_RECORD_BYTES = 17 << 20  # the guest stops noting at 16 MiB

_HEADER = struct.Struct("<QHHHH")


class Access(IntEnum):
    READ = 0
    EXECUTE = 1
    STAT = 2
    WRITE = 3
    SYSCALL = 4  # no path, but a call that failed
    LOST = 5  # some miss could not be noted


class Miss(NamedTuple):
    access: Access
    path: str = ""  # absolute, with the links inside followed; empty if that could not be done
    found: str = ""  # the part of `path` that the sandbox has; empty for its root
    errno: int = 0
    syscall: int = 0
    last_us: int = 0


def encode_questions(paths: Iterable[tuple[Access, str]]) -> bytes:
    """The input of the file operation `locate`."""
    return b"".join(b"%d%s\0" % (access, os.fsencode(path)) for access, path in paths)


def parse(data: bytes) -> Iterator[Miss]:
    """Read a record, or the answer to `locate`. A command may have forged either."""
    at = 0
    while at < len(data):
        if at + _HEADER.size > len(data):
            yield Miss(Access.LOST)
            return
        last_us, access, errno, found, length = _HEADER.unpack_from(data, at)
        at += _HEADER.size + length
        raw = data[at - length : at]
        path = os.fsdecode(raw)
        if access == Access.SYSCALL:
            yield Miss(Access.SYSCALL, errno=errno, syscall=found, last_us=last_us)
        elif access < Access.SYSCALL and at <= len(data) and _is_plain(path):
            yield Miss(Access(access), path, os.fsdecode(raw[:found]), errno, last_us=last_us)
        else:
            yield Miss(Access.LOST)


def _is_plain(path: str) -> bool:
    is_absolute = path.startswith("/") and not path.startswith("//")
    return is_absolute and "\0" not in path and path == posixpath.normpath(path)
