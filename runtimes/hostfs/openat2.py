"""Opens a path in one system call, refusing symbolic links. Python has no wrapper for openat2."""

import ctypes
import errno
import os
import struct
import sys

_SYS_OPENAT2 = 437  # the same on x86-64 and arm64
_RESOLVE_NO_SYMLINKS = 0x04
# An old kernel or a seccomp filter refuses the call, or the path is too long for one call.
_UNAVAILABLE = (errno.ENOSYS, errno.EPERM, errno.ENAMETOOLONG)
_libc = ctypes.CDLL(None, use_errno=True)


def open_without_links(folder: int, path: str, flags: int) -> int | None:
    """A new descriptor, or None if the caller must open the path one part at a time.

    Raises NotADirectoryError at a link.
    """
    if sys.platform != "linux" or "\0" in path:
        return None
    how = struct.pack("QQQ", flags | os.O_CLOEXEC, 0, _RESOLVE_NO_SYMLINKS)
    number, start, size = map(ctypes.c_long, (_SYS_OPENAT2, folder, len(how)))
    descriptor: int = _libc.syscall(number, start, os.fsencode(path), how, size)
    if descriptor >= 0:
        return descriptor
    if (error := ctypes.get_errno()) in _UNAVAILABLE:
        return None
    error = errno.ENOTDIR if error == errno.ELOOP else error
    raise OSError(error, os.strerror(error), path)
