"""Runs a coroutine on the hub, and waits for it from a plain thread, from asyncio or from trio."""

import asyncio
import contextlib
import sys
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from fumehood.base.hub.blocking import is_blocking
from fumehood.base.hub.loop import hub

T = TypeVar("T")


class _HubCall(Generic[T]):
    """One coroutine on the hub, on behalf of a caller elsewhere."""

    task: "asyncio.Task[None] | None" = None
    value: T
    error: BaseException | None = None
    finished = False

    def __init__(self, work: Callable[[], Coroutine[Any, Any, T]], wake: Callable[[], object]):
        self._work, self._wake = work, wake

    def start(self) -> None:
        hub().loop.call_soon_threadsafe(self._start)

    def cancel(self) -> None:
        hub().loop.call_soon_threadsafe(self._cancel)

    def result(self) -> T:
        if self.error is None:
            return self.value
        try:
            raise self.error
        finally:
            self.error = None  # a cycle through the traceback would keep the sandbox open

    def _start(self) -> None:
        # Not `in_background`, whose callback would keep the hub busy as the caller wakes.
        self.task = hub().loop.create_task(self._run())
        _unfinished.add(self)

    def _cancel(self) -> None:
        if self.task is None:
            self._finish()
        else:  # deferred, so that the task has begun and its handlers run
            hub().loop.call_soon(self.task.cancel)

    async def _run(self) -> None:
        try:
            self.value = await self._work()
        except BaseException as error:
            self.error = error
        self._finish()

    def _finish(self) -> None:
        self.finished = True
        self.task = None
        _unfinished.discard(self)
        with contextlib.suppress(RuntimeError):  # the caller's loop has closed
            self._wake()


_unfinished: set[_HubCall[Any]] = set()  # the loop itself holds their tasks only weakly


async def call(work: Callable[[], Coroutine[Any, Any, T]], shield: bool) -> T:
    if is_blocking():
        return _from_thread(work, shield)
    trio = sys.modules.get("trio")
    if trio and not _is_in_asyncio():
        return await _from_trio(trio, work, shield)
    return await _from_asyncio(work, shield)


def _is_in_asyncio() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _from_thread(work: Callable[[], Coroutine[Any, Any, T]], shield: bool) -> T:
    done = threading.Lock()
    done.acquire()
    running = _HubCall(work, done.release)
    try:
        running.start()
        done.acquire()
    except BaseException:
        if not shield and not running.finished:  # a second Ctrl-C gives up on the wait
            running.cancel()
            done.acquire()
        raise
    return running.result()


async def _from_asyncio(work: Callable[[], Coroutine[Any, Any, T]], shield: bool) -> T:
    loop, done = asyncio.get_running_loop(), asyncio.Event()
    running = _HubCall(work, lambda: loop.call_soon_threadsafe(done.set))
    running.start()
    try:
        await done.wait()
    except asyncio.CancelledError:
        if not shield:
            running.cancel()
        while not done.is_set():
            with contextlib.suppress(asyncio.CancelledError):
                await done.wait()
        raise
    return running.result()


async def _from_trio(trio: Any, work: Callable[[], Coroutine[Any, Any, T]], shield: bool) -> T:
    token, done = trio.lowlevel.current_trio_token(), trio.Event()
    running = _HubCall(work, lambda: token.run_sync_soon(done.set))
    running.start()
    try:
        with trio.CancelScope(shield=shield):
            await done.wait()
    except BaseException:
        running.cancel()
        with trio.CancelScope(shield=True):
            await done.wait()
        raise
    return running.result()
