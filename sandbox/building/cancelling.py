"""Lets async callers await, and cancel, blocking work that opens sandboxes."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

from fumehood.api.context import AsyncSandboxContext
from fumehood.base.hub.blocking import is_blocking, run_blocking
from fumehood.base.hub.bridge import on_hub
from fumehood.base.hub.loop import despite_cancellation, in_background, in_worker
from fumehood.policies.errors import SandboxClosedError
from fumehood.runtimes.host.locks import waiting_until

T = TypeVar("T")


class Cancellation:
    def __init__(self) -> None:
        self._is_cancelled = threading.Event()
        self._open: list[AsyncSandboxContext] = []

    def cancel(self) -> None:
        self._is_cancelled.set()

    def wait(self, seconds: float) -> bool:
        return self._is_cancelled.wait(seconds)

    def check(self) -> None:
        if self._is_cancelled.is_set():
            raise SandboxClosedError("the call was cancelled")

    @contextlib.contextmanager
    def closing(self, box: AsyncSandboxContext) -> Iterator[None]:
        """Close a sandbox after the block, or at once if the work is cancelled."""
        self._open.append(box)
        try:
            self.check()
            yield
        finally:
            self._open.remove(box)
            run_blocking(box.close())

    async def run(self, work: Callable[[], T], shield: bool = False) -> T:
        """A caller that is cancelled waits until the work has ended, so nothing is left running."""
        if is_blocking():
            return work()
        return await on_hub(partial(self._in_worker, work), shield=shield)

    async def _in_worker(self, work: Callable[[], T]) -> T:
        task: asyncio.Task[T] = in_background(
            in_worker(waiting_until, self._is_cancelled.is_set, work)
        )
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            await despite_cancellation(self._end(task))
            raise

    async def _end(self, task: "asyncio.Task[T]") -> None:
        self.cancel()
        for box in list(self._open):
            await in_worker(run_blocking, box.close())
        await asyncio.gather(task, return_exceptions=True)
