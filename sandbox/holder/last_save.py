"""Ends a sandbox and saves its files in one step, which links them where a snapshot must copy."""

from typing import Any

from fumehood.holder.sandbox import RunningSandbox
from fumehood.policies.disk import DiskState
from fumehood.policies.errors import FumehoodError
from fumehood.runtimes.layers.store import Lease


async def close_and_save(sandbox: RunningSandbox, lease: Lease) -> DiskState:
    """Return its files, with their layers added to `lease`. Runs on the hub."""
    sandbox.check_open()
    sandbox.keeping = saving = _Saving(sandbox, lease)
    await sandbox.close()
    assert saving.outcome
    if isinstance(saving.outcome, Exception):
        raise saving.outcome
    return saving.outcome


class _Saving:
    resumes: str | None = None

    def __init__(self, sandbox: RunningSandbox, lease: Lease) -> None:
        self.sandbox, self._lease = sandbox, lease
        self.outcome: DiskState | Exception | None = None

    async def begin(self, details: dict[str, Any]) -> None:
        """Nothing is kept for a rescue."""

    async def refresh(self) -> None:
        """Nothing is kept for a rescue."""

    async def while_alive(self) -> None:
        if self.sandbox.disk.is_in_memory:
            await self._save(is_last=False)

    async def once_ended(self) -> None:
        if not self.outcome:
            await self._save(is_last=True)

    async def _save(self, is_last: bool) -> None:
        try:
            self.outcome = await self.sandbox.disk.save(self._lease, None, is_last)
        except (OSError, FumehoodError) as error:
            self.outcome = error
