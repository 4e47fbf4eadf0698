"""Opens the sandboxes that this program holds, and closes those that are left at its exit."""

import asyncio
import atexit
from typing import Any

from fumehood.base.hub.blocking import run_blocking
from fumehood.base.hub.bridge import on_hub
from fumehood.base.hub.loop import despite_cancellation, in_worker, limited
from fumehood.base.settings.resolved import Settings
from fumehood.holder import server
from fumehood.holder.sandbox import HeldSandbox, held
from fumehood.holder.start import start
from fumehood.state.folder import StateFolder

MOST_STARTING = 32  # at once; each takes a thread


async def open_sandbox(
    settings: Settings,
    store: StateFolder,
    name: str | None = None,
    details: dict[str, Any] | None = None,
) -> server.Served:
    """Start a sandbox, on the hub. If cancelled, nothing is left running."""

    async def start_and_connect() -> server.Served:
        async with limited("starts", MOST_STARTING):
            sandbox = HeldSandbox(await in_worker(start, settings, store, name))
        try:
            await sandbox.connect()
            served = server.serve(sandbox)
            await sandbox.announce(details or {})
        except Exception:
            await sandbox.close()
            raise
        return served

    served, cancelled = await despite_cancellation(start_and_connect())
    if cancelled:
        await served.sandbox.close()
        raise asyncio.CancelledError
    return served


@atexit.register
def _close_all() -> None:
    async def close_all() -> None:
        closings = [sandbox.close() for sandbox in held.values()]
        await asyncio.gather(*closings, return_exceptions=True)

    if held:
        run_blocking(on_hub(close_all))
