"""Operations on a sandbox as a whole."""

import asyncio
from functools import partial
from typing import Any

from fumehood.base.hub.loop import in_background, in_worker
from fumehood.base.rpc.operations import Description, DetachedOptions, SandboxOperations
from fumehood.holder.keeping import Outcome, end_sandbox
from fumehood.holder.sandbox import RunningSandbox
from fumehood.runtimes.images.image import run_settings
from fumehood.state import hub_writes
from fumehood.state.registry import sandboxes


class SandboxHandler(SandboxOperations):
    def __init__(self, sandbox: RunningSandbox) -> None:
        self._sandbox = sandbox

    async def describe(self) -> Description:
        sandbox = self._sandbox
        return {
            "enforcement": sandbox.enforcement().to_dict(),
            "cwd": sandbox.launcher.cwd,
            "warnings": sandbox.started.spec.sharing.warnings,
            "max_timeout": sandbox.policy.limits.max_timeout,
            "guards_forwards": True,
        }

    async def settings(self) -> dict[str, Any]:
        return self._sandbox.started.settings.to_arguments()

    async def image_settings(self) -> dict[str, Any]:
        disk, engine_disk = self._sandbox.container.disk, self._sandbox.container.engine_disk
        image = disk.start_state.image if disk else engine_disk and engine_disk.image
        return dict(run_settings(image.config)) if image else {}

    async def set_options(self, *, options: DetachedOptions) -> None:
        sandbox = self._sandbox
        sandbox.check_open()
        sandbox.details["options"] = options
        describe = partial(sandboxes.describe, sandbox_id=sandbox.id, details=sandbox.details)
        await hub_writes.write(sandbox.store.db, describe)
        if sandbox.keeping:
            await sandbox.keeping.refresh()

    async def time_limit(self) -> float | None:
        return self._sandbox.policy.limits.timeout

    async def totals(self) -> tuple[float | None, int | None, int | None]:
        self._sandbox.check_open()
        measured = await in_worker(self._sandbox.container.measure)
        return measured.cpu_seconds, measured.memory_bytes, measured.processes

    async def scratch_used(self) -> int | None:
        self._sandbox.check_open()
        disk = self._sandbox.disk
        return None if disk.is_in_memory else await disk.measure()

    async def close(self) -> None:
        await self._end("removed", "closed")

    async def stop(self) -> None:
        await self._end("stopped", "by request")

    async def discard(self) -> None:
        await self._end(None, "closed")

    async def _end(self, outcome: Outcome, cause: str) -> None:
        await asyncio.shield(in_background(end_sandbox(self._sandbox, outcome, cause)))
