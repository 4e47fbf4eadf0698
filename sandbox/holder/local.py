"""Opens the sandboxes that this program holds, and closes those that are left at its exit."""

import asyncio
import atexit
import contextlib
import threading
from collections.abc import Awaitable
from functools import partial
from typing import Any

from fumehood.base.hub.blocking import run_blocking
from fumehood.base.hub.bridge import on_hub
from fumehood.base.hub.loop import despite_cancellation, in_background, in_worker, limited
from fumehood.base.settings.resolved import Settings
from fumehood.holder import server
from fumehood.holder.keeping import Keeping
from fumehood.holder.sandbox import RunningSandbox, own_sandboxes
from fumehood.holder.start import Started, start
from fumehood.runtimes.host.locks import waiting_until
from fumehood.state.folder import StateFolder

MOST_STARTING = 32  # sandboxes that may start at once; each start takes a thread


async def open_sandbox(
    settings: Settings,
    store: StateFolder,
    name: str | None = None,
    details: dict[str, Any] | None = None,
    keeps: bool = False,
    resumes: str | None = None,
) -> server.Served:
    """Start a sandbox, on the hub. If cancelled, nothing is left running.

    With `keeps`, its end keeps its files if it has a name, and otherwise its unapplied work.
    `resumes` is the id of the stopped sandbox whose place it takes.
    """

    cancelled = threading.Event()

    def work() -> Started:
        store.audit_log.copies.read_settings(settings.syslog)
        return store.audit_log.noting_refusal(partial(start, settings, store, name), "start")

    async def start_and_connect() -> server.Served:
        async with limited("starts", MOST_STARTING):
            sandbox = RunningSandbox(await in_worker(waiting_until, cancelled.is_set, work))
        try:
            await sandbox.connect()
            return server.serve(sandbox)
        except Exception:
            await sandbox.close()
            raise

    starting = in_background(start_and_connect())
    try:
        served = await asyncio.shield(starting)
        keeping = Keeping(served.sandbox, resumes) if keeps else None
        await served.sandbox.announce(details or {}, keeping)
    except BaseException:
        cancelled.set()
        await despite_cancellation(_close_once_started(starting))
        raise
    return served


async def _close_once_started(starting: Awaitable[server.Served]) -> None:
    with contextlib.suppress(Exception):  # the caller is told of the first failure
        await (await starting).sandbox.close()


@atexit.register
def _close_all() -> None:
    async def close_all() -> None:
        closings = [sandbox.close() for sandbox in own_sandboxes.values()]
        await asyncio.gather(*closings, return_exceptions=True)

    if own_sandboxes:
        run_blocking(on_hub(close_all))
