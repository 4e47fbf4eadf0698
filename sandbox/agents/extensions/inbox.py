"""What an extension announces, held within bounds until the caller takes it. On the hub."""

from collections import deque

from fumehood.agents.extensions import replies
from fumehood.agents.extensions.errors import ExtensionError
from fumehood.agents.extensions.shapes import Json, cleaned, size_of
from fumehood.base.hub.loop import Notifier

MAX_NOTICES, MAX_NOTICE_BYTES = 1024, 4 << 20
LARGEST_NOTICE = 256 << 10


class _Inbox:
    def __init__(self) -> None:
        self._is_over = False
        self._changed = Notifier()

    def end(self) -> None:
        self._is_over = True
        self._changed.notify()


class Notices(_Inbox):
    """One session's notifications. The oldest make room."""

    def __init__(self) -> None:
        super().__init__()
        self.dropped = 0
        self._held: deque[tuple[Json, int]] = deque()
        self._bytes = 0

    def add(self, method: str, params: Json) -> None:
        if (size := len(method) + size_of(params)) > LARGEST_NOTICE:
            self.dropped += 1
            return
        notice = cleaned({"method": method, "params": replies.notice(method, params)})
        self._held.append((notice, size))
        self._bytes += size
        while len(self._held) > MAX_NOTICES or self._bytes > MAX_NOTICE_BYTES:
            self._bytes -= self._held.popleft()[1]
            self.dropped += 1
        self._changed.notify()

    async def take(self, timeout: float | None) -> list[Json]:
        await self._changed.until(lambda: self._held or self._is_over, timeout)
        held, self._held, self._bytes = self._held, deque(), 0
        return [notice for notice, _ in held]


class Feed(_Inbox):
    """The events of one call."""

    method: str
    most_events: int
    most_bytes: int

    def __init__(self) -> None:
        super().__init__()
        self.count = 0
        self._bytes = 0
        self._held: list[Json] = []

    @property
    def is_full(self) -> bool:
        return self.count > self.most_events or self._bytes > self.most_bytes

    def add(self, params: Json) -> None:
        if not self.is_full and (event := self._read(params)):
            self.count += 1
            self._bytes += size_of(event)
            self._held.append(self._overflow() if self.is_full else event)
            self._changed.notify()

    async def take(self) -> list[Json]:
        """Empty once the call is over and all is taken."""
        await self._changed.until(lambda: self._held or self._is_over)
        held, self._held = self._held, []
        return held

    def _read(self, params: Json) -> Json | None:
        raise NotImplementedError

    def _overflow(self) -> Json:
        raise NotImplementedError


class CommandFeed(Feed):
    method, most_events, most_bytes = "command.output", 1024, 256 << 10

    def __init__(self, request_id: str) -> None:
        super().__init__()
        self._request_id = request_id

    def _read(self, params: Json) -> Json | None:
        is_ours = params.get("request_id") == self._request_id
        return replies.command_event(params) if is_ours else None

    async def take(self) -> list[Json]:
        return [cleaned(event) for event in await super().take()]

    def _overflow(self) -> Json:
        return {"kind": "system", "content": "[the rest of the output was dropped]"}


class StreamFeed(Feed):
    method, most_events, most_bytes = "provider.stream.event", 1 << 18, 16 << 20

    def _read(self, params: Json) -> Json | None:
        return replies.stream_event(params)

    def _overflow(self) -> Json:
        raise ExtensionError(
            f"its stream is over {self.most_events} events or {self.most_bytes >> 20} MiB"
        )
