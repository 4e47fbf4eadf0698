"""Background work that need not be repeated for each of the changes that call for it."""

import asyncio
from collections.abc import Awaitable, Callable

from fumehood.base.hub.loop import in_background


class CoalescedWork:
    """Runs `work` after each request. Requests that come while it runs share one more run."""

    def __init__(self, work: Callable[[], Awaitable[None]]) -> None:
        self.work = work
        self._is_due = False
        self._task: asyncio.Task[None] | None = None

    def request(self) -> None:
        self._is_due = True
        self._task = self._task or in_background(self._run())

    async def done(self) -> None:
        """Wait until the requests so far have been served."""
        if self._task:
            await asyncio.shield(self._task)

    async def _run(self) -> None:
        try:
            while self._is_due:
                self._is_due = False
                await self.work()
        finally:
            self._task = None
