"""Paths in an image, resolved as they would be inside it: no link leads out."""

import errno
import os
import stat

MAX_DEPTH = 256
_MAX_LINKS = 40


def resolve(root: str, path: str) -> str:
    """The path inside, with no link left in it; the root itself is "". It need not exist."""
    done: list[str] = []
    left, links = path.split("/")[::-1], 0
    while left:
        part = left.pop()
        if part == "..":
            del done[-1:]
        elif part not in ("", "."):
            here = "/".join((root, *done, part))
            if os.path.islink(here):
                text, links = os.readlink(here), links + 1
                left += text.split("/")[::-1]
                done = [] if text.startswith("/") else done
            else:
                done.append(part)
        if links > _MAX_LINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
        if len(done) > MAX_DEPTH:
            raise OSError(errno.ENAMETOOLONG, f"over {MAX_DEPTH} folders deep", path)
    return "".join(f"/{part}" for part in done)


def read_file(root: str, path: str, limit: int) -> bytes | None:
    """Up to `limit` + 1 bytes of a regular file in the image, or None if it cannot be read."""
    try:
        real = root + resolve(root, path)
        # Opened by its handle, and checked there: a folder used in place may change meanwhile.
        handle = os.open(real, os.O_PATH | os.O_NOFOLLOW)
        try:
            link = f"/proc/self/fd/{handle}"
            if not stat.S_ISREG(os.fstat(handle).st_mode) or os.readlink(link) != real:
                return None
            with open(link, "rb") as file:
                return file.read(limit + 1)
        finally:
            os.close(handle)
    except OSError:
        return None
