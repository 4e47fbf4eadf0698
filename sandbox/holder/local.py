"""Service for the sandboxes that this program holds."""

import asyncio
import atexit
import os
from typing import TYPE_CHECKING, Any

from fumehood.base.hub.blocking import run_blocking
from fumehood.base.hub.bridge import on_hub
from fumehood.base.hub.loop import despite_cancellation, hub, in_background, in_worker
from fumehood.base.rpc.service import loose_end
from fumehood.holder import serving
from fumehood.holder.catalogue import find_operation
from fumehood.holder.sandbox import HeldSandbox, held
from fumehood.holder.start import start
from fumehood.policies.errors import SandboxClosedError
from fumehood.runtimes.adapter import Runtime
from fumehood.state.folder import StateFolder

if TYPE_CHECKING:
    from fumehood.base.settings.config import SandboxConfig


class LocalService:
    is_remote = False

    def __init__(self, sandbox: HeldSandbox) -> None:
        self.sandbox = sandbox
        self.sandbox_id = sandbox.id
        self._holder_pid = os.getpid()

    async def call(self, operation: str, /, **arguments: Any) -> Any:
        return await self._post(operation, arguments, shield=False)

    async def finish(self, operation: str, /, **arguments: Any) -> Any:
        return await self._post(operation, arguments, shield=True)

    async def _post(self, operation: str, arguments: dict[str, Any], shield: bool) -> Any:
        if os.getpid() != self._holder_pid:
            raise SandboxClosedError(
                "this sandbox belongs to the parent process; open a new one after a fork"
            )
        perform, answers = find_operation(operation), []

        async def work() -> None:
            answers.append(await perform(self.sandbox, **arguments))

        try:
            await on_hub(work, shield=shield)
        except BaseException:  # the interruption may have crossed with the answer
            if answers and (tidying := loose_end(operation, arguments, answers[0])):
                await self.finish(tidying[0], **tidying[1])
            raise
        return answers[0]

    def close_soon(self) -> None:
        """Safe in a finaliser, on any thread: it takes no lock and waits for nothing."""
        if os.getpid() == self._holder_pid and self.sandbox_id in held:
            hub().loop.call_soon_threadsafe(lambda: in_background(self.sandbox.close()))


async def open_sandbox(
    config: "SandboxConfig",
    runtime: str | Runtime,
    store: StateFolder,
    name: str | None = None,
    details: dict[str, Any] | None = None,
) -> HeldSandbox:
    """On the hub. If cancelled, nothing is left running."""

    async def start_and_connect() -> HeldSandbox:
        sandbox = HeldSandbox(await in_worker(start, config, runtime, store, name))
        try:
            await sandbox.connect()
            serving.offer(sandbox)
            await sandbox.announce(details or {})
        except Exception:
            await sandbox.close()
            raise
        return sandbox

    sandbox, cancelled = await despite_cancellation(start_and_connect())
    if cancelled:
        await sandbox.close()
        raise asyncio.CancelledError
    return sandbox


@atexit.register
def _close_all() -> None:
    async def close_all() -> None:
        closings = [sandbox.close() for sandbox in held.values()]
        await asyncio.gather(*closings, return_exceptions=True)

    if held:
        run_blocking(on_hub(close_all))
