"""Builds results and chunks from spooled output."""

import inspect
from collections.abc import Callable
from functools import partial

from fumehood.base.results import STREAMS, Captured, Chunk, Ending, Result, StreamName
from fumehood.base.text import whole_characters
from fumehood.policies.errors import StateError, UsageError
from fumehood.state.folder import StateFolder
from fumehood.state.spool import Spool

OnOutput = Callable[[Chunk], object]
"""Gets each piece of a command's output as it comes. In the async API it may be async."""

_LOADED_AT_ONCE = 4 << 20
_NOTHING = Captured()


def check_stream(stream: StreamName) -> StreamName:
    if stream not in STREAMS:
        raise UsageError(f"stream must be 'stdout' or 'stderr', not {stream!r}")
    return stream


def result_of(store: StateFolder, pid: int, ending: Ending) -> Result:
    out, err = ending.sizes or [store.spool(pid, stream).size() for stream in STREAMS]
    stdout = _capture(store.spool(pid, "stdout"), out) if out else _NOTHING
    stderr = _capture(store.spool(pid, "stderr"), err) if err else _NOTHING
    return Result(pid, ending, stdout, stderr)


def captured(size: int, pieces: list[tuple[int, bytes]]) -> Captured:
    return Captured(size, sum(gap for gap, _ in pieces), pieces.copy)


def _capture(spool: Spool, size: int) -> Captured:
    if size <= _LOADED_AT_ONCE:
        return captured(size, spool.pieces(0, size))
    kept = spool.kept(0, size)
    return Captured(size, size - kept, partial(_load_later, spool, size, kept))


def _load_later(spool: Spool, size: int, kept: int) -> list[tuple[int, bytes]]:
    pieces = spool.pieces(0, size)
    if sum(len(data) for _, data in pieces) < kept:
        raise StateError(
            f"{spool.head} was pruned or overrun before it was read. "
            "Read large output soon after its command ends."
        )
    return pieces


class Delivery:
    """Passes live output to a callback, without splitting a character between chunks."""

    def __init__(self, callback: OnOutput) -> None:
        if not callable(callback):
            raise UsageError(f"on_output must be a function of one chunk, not {callback!r}")
        self._callback = callback
        self._offsets = dict.fromkeys(STREAMS, 0)
        self._carried = dict.fromkeys(STREAMS, b"")

    async def deliver(self, stream: StreamName, data: bytes) -> None:
        chunk = Chunk(stream, self._offsets[stream], data, 0, self._carried[stream])
        self._offsets[stream] = chunk.next_offset
        last = self._carried[stream] + data[-3:]
        self._carried[stream] = last[whole_characters(last) :]
        if inspect.isawaitable(outcome := self._callback(chunk)):
            await outcome
