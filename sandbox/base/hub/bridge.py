"""How code outside the hub gets work done on it, or in a worker.

Each function imports the hub only when it needs it. So a program that only talks to a detached
sandbox, with blocking calls, never loads asyncio.
"""

import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from fumehood.base.hub.blocking import is_blocking

T = TypeVar("T")


async def on_hub(work: Callable[[], Coroutine[Any, Any, T]], *, shield: bool = False) -> T:
    """Run `work` on the hub. An interrupted caller cancels it, and waits for its clean-up.

    With `shield`, it is not cancelled.
    """
    # Imported late, so that a client of a detached sandbox does not load asyncio.
    from fumehood.base.hub import calls  # noqa: PLC0415

    return await calls.call(work, shield)


async def off_loop(function: Callable[[], T]) -> T:
    """Make a blocking call without stalling the caller's event loop, if there is one."""
    if is_blocking():
        return function()
    # Imported late, so that a client of a detached sandbox does not load asyncio.
    from fumehood.base.hub.loop import in_worker  # noqa: PLC0415

    return await on_hub(lambda: in_worker(function))


async def sleep(seconds: float) -> None:
    await off_loop(lambda: time.sleep(seconds))
