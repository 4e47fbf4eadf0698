"""Reads a file that a user named, with a size limit and without hanging on a pipe."""

import errno
import io
import json
import os
import stat

MAX_FILE_BYTES = 256 * 1024  # for a policy or config file; about 100 times a long policy


class TooLargeError(OSError):
    """The file holds more than the limit."""


class NotRegularError(OSError):
    """It is a folder, a pipe or a device."""


def read_bounded(source: str | int, limit: int, *, regular_only: bool = False) -> bytes:
    """Read all of a path or a descriptor.

    The descriptor stays open, and every failure is an OSError.
    """
    descriptor = os.dup(source) if isinstance(source, int) else _open(source, regular_only)
    try:
        if regular_only and not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise NotRegularError(errno.EINVAL, "Not a regular file")
        raw = _read(descriptor, limit + 1)
    finally:
        os.close(descriptor)
    if len(raw) > limit:
        raise TooLargeError(errno.EFBIG, os.strerror(errno.EFBIG))
    return raw


def decode(raw: bytes) -> str:
    """The text of a UTF-8 or UTF-16 file, with no byte order mark and with LF line ends."""
    return io.TextIOWrapper(io.BytesIO(raw), json.detect_encoding(raw)).read()


def undecodable(name: str, cause: UnicodeDecodeError) -> str:
    """The message for a file that `decode` refused."""
    line = cause.object.count(b"\n", 0, cause.start) + 1
    return f"{name}, line {line}: this is not UTF-8. Save it as UTF-8."


def _open(path: str, no_link: bool) -> int:
    try:
        # Without O_NONBLOCK, opening a named pipe that has no writer would hang.
        return os.open(path, os.O_RDONLY | os.O_NONBLOCK | (os.O_NOFOLLOW if no_link else 0))
    except ValueError as cause:  # the name holds a NUL, or cannot be encoded
        raise OSError(errno.EINVAL, str(cause)) from None


def _read(descriptor: int, count: int) -> bytes:
    was_blocking = os.get_blocking(descriptor)
    os.set_blocking(descriptor, True)
    try:
        with open(descriptor, "rb", closefd=False) as file:
            return file.read(count)
    finally:
        os.set_blocking(descriptor, was_blocking)  # other programs may share the mode of stdin
