"""Errors about files: each is both a FumehoodError and the OSError that Python would raise."""

import builtins
import contextlib
import errno
import functools
import os
from collections.abc import Iterator

from fumehood.policies.errors import FumehoodError

_EXPLAINED = {
    errno.ENXIO: "Not a regular file (use a command for a FIFO, socket or device)",
    errno.EROFS: "Read-only file system (the policy does not allow writing here)",
    errno.ENOTEMPTY: "Directory not empty (pass recursive=True to remove what it holds)",
    errno.ESTALE: "The file shrank while it was being read (try again)",
    errno.EAGAIN: "No room for one more process (end some, or raise limits.processes)",
}


class FileError(FumehoodError, OSError):
    """A file operation failed, in the sandbox or, if the message says so, on the host.

    It is also the OSError that Python would raise, such as FileNotFoundError, with its `errno`
    and `filename`.
    """

    def __reduce__(self) -> tuple[object, tuple[object, ...]]:
        return file_error, (self.errno, self.filename, self.strerror)


@functools.cache
def _file_error_class(name: str) -> type[FileError]:
    usual = getattr(builtins, name)
    return FileError if usual is OSError else type(name, (FileError, usual), {})


def file_error(number: int, path: str | None, message: str | None = None) -> FileError:
    message = message or _EXPLAINED.get(number) or os.strerror(number)
    return _file_error_class(type(OSError(number, "")).__name__)(number, message, path)


@contextlib.contextmanager
def on_host(path: str | None = None) -> Iterator[None]:
    """Convert an OSError on the host to a FileError that says "on the host"."""
    try:
        yield
    except FumehoodError:
        raise
    except OSError as error:
        message = f"{error.strerror or error} (on the host)"
        raise file_error(error.errno or errno.EIO, path or error.filename, message) from None
