"""What one agent's tools keep between calls."""

import collections
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from fumehood.api.shell import AsyncShell
from fumehood.api.snapshots import AsyncSnapshot
from fumehood.base.hub.bridge import sleep

_POLL_SECONDS = 0.005


class FairLock:
    """A first-come, first-served lock that threads, asyncio and trio can all share."""

    def __init__(self) -> None:
        self._queue = collections.deque[object]()

    @contextlib.asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        self._queue.append(ticket := object())
        try:
            while self._queue[0] is not ticket:
                await sleep(_POLL_SECONDS)
            yield
        finally:
            self._queue.remove(ticket)


@dataclass
class Memory:
    # Cached, because each has its rendered screen and, once it has ended, its read position.
    shells: dict[str, AsyncShell] = field(default_factory=dict)
    default_shell: AsyncShell | None = None
    # The pids of background commands whose end the model has not been told of.
    unreported: collections.deque[int] = field(
        default_factory=lambda: collections.deque(maxlen=100)
    )
    opening_shell: FairLock = field(default_factory=FairLock)
    # The model's names stay here, so that it can neither take nor restore anyone else's.
    snapshots: dict[str, AsyncSnapshot] = field(default_factory=dict)
    # Models send several edits of one file at once, and each must see those before it.
    writing: FairLock = field(default_factory=FairLock)
