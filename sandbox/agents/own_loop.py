"""An asyncio loop on a thread of its own, for work that may block and so must stay off the hub.

The public async API is such work: it queries the registry, reads stored output and connects to
other programs on whichever loop awaits it.
"""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from fumehood.base.hub.bridge import on_hub
from fumehood.base.hub.loop import despite_cancellation, hub
from fumehood.policies.errors import FumehoodError

T = TypeVar("T")
Work = Callable[[], Coroutine[Any, Any, T]]


class OwnLoop:
    """Make it and call it from the hub, which only relays each call and its answer."""

    def __init__(self, thread_name: str) -> None:
        self._unfinished: set[asyncio.Event] = set()
        self._stopped = asyncio.Event()
        self._thread = threading.Thread(target=self._serve, name=thread_name, daemon=True)
        try:
            self._loop = asyncio.new_event_loop()
            try:
                self._thread.start()
            except RuntimeError:
                self._loop.close()
                raise
        except (OSError, RuntimeError) as error:
            raise FumehoodError(
                f"cannot start a background thread ({error}). "
                "Raise the limit on open files or processes (ulimit -n, ulimit -u)."
            ) from None

    def _serve(self) -> None:
        try:
            # On exit, it cancels leftover tasks.
            with asyncio.Runner(loop_factory=lambda: self._loop):
                self._loop.run_forever()
        finally:
            hub().loop.call_soon_threadsafe(self._stopped.set)

    async def run(self, work: Work[T]) -> T:
        """Run `work` on this loop. A cancelled caller cancels it, and waits for its clean-up."""
        done = asyncio.Event()
        tasks: list[asyncio.Task[T]] = []

        async def carry_out() -> T:  # so that the caller also gets an error in making the coroutine
            return await work()

        def begin() -> None:
            tasks.append(self._loop.create_task(carry_out()))
            tasks[0].add_done_callback(lambda _: hub().loop.call_soon_threadsafe(done.set))

        self._loop.call_soon_threadsafe(begin)
        self._unfinished.add(done)
        try:
            await done.wait()
        except asyncio.CancelledError:
            self._loop.call_soon_threadsafe(lambda: tasks[0].cancel())
            await despite_cancellation(done.wait())
            if not tasks[0].cancelled():
                tasks[0].exception()  # retrieve it, so that asyncio does not log it
            raise
        finally:
            self._unfinished.discard(done)
        try:
            return tasks[0].result()
        finally:
            tasks.clear()  # a cycle through a traceback would keep the sandbox open

    async def close(self) -> None:
        """Wait for the calls under way, and end the thread. No call may begin after this."""
        for done in list(self._unfinished):
            await done.wait()
        self._loop.call_soon_threadsafe(self._loop.stop)
        await self._stopped.wait()
        self._thread.join()


async def on_own_loop(work: Work[T]) -> T:
    """Run asyncio code for any caller (a plain thread, asyncio or trio) on a loop made for it."""

    async def relay() -> T:
        loop = OwnLoop("fumehood-worker")
        try:
            return await loop.run(work)
        finally:
            await despite_cancellation(loop.close())

    return await on_hub(relay)
