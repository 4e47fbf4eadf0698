"""The program's one inotify instance: users may have few, and closing one takes milliseconds."""

import ctypes
import os
import struct
import sys
import threading
from collections.abc import Callable

from fumehood.hub.loop import hub

FOLDER_EVENTS = 0x80 | 0x100  # moved in, created
FILE_EVENTS = 0x2 | 0x8  # written, closed after writing: through any of its names
_OVERFLOW, _REMOVED, _IS_FOLDER = 0x4000, 0x8000, 0x40000000
_EVENT = struct.Struct("iIII")


class Subscriber:
    def __init__(self, on_news: Callable[[], None]) -> None:
        self.on_news = on_news
        self.names: dict[int, str] = {}
        self.news: dict[str, bool] = {}  # name: whether it is a folder
        self.overflowed = False


class Inotify:
    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._fd = _checked(self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self._subscribers: dict[int, set[Subscriber]] = {}
        self._lock = threading.Lock()
        hub().loop.call_soon_threadsafe(hub().loop.add_reader, self._fd, self._announce)

    def watch(self, subscriber: Subscriber, fd: int, name: str, events: int) -> None:
        """By descriptor, so that no link is followed."""
        with self._lock:
            path = b"/proc/self/fd/%d" % fd
            number = _checked(self._libc.inotify_add_watch(self._fd, path, events))
            self._subscribers.setdefault(number, set()).add(subscriber)
            subscriber.names[number] = name

    def leave(self, subscriber: Subscriber) -> None:
        for number in list(subscriber.names):
            with self._lock:
                subscriber.names.pop(number, None)
                others = self._subscribers.get(number, set())
                others.discard(subscriber)
                if not others and self._subscribers.pop(number, None) is not None:
                    self._libc.inotify_rm_watch(self._fd, number)

    def read(self) -> set[Subscriber]:
        """Hand out what has happened so far, and tell to whom."""
        told: set[Subscriber] = set()
        with self._lock:
            for _ in range(64):  # more than the kernel's usual queue, yet a flood cannot hold us
                try:
                    data = os.read(self._fd, 256 << 10)
                except BlockingIOError:
                    break
                self._hand_out(data, told)
        return told

    def _hand_out(self, data: bytes, told: set[Subscriber]) -> None:
        at = 0
        while at < len(data):
            number, mask, _, length = _EVENT.unpack_from(data, at)
            at += _EVENT.size + length
            leaf = os.fsdecode(data[at - length : at].rstrip(b"\0"))
            if mask & _OVERFLOW:
                for subscriber in set[Subscriber]().union(*self._subscribers.values()):
                    subscriber.overflowed = True
                    told.add(subscriber)
            elif mask & _REMOVED:
                for subscriber in self._subscribers.pop(number, ()):
                    subscriber.names.pop(number, None)
            else:
                for subscriber in self._subscribers.get(number, ()):
                    name = f"{subscriber.names[number]}/{leaf}".strip("/")
                    subscriber.news[name] = bool(mask & _IS_FOLDER)
                    told.add(subscriber)

    def take(self, subscriber: Subscriber) -> dict[str, bool]:
        """Its news so far. Others' is announced on the hub."""
        for other in self.read() - {subscriber}:
            hub().loop.call_soon_threadsafe(other.on_news)
        with self._lock:
            news, subscriber.news = subscriber.news, {}
        return news

    def _announce(self) -> None:
        for subscriber in self.read():
            subscriber.on_news()


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


_shared: list[Inotify] = []
os.register_at_fork(after_in_child=_shared.clear)


def shared() -> Inotify | None:
    """On the hub. None if the user's instances are used up, or this is not Linux."""
    if sys.platform != "linux":
        return None
    if not _shared:
        try:
            _shared.append(Inotify())
        except OSError:
            return None
    return _shared[0]
