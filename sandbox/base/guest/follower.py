"""Buffers output for one reader. The guest may send more only as the reader takes it."""

from collections import deque

from fumehood.base.guest.channel import Channel

_JOIN_BELOW = 64 << 10  # smaller pieces of one stream are joined, so that they stay few
_PIECES_PER_TAKE = 1024  # bounds the hub's work; one stream alone never queues this many


class Follower:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._buffered: deque[tuple[int, bytes]] = deque()
        self._size = 0

    def buffer(self, stream: int, data: bytes) -> None:
        self._size += len(data)
        last_stream, last = self._buffered[-1] if self._buffered else (None, b"")
        if last_stream == stream and len(last) + len(data) < _JOIN_BELOW:
            data = self._buffered.pop()[1] + data
        self._buffered.append((stream, data))

    async def take(self, timeout: float | None = None) -> list[tuple[int, bytes]]:
        """Return `(stream, data)` pairs.

        The list is empty on a timeout, or after the job's exit.
        """
        await self._channel.changed.until(lambda: self._buffered or self._channel.exited, timeout)
        taken = [
            self._buffered.popleft() for _ in range(min(len(self._buffered), _PIECES_PER_TAKE))
        ]
        self._give_credit(sum(len(data) for _, data in taken))
        return taken

    def release(self) -> None:
        """Drop what is buffered, as its reader has gone."""
        self._buffered.clear()
        self._give_credit(self._size)

    def _give_credit(self, size: int) -> None:
        self._size -= size
        self._channel.consumed(size)
