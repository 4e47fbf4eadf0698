"""Look at host files that may be missing, unreadable or hostile."""

import contextlib
import fcntl
import os
import stat

MAX_TEXT_BYTES = 2**20
MAX_LINKS = 40  # the same as the kernel's limit
_GET_GENERATION = 0x80087601


def read_text(path: str) -> str:
    """The start of a regular file. Anything else, such as a pipe or a device, reads as empty."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return ""
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
            size = min(os.fstat(file.fileno()).st_size, MAX_TEXT_BYTES)
            return os.fsdecode(file.read(size)).replace("\0", "")
    except OSError:
        return ""


def lasting_identity(folder: str) -> str:
    """An id that survives a move of the folder, and differs for a new folder on its inode."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        generation = bytes(8)
        with contextlib.suppress(OSError):  # file systems without one do not reuse inodes soon
            generation = fcntl.ioctl(descriptor, _GET_GENERATION, generation)
        return f"{os.fstat(descriptor).st_ino}-{generation.hex()}"
    finally:
        os.close(descriptor)


def entries(folder: str) -> list[os.DirEntry[str]]:
    """A folder's entries, or none if it cannot be listed."""
    try:
        with os.scandir(folder) as found:
            return list(found)
    except OSError:
        return []


def trace(path: str) -> tuple[str | None, list[str]]:
    """Resolve an absolute path.

    Return `(real_path, links_followed)`, where `real_path` is None if nothing is there.
    """
    real = ""
    links: list[str] = []
    pending = path.split("/")[::-1]
    while pending:
        name = pending.pop()
        if name == "..":
            real = real.rpartition("/")[0]
        elif name not in ("", "."):
            step = f"{real}/{name}"
            try:
                target = os.readlink(step) if stat.S_ISLNK(os.lstat(step).st_mode) else None
            except (OSError, ValueError):
                return None, links
            if target is None:
                real = step
                continue
            links.append(step)
            if len(links) > MAX_LINKS:
                return None, links
            real = "" if target.startswith("/") else real
            pending += target.split("/")[::-1]
    return real or "/", links


def links_and_target(path: str) -> list[str]:
    """The links on the way to an absolute path, and where it ends, whether that exists or not."""
    try:
        real, links = trace(path)
        return [*links, real or os.path.realpath(path)]
    except (OSError, ValueError, RecursionError):
        return []


def existing(*paths: str) -> list[str]:
    """The real paths of those that exist."""
    return [real for path in paths if os.path.lexists(path) and (real := trace(path)[0])]
