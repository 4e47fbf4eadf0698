"""The packed form: the contents of a layer's files, one after another in one sparse file."""

import errno
import io
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO, cast

from fumehood.runtimes.layers.layout import stop_if_cancelled

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

PACKED = "packed"
_BLOCK_BYTES = 2**12
_CHUNK_BYTES = 2**16
_CHECK_BYTES, _SPARE_BYTES = 2**25, 2**27  # as in src/build.c
_ZEROS = bytes(_CHUNK_BYTES)


class ShortContentError(Exception):
    """A stream ended before the size that its entry gave."""


class FileSlice(io.RawIOBase):
    """Part of a file, read as if it were a whole one. It owns the descriptor."""

    def __init__(self, descriptor: int, start: int, size: int) -> None:
        self._descriptor, self._start, self.size, self._at = descriptor, start, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = max(0, offset + (0, self._at, self.size)[whence])
        return self._at

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)[: max(0, self.size - self._at)]
        count = os.preadv(self._descriptor, [view], self._start + self._at) if view else 0
        self._at += count
        return count

    def readall(self) -> bytes:
        parts = []
        while part := self.read(max(0, self.size - self._at)):
            parts.append(part)
        return b"".join(parts)

    def close(self) -> None:
        if not self.closed:
            os.close(self._descriptor)
        super().close()

    def chunks(self) -> Iterator[tuple[int, bytes]]:
        """Its data, and the offset of each piece. Holes are passed over without being read."""
        at, end = self._start, self._start + self.size
        while at < end:
            try:
                at = os.lseek(self._descriptor, at, os.SEEK_DATA)
            except OSError as error:
                if error.errno == errno.ENXIO:
                    return
            if at >= end or not (
                data := os.pread(self._descriptor, min(_CHUNK_BYTES, end - at), at)
            ):
                return
            yield at - self._start, data
            at += len(data)

    def buffered(self) -> BinaryIO:
        return cast(BinaryIO, io.BufferedReader(self))


class Packer:
    """Appends contents to an open file. Runs of zeros become holes."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._end, self._unchecked_bytes = file, 0, 0

    def add(self, content: BinaryIO | FileSlice | None, size: int) -> int:
        """Write the next `size` bytes of `content`, and return where they start.

        Raises:
            ShortContentError: A stream has fewer.
        """
        start = self._end + (-self._end % _BLOCK_BYTES if size >= _CHUNK_BYTES else 0)
        pieces = content.chunks() if isinstance(content, FileSlice) else _chunks(content, size)
        for offset, data in pieces:
            if not _ZEROS.startswith(data):
                if self._file.tell() != start + offset:  # a seek would flush the buffer
                    self._file.seek(start + offset)
                self._count(self._file.write(data))
        self._end = start + size
        return start

    def finish(self) -> None:
        self._file.truncate(self._end)

    def _count(self, written: int) -> None:
        """A large layer stops short of filling the host's disk."""
        self._unchecked_bytes += written
        if self._unchecked_bytes >= _CHECK_BYTES:
            stop_if_cancelled()
            self._unchecked_bytes, disk = 0, os.fstatvfs(self._file.fileno())
            if disk.f_blocks and disk.f_bavail * disk.f_frsize < _SPARE_BYTES:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _chunks(content: BinaryIO | None, size: int) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < size:
        if not (data := content.read(min(_CHUNK_BYTES, size - at)) if content else b""):
            raise ShortContentError
        yield at, data
        at += len(data)
