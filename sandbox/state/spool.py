"""One output stream on disk, addressed by the byte offsets at which it was written.

The head is one file. The rest is a folder of segments named by their offsets, whose oldest are
deleted to stay under the cap. So any program can read it at any moment, with no other record.
"""

import contextlib
import errno
import os
from collections import deque

from fumehood.base.descriptors import reports_shortage
from fumehood.state import space

_SEGMENTS_PER_CAP = 16
_SMALLEST_SEGMENT = 64
_SMALL_OUTPUT_BYTES = 16 << 10  # output up to this size is stored without checking free space


class Spool:
    def __init__(self, path: str) -> None:
        self.head = path
        self.tail = path + ".tail"

    @reports_shortage
    def extents(self) -> list[tuple[int, int, str]]:
        """Return `(start, end, path)` for each stored segment, in order."""
        pieces = [(0, self.head)]
        with contextlib.suppress(FileNotFoundError):
            names = filter(str.isdecimal, os.listdir(self.tail))
            pieces += sorted((int(name), f"{self.tail}/{name}") for name in names)
        extents = []
        # Measure the newest first. A file is complete once a later one exists, so no false gap
        # appears.
        for start, path in reversed(pieces):
            with contextlib.suppress(FileNotFoundError):
                extents.append((start, start + os.stat(path).st_size, path))
        return extents[::-1]

    def size(self) -> int:
        return max((end for _, end, _ in self.extents()), default=0)

    def kept(self, start: int, end: int) -> int:
        return sum(max(0, min(end, last) - max(start, first)) for first, last, _ in self.extents())

    @reports_shortage
    def read(self, offset: int, limit: int) -> tuple[int, bytes]:
        """Return `(start, data)`: up to `limit` contiguous bytes.

        `start` is after `offset` if the bytes there were dropped.
        """
        parts: list[bytes] = []
        position = offset
        for start, end, path in self.extents():
            if parts and (start > position or not limit):
                break
            if end <= position:
                continue
            try:
                with open(path, "rb") as file:
                    if not parts:
                        offset = position = max(position, start)
                    file.seek(position - start)
                    parts.append(file.read(min(limit, end - position)))
            except FileNotFoundError:  # the writer has just dropped this segment
                continue
            position += len(parts[-1])
            limit -= len(parts[-1])
        return offset, b"".join(parts)

    def pieces(self, start: int, end: int) -> list[tuple[int, bytes]]:
        """Return a range as `(gap_size, data)` pairs.

        Each gap is the bytes dropped before its data.
        """
        pieces = []
        while start < end:
            found, data = self.read(start, end - start)
            if not data or found >= end:
                found, data = end, b""
            pieces.append((found - start, data[: end - found]))
            start = found + len(data)
        return pieces

    def remove(self) -> None:
        for _, _, path in self.extents():
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
        with contextlib.suppress(OSError):
            os.rmdir(self.tail)


class SpoolWriter:
    """Writes a spool.

    It keeps no file open between writes, so idle processes use no descriptors.
    """

    def __init__(self, spool: Spool, cap: int | None) -> None:
        self.spool = spool
        self.size = 0
        self.stored = 0
        self.failure: OSError | None = None
        self.tail_size = None if cap is None else cap - cap // 2
        self._cap = cap
        self._path = spool.head
        self._room = 1 << 62 if cap is None else cap // 2
        self._segment_size = max((cap or 1 << 40) // _SEGMENTS_PER_CAP, _SMALLEST_SEGMENT)
        self._segments: deque[tuple[str, int]] = deque()

    def append(self, data: bytes) -> None:
        """Store `data`. This never fails: what cannot be stored becomes a gap that readers see."""
        rest, end = memoryview(data), self.size + len(data)
        try:
            if end > _SMALL_OUTPUT_BYTES:
                self._leave_headroom(len(data))
            while rest:
                if not self._room:
                    rest = self._skip_overwritten(rest)
                    self._begin_segment()
                rest = rest[self._write(rest[: self._room]) :]
                self._drop_oldest()
        except OSError as error:
            self.failure, self.size, self._room = error, end, 0

    def skip(self, size: int) -> None:
        """Leave a gap after the head. A whole tail must follow, which drops all older segments."""
        self.size += size
        self._room = 0

    def _leave_headroom(self, size: int) -> None:
        """Raise ENOSPC if this write would leave too little space to record the command's end."""
        if space.free_bytes(os.path.dirname(self.spool.head)) < space.HEADROOM_BYTES + size:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def _write(self, data: memoryview) -> int:
        fd = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            written = os.write(fd, data)
        except OSError:
            if not os.fstat(fd).st_size:  # a full disk must not fill up with empty files
                os.unlink(self._path)
            raise
        finally:
            os.close(fd)
        self.size += written
        self.stored += written
        self._room -= written
        if self._path != self.spool.head:
            known = self._segments and self._segments[-1][0] == self._path
            self._segments.append((self._path, written + (self._segments.pop()[1] if known else 0)))
        return written

    def _skip_overwritten(self, data: memoryview) -> memoryview:
        """Skip segments that this same write would drop again.

        With a small cap there are thousands.
        """
        excess = 0 if self._cap is None else max(0, len(data) - self._cap - 1)
        skipped = excess - excess % self._segment_size
        self.size += skipped
        return data[skipped:]

    def _begin_segment(self) -> None:
        if not self._segments:
            with contextlib.suppress(FileExistsError):
                os.mkdir(self.spool.tail, mode=0o700)
        self._path = f"{self.spool.tail}/{self.size}"
        self._room = self._segment_size

    def _drop_oldest(self) -> None:
        while self._cap is not None and self.stored > self._cap and len(self._segments) > 1:
            path, size = self._segments.popleft()
            self.stored -= size
            os.unlink(path)
