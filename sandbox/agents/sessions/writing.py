"""Writes to the registry without stalling the caller's event loop while the registry is busy."""

import sqlite3
from typing import TypeVar

from fumehood.base.hub.blocking import is_blocking
from fumehood.base.hub.bridge import off_loop, on_hub
from fumehood.base.hub.loop import in_worker
from fumehood.state.registry.database import BusyError, Database, Work

T = TypeVar("T")


async def write(database: Database, work: Work[T]) -> T:
    """Run one transaction.

    Only the wait for the lock is in a thread, so a cancelled caller has written nothing.
    """
    if is_blocking():
        return database.write(work)

    def transact(db: sqlite3.Connection) -> T:
        with db:
            db.execute("BEGIN IMMEDIATE")
            return work(db)

    while True:
        try:
            return database.write_now(transact)
        except BusyError:
            await off_loop(lambda: database.write(lambda db: None))


async def write_despite_cancellation(database: Database, work: Work[object]) -> None:
    await on_hub(lambda: in_worker(database.write, work), shield=True)
