"""Reads a host folder where the layer tool cannot run, which is away from Linux."""

import contextlib
import errno
import os
import stat
import zlib
from collections.abc import Iterator, Sequence

from fumehood.runtimes.layers.manifest import key_of, path_of
from fumehood.runtimes.layers.tracking import Description

_KEPT = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK, stat.S_IFIFO)


class PlainTree:
    """A Tree, at the descriptor `folder`."""

    def __init__(self, folder: int) -> None:
        self._top, self._device = folder, os.fstat(folder).st_dev

    def listing(self, leave_out: Sequence[bytes] = ()) -> tuple[bytes, int]:
        lines, size, pending, skipped = [], 0, [""], set(map(path_of, leave_out))
        while pending:
            path = pending.pop()
            with contextlib.suppress(OSError), _closing(self.open(path, os.O_DIRECTORY)) as folder:
                names = os.listdir(folder)
                lines.append(_line(path, os.fstat(folder)))
                for name in names:
                    if (child := f"{path}/{name}" if path else name) in skipped:
                        continue
                    with contextlib.suppress(OSError):
                        facts = os.lstat(name, dir_fd=folder)
                        if stat.S_ISDIR(facts.st_mode) and facts.st_dev == self._device:
                            pending.append(child)
                        elif stat.S_IFMT(facts.st_mode) in _KEPT:
                            lines.append(_line(child, facts))
                            size += facts.st_size
        return b"".join(lines), size

    def describe(self, keys: Sequence[bytes]) -> Iterator[Description]:
        for key in keys:
            try:
                yield self._describe(path_of(key))
            except OSError as error:
                yield Description(error.errno or errno.EIO)

    def open(self, path: str, flags: int = 0) -> int:
        *parents, name = (path or ".").split("/")
        descriptor = os.dup(self._top)
        for step, how in (*((parent, os.O_DIRECTORY) for parent in parents), (name, flags)):
            with _closing(descriptor) as folder:
                descriptor = os.open(step, how | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        if os.fstat(descriptor).st_dev != self._device:
            os.close(descriptor)
            raise OSError(errno.EXDEV, os.strerror(errno.EXDEV), path)
        return descriptor

    def _describe(self, path: str) -> Description:
        parent, _, name = path.rpartition("/")
        with _closing(self.open(parent, os.O_DIRECTORY)) as folder:
            facts, text = os.lstat(name or ".", dir_fd=folder), b""
            if stat.S_ISLNK(facts.st_mode):
                text = os.readlink(os.fsencode(name), dir_fd=folder)
            elif stat.S_ISREG(facts.st_mode) and not os.access(name, os.R_OK, dir_fd=folder):
                return Description(errno.EACCES)
        owner, times = (facts.st_uid, facts.st_gid), (facts.st_mtime_ns, facts.st_ctime_ns)
        return Description(
            0, facts.st_mode, *owner, facts.st_nlink, facts.st_ino, facts.st_size, *times, text
        )


def _line(path: str, facts: os.stat_result) -> bytes:
    rest = zlib.crc32(b"%d %d %d" % (facts.st_mode, facts.st_size, facts.st_mtime_ns))
    kind = b"d" if stat.S_ISDIR(facts.st_mode) else b"f"
    return b"%b%b%016x%016x/" % (key_of(path), kind, facts.st_ino, facts.st_ctime_ns ^ rest << 32)


@contextlib.contextmanager
def _closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)
