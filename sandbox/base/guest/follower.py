"""Output held for one reader, who sets the pace: the guest gets credit only as it is taken."""

from fumehood.base.guest.channel import Channel


class Follower:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._held: list[tuple[int, bytes]] = []

    def hold(self, stream: int, data: bytes) -> None:
        self._held.append((stream, data))

    async def take(self, timeout: float | None = None) -> list[tuple[int, bytes]]:
        """Empty once the first process has ended and all is taken, or if the time runs out."""
        await self._channel.changed.until(lambda: self._held or self._channel.exited, timeout)
        return self.release()

    def release(self) -> list[tuple[int, bytes]]:
        held, self._held = self._held, []
        self._channel.consumed(sum(len(data) for _, data in held))
        return held
