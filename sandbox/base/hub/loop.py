"""The hub: a private asyncio loop on one lazily started thread, which all sandboxes share.

It runs every timeout, so it must never block, nor do work that grows with what a sandbox does.
Such work goes to `in_worker`. There is no pool of workers that one sandbox could use up.
"""

import asyncio
import os
import signal
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from fumehood.policies.errors import FumehoodError

T = TypeVar("T")


class Hub:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.limits: dict[str, asyncio.Semaphore] = {}
        self.tasks: set[asyncio.Task[Any]] = set()  # the loop itself holds them only weakly
        threading.Thread(target=self._run, name="fumehood-hub", daemon=True).start()

    def _run(self) -> None:
        # A signal delivered to this thread would not wake a caller who is blocked on a lock.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        self.loop.run_forever()


_hub: Hub | None = None
_starting = threading.Lock()
_inherited: list[Hub | None] = []


def hub() -> Hub:
    global _hub
    if _hub is None:
        with _starting:
            try:
                _hub = _hub or Hub()
            except (OSError, RuntimeError) as error:
                raise FumehoodError(
                    f"cannot start fumehood's background thread ({error}). "
                    "Raise the limit on open files or processes (ulimit -n, ulimit -u)."
                ) from None
    return _hub


def _start_afresh() -> None:
    global _hub, _starting
    _inherited.append(_hub)  # keep it: its finaliser would unregister the parent's descriptors
    _hub, _starting = None, threading.Lock()


os.register_at_fork(after_in_child=_start_afresh)


def in_background(work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
    """Start a task, from the hub."""
    tasks, task = hub().tasks, hub().loop.create_task(work)
    tasks.add(task)
    task.add_done_callback(tasks.discard)
    return task


async def despite_cancellation(work: Coroutine[Any, Any, T]) -> tuple[T, bool]:
    """Run `work` to its end. Return its value, and whether the caller was cancelled meanwhile."""
    task, cancelled = in_background(work), False
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            cancelled = True
    return task.result(), cancelled


async def in_worker(function: Callable[..., T], *arguments: Any) -> T:
    """Run a blocking call in a new thread, and await it on the hub."""
    loop = hub().loop
    done = asyncio.Event()
    outcome: list[Any] = [None, None]

    def work() -> None:
        try:
            outcome[0] = function(*arguments)
        except BaseException as error:
            outcome[1] = error
        loop.call_soon_threadsafe(done.set)

    thread = threading.Thread(target=work, name="fumehood-worker", daemon=True)
    try:
        thread.start()
    except RuntimeError:  # no thread can start (a limit, or exit): block rather than fail
        return function(*arguments)
    await done.wait()
    thread.join()
    if outcome[1] is not None:
        raise outcome.pop()
    result: T = outcome[0]
    return result


def limited(work: str, most: int) -> asyncio.Semaphore:
    """Return the hub's semaphore that lets at most `most` callers do `work` at once."""
    return hub().limits.setdefault(work, asyncio.Semaphore(most))


class Notifier:
    """Wakes everyone who is waiting for a change."""

    def __init__(self) -> None:
        self._waiters: set[asyncio.Future[None]] = set()

    def notify(self) -> None:
        for waiter in self._waiters:
            _wake(waiter)

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Wait until `condition` holds, testing it at each change. False if time ran out first."""
        loop = hub().loop
        deadline = None if timeout is None else loop.time() + timeout
        while not condition():
            if deadline is not None and loop.time() >= deadline:
                return False
            waiter = loop.create_future()
            timer = None if deadline is None else loop.call_at(deadline, _wake, waiter)
            self._waiters.add(waiter)
            try:
                await waiter
            finally:
                self._waiters.discard(waiter)
                if timer:
                    timer.cancel()
        return True


def _wake(waiter: "asyncio.Future[None]") -> None:
    if not waiter.done():
        waiter.set_result(None)
