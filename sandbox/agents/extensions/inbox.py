"""Bounded queues for an extension's notifications and events, until the caller takes them.

`add` checks and cleans, on the extension's own loop. `take` and `end` are called on the hub.
"""

import threading
from collections import deque
from collections.abc import Sized

from fumehood.agents.extensions import replies
from fumehood.agents.extensions.errors import ExtensionError
from fumehood.agents.extensions.json_checks import JsonObject, cleaned, size_of
from fumehood.base.hub.loop import Notifier, hub

MAX_NOTIFICATIONS, MAX_NOTIFICATION_BYTES = 1024, 4 << 20
LARGEST_NOTIFICATION = 256 << 10


class _Inbox:
    _queued: Sized

    def __init__(self) -> None:
        self._is_over = False
        self._changed = Notifier()
        self._lock = threading.Lock()  # held briefly, only to add or take items

    def _wake_taker(self) -> None:
        """Wake `take`. Call it only when the inbox was empty, so a flood cannot load the hub."""
        hub().loop.call_soon_threadsafe(self._changed.notify)

    def _is_ready(self) -> bool:
        with self._lock:
            return bool(self._queued) or self._is_over

    def end(self) -> None:
        self._is_over = True
        self._changed.notify()


class Notifications(_Inbox):
    """One session's notifications. When it is full, the oldest are dropped."""

    def __init__(self) -> None:
        super().__init__()
        self.dropped = 0
        self._queued: deque[tuple[JsonObject, int]] = deque()
        self._bytes = 0

    def add(self, method: str, params: JsonObject) -> None:
        if (size := len(method) + size_of(params)) > LARGEST_NOTIFICATION:
            self.dropped += 1
            return
        notification = cleaned({"method": method, "params": replies.notification(method, params)})
        with self._lock:
            if not self._queued:
                self._wake_taker()
            self._queued.append((notification, size))
            self._bytes += size
            while len(self._queued) > MAX_NOTIFICATIONS or self._bytes > MAX_NOTIFICATION_BYTES:
                self._bytes -= self._queued.popleft()[1]
                self.dropped += 1

    async def take(self, timeout: float | None) -> list[JsonObject]:
        await self._changed.until(self._is_ready, timeout)
        with self._lock:
            held, self._queued, self._bytes = self._queued, deque(), 0
        return [notification for notification, _ in held]


class Feed(_Inbox):
    """The events of one call."""

    method: str
    most_events: int
    most_bytes: int

    def __init__(self) -> None:
        super().__init__()
        self.count = 0
        self._bytes = 0
        self._queued: list[JsonObject] = []

    @property
    def is_full(self) -> bool:
        return self.count > self.most_events or self._bytes > self.most_bytes

    def add(self, params: JsonObject) -> None:
        if not self.is_full and (event := self._read(params)):
            self.count += 1
            self._bytes += size_of(event)
            event = self._overflow() if self.is_full else self._shown(event)
            with self._lock:
                if not self._queued:
                    self._wake_taker()
                self._queued.append(event)

    async def take(self) -> list[JsonObject]:
        """Wait for events, and take them. An empty list means that the call is over."""
        await self._changed.until(self._is_ready)
        with self._lock:
            held, self._queued = self._queued, []
        return held

    def _shown(self, event: JsonObject) -> JsonObject:
        return event

    def _read(self, params: JsonObject) -> JsonObject | None:
        raise NotImplementedError

    def _overflow(self) -> JsonObject:
        raise NotImplementedError


class CommandFeed(Feed):
    method, most_events, most_bytes = "command.output", 1024, 256 << 10

    def __init__(self, request_id: str) -> None:
        super().__init__()
        self._request_id = request_id

    def _read(self, params: JsonObject) -> JsonObject | None:
        is_ours = params.get("request_id") == self._request_id
        return replies.command_event(params) if is_ours else None

    def _shown(self, event: JsonObject) -> JsonObject:
        return dict(cleaned(event))

    def _overflow(self) -> JsonObject:
        return {"kind": "system", "content": "[the rest of the output was dropped]"}


class StreamFeed(Feed):
    method, most_events, most_bytes = "provider.stream.event", 1 << 18, 16 << 20

    def _read(self, params: JsonObject) -> JsonObject | None:
        return replies.stream_event(params)

    def _overflow(self) -> JsonObject:
        raise ExtensionError(
            f"its stream is over {self.most_events} events or {self.most_bytes >> 20} MiB"
        )
