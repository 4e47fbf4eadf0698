"""Spares the disk the part of a flood that the cap would drop again at once. Lives on the hub."""

import asyncio
import weakref
from collections import deque
from collections.abc import Callable

from fumehood.base.hub.loop import hub
from fumehood.state.spool import SpoolWriter

DELAY_SECONDS = 0.25  # the longest that output waits to be stored
MOST_TAIL_BYTES = 32 << 20  # the tail under the default cap; a longer one is not kept in memory
MOST_AT_ONCE = 2  # of this program's streams
_MOST_PIECES = 4096  # bounds the hub's work in one flush

_buffering: "weakref.WeakSet[FloodBuffer]" = weakref.WeakSet()


class FloodBuffer:
    """Passes output to a spool. Of a stream that overruns its whole tail within the delay, it keeps
    the newest tail in memory, and stores that at the end of each delay.
    """

    def __init__(self, spool: SpoolWriter, on_stored: Callable[[], None]) -> None:
        self._spool, self._on_stored = spool, on_stored
        self._pieces: deque[bytes] = deque()
        self._size = self._skipped = 0
        self._timer: asyncio.TimerHandle | None = None
        self._counted, self._counting_until = 0, 0.0

    def append(self, data: bytes) -> None:
        tail = self._spool.tail_size
        if not tail or tail > MOST_TAIL_BYTES or not (self._timer or self._starts(tail, len(data))):
            self._spool.append(data)
            return
        self._pieces.append(data)
        self._size += len(data)
        while self._size - len(self._pieces[0]) >= tail:
            self._skipped += (dropped := len(self._pieces.popleft()))
            self._size -= dropped
        if len(self._pieces) >= _MOST_PIECES:
            self.flush()

    def flush(self) -> None:
        if not self._timer:
            return
        self._timer.cancel()
        self._timer = None
        _buffering.discard(self)
        if self._skipped:  # it is a flood still, so the next piece need not prove that again
            self._spool.skip(self._skipped)
            self._counted, self._counting_until = self._size, hub().loop.time() + DELAY_SECONDS
        while self._pieces:
            self._spool.append(self._pieces.popleft())
        self._size = self._skipped = 0
        self._on_stored()

    def _starts(self, tail: int, size: int) -> bool:
        """Count a piece, and start to buffer if the stream is a flood."""
        loop = hub().loop
        if (now := loop.time()) > self._counting_until:
            self._counted, self._counting_until = 0, now + DELAY_SECONDS
        self._counted += size
        # Past the head, which is never dropped.
        if self._counted > tail and self._spool.size >= tail and len(_buffering) < MOST_AT_ONCE:
            self._timer = loop.call_later(DELAY_SECONDS, self.flush)
            _buffering.add(self)
        return self._timer is not None
