"""Waits for handles to change: by notification where possible, and otherwise by polling."""

import asyncio
import os
from collections.abc import Sequence

from fumehood.agents.own_loop import on_own_loop
from fumehood.api.process import AsyncProcess
from fumehood.base.hub.bridge import on_hub
from fumehood.base.hub.loop import Notifier, hub
from fumehood.base.rpc.stub import NO_HOLDER, unless_closed

POLL_SECONDS = 0.1  # for work that another program ends, with no holder to ask
_RECHECK_SECONDS = 2.0  # for work that another program has started meanwhile
_MOST_WATCHED = 64


class _Changes:
    """Signals that an admin in this program has started, ended or cancelled something."""

    def __init__(self) -> None:
        self.mark = object()
        self.notifier = Notifier()

    def announce(self) -> None:
        self.mark = object()
        hub().loop.call_soon_threadsafe(self.notifier.notify)

    def reset_after_fork(self) -> None:
        self.notifier = Notifier()


changes = _Changes()
os.register_at_fork(after_in_child=changes.reset_after_fork)


async def await_change(
    mark: object, running: Sequence[AsyncProcess] = (), most: float | None = None
) -> None:
    """Wait until something may have changed.

    Read `changes.mark` before checking the state, and pass it as `mark`, so that no change is
    missed.
    """
    watched = [process for process in running if process.holder is not NO_HOLDER][:_MOST_WATCHED]
    seconds = _RECHECK_SECONDS if 0 < len(watched) == len(running) else POLL_SECONDS
    seconds = seconds if most is None else min(seconds, most)

    async def ending(process: AsyncProcess) -> None:
        if not await unless_closed(process.holder.wait(pid=process.pid, timeout=seconds)):
            # The holder is gone, but the row does not show it yet.
            await asyncio.sleep(POLL_SECONDS)

    async def announcement() -> None:
        await on_hub(lambda: changes.notifier.until(lambda: changes.mark is not mark, seconds))

    async def first() -> None:
        tasks = [asyncio.create_task(wait) for wait in (announcement(), *map(ending, watched))]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    await (on_own_loop(first) if watched else announcement())
