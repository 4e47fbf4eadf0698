"""Writes to the registry from the hub, which must not wait for a lock or for the disk."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import Callable, Hashable
from functools import partial
from typing import TypeVar

from fumehood.base.hub.loop import despite_cancellation, in_background, in_worker, limited
from fumehood.policies.errors import StateError
from fumehood.runtimes.host.locks import waiting_until
from fumehood.state.registry.database import BusyError, Database, Work

T = TypeVar("T")

_AWAITED_SECONDS = 1.0
# About an hour in all; after that, the next write retries the deferred work.
_RETRY_PAUSES = (0.25, 0.5, 1, *[2] * 30, *[30] * 120)

_retries: "dict[Database, asyncio.Task[None]]" = {}


async def write(database: Database, work: Work[T]) -> tuple[T, bool]:
    """Run one statement: at once if that needs no wait, or else in a thread.

    A cancellation ends a wait for the lock, and then nothing is written. If it comes too late for
    that, the write completes. Return `(result, was_cancelled)`.
    """
    with contextlib.suppress(BusyError):
        return database.write_now(work), False
    cancelled = threading.Event()
    writing = in_background(_in_turn(database, partial(database.write, work), cancelled.is_set))
    try:
        return await asyncio.shield(writing), False
    except asyncio.CancelledError:
        cancelled.set()
        await despite_cancellation(asyncio.wait([writing]))
        if writing.exception():
            raise
        return writing.result(), True


async def write_eventually(database: Database, key: Hashable, work: Work[object]) -> None:
    """Record what has happened already. This neither fails nor keeps a result waiting for long.

    If the registry is locked or full, the work stays in `database.deferred` until it can be done.
    """
    database.deferred[key] = work
    await asyncio.wait([in_background(_write_deferred(database))], timeout=_AWAITED_SECONDS)


async def _in_turn(database: Database, write: Callable[[], T], gives_up: Callable[[], bool]) -> T:
    async with limited(f"writes to {database.path}", 1):
        return await in_worker(waiting_until, gives_up, write)


async def _try_deferred(database: Database) -> StateError | None:
    try:
        if database.deferred:
            await _in_turn(database, database.write_deferred, lambda: False)
    except StateError as error:
        return error
    return None


async def _write_deferred(database: Database) -> None:
    if (error := await _try_deferred(database)) and database not in _retries:
        logging.getLogger("fumehood").warning("a command's end is not recorded yet: %s", error)
        _retries[database] = in_background(_retry(database))


async def _retry(database: Database) -> None:
    try:
        for pause in _RETRY_PAUSES:
            await asyncio.sleep(pause)
            if not await _try_deferred(database):
                return
    finally:
        del _retries[database]
