"""Keeps a sandbox's files when it ends: all of them, or only its unapplied work. On the hub."""

import asyncio
import logging
import time
from typing import Any, Literal

from fumehood.base.hub.loop import in_worker
from fumehood.base.settings.stored import dump_settings
from fumehood.holder import rescue
from fumehood.holder.sandbox import RunningSandbox
from fumehood.policies.disk import DiskState
from fumehood.policies.errors import FumehoodError, StateError
from fumehood.state import reviewed, stopped
from fumehood.state.stopped import StoppedRecord

Outcome = Literal["stopped", "removed"] | None  # None keeps nothing

_log = logging.getLogger("fumehood")


class Keeping:
    """What is to be kept of one sandbox. A restore hands it to the new container."""

    def __init__(self, sandbox: RunningSandbox, resumes: str | None) -> None:
        self.sandbox, self.resumes = sandbox, resumes
        self._is_detached = sandbox.started.name is not None
        self.outcome: Outcome = "stopped" if self._is_detached else "removed"
        self._kept: StoppedRecord | None = None
        self._details: dict[str, Any] = {}
        self._created_at = time.time()
        self._has_record = self._is_finished = False
        self._recording = asyncio.Lock()

    async def begin(self, details: dict[str, Any]) -> None:
        """Take the place of the stopped sandbox `resumes`, and the name of any other."""
        store, name, outcome = self.sandbox.store, self.sandbox.started.name, self.outcome
        self._details = details
        self.outcome = None  # a start that fails leaves nothing
        await self._prepare()
        if name:
            await in_worker(stopped.release_name, store, name)
        if self.resumes:
            await in_worker(reviewed.hand_over, store, self.resumes, self.sandbox.id)
            await in_worker(stopped.drop, store, self.resumes)
        self.outcome = outcome

    async def refresh(self) -> None:
        """Tell a rescue of an apply, a restore or a change, which stands even if this fails."""
        async with self._recording:
            try:
                if self.sandbox.end_cause is None:
                    await self._prepare()
            except (OSError, FumehoodError) as error:
                _log.warning("cannot record the sandbox's files for a rescue: %s", error)

    async def _prepare(self) -> None:
        """Record all that a rescue would need."""
        sandbox = self.sandbox
        if self._is_detached or (sandbox.disk.start_state.workspace and not self._is_volatile):
            self._has_record = True
            await sandbox.disk.keep_for_rescue()
            disk = sandbox.disk
            state = disk.start_state._replace(applied=disk.applied, origin=disk.origin)
            loss = rescue.LOST_COPY if self._has_copied_workspace else None
            record = self._record(state)._replace(loss=loss)
            if self._is_on_disk:
                record = record._replace(unsaved_site=sandbox.started.site.sandbox_id)
            await in_worker(stopped.save, sandbox.store, record)

    async def while_alive(self) -> StateError | None:
        """Save what would end with the container. Return an error if the sandbox must run on."""
        sandbox = self.sandbox
        try:
            if self._is_volatile:
                await self._keep(is_last=False)
        except (OSError, FumehoodError) as error:
            if self._is_detached and not sandbox.is_gone:
                self.outcome = "stopped"
                sandbox.audit("stop_failed", cause=sandbox.end_cause, error=str(error))
                return StateError(
                    f"the sandbox's files cannot be stored ({error}), so it still runs, with its "
                    "commands ended. Mend that and try again, or give them up with "
                    f"`fumehood rm --discard {sandbox.started.name}`."
                )
        return None

    async def once_ended(self) -> stopped.Status | Literal["unsaved"] | None:
        """Save what is still there, and say what is kept. This does not fail."""
        sandbox, loss = self.sandbox, None
        try:
            if not self._is_finished:
                await self._keep(is_last=True)
        except (OSError, FumehoodError) as error:
            if self._has_record and self._is_on_disk:
                _log.warning(
                    "the sandbox's files cannot be stored yet (%s). They stay where they are, and "
                    "`fumehood diff %s` tries again once this program has ended.",
                    *(error, sandbox.id),
                )
                return "unsaved"
            _log.warning("what the sandbox wrote could not be kept: %s", error)
            loss = rescue.LOST_WITH_CONTAINER
        try:
            if self._has_record and not self._kept:
                why = sandbox.end_cause or ""
                self._kept = await in_worker(rescue.give_up, sandbox.store, sandbox.id, why, loss)
        except (OSError, FumehoodError) as error:
            _log.warning("cannot record the end of the sandbox %s: %s", sandbox.id, error)
        if self._kept and not self._is_detached:
            _log.warning("%s", self._kept.advice())
        return self._kept.status if self._kept else None

    @property
    def _is_on_disk(self) -> bool:
        local, engines = self.sandbox.container.disk, self.sandbox.container.engine_disk
        return not local.is_in_memory if local else bool(engines and engines.outlives_holder)

    @property
    def _has_copied_workspace(self) -> bool:
        """Whether it is on a local runtime, and its workspace is no volume of that runtime."""
        local, whole = self.sandbox.container.disk, self.sandbox.disk.start_state
        return bool(local and local.start_state.workspace != whole.workspace)

    @property
    def _is_volatile(self) -> bool:
        """Whether any of its files end with the container, as a copied workspace's do."""
        return not (self.sandbox.container.disk and self._is_on_disk) or self._has_copied_workspace

    async def _keep(self, is_last: bool) -> None:
        sandbox, store = self.sandbox, self.sandbox.store
        async with self._recording:  # a refresh must not overwrite what follows
            pass
        only = sandbox.disk.start_state.workspace if self.outcome == "removed" else None
        if self.outcome == "stopped" or only:
            # The sandbox's own lease, so that a second try need not store everything again.
            disk = await sandbox.disk.save(sandbox.disk.lease, only, is_last)
            record = self._record(disk)._replace(status="stopped")
            kept = record if not only else await in_worker(rescue.as_removed, store, record)
            if kept:
                await in_worker(stopped.save, store, kept)
            self._kept = kept
        self._is_finished = True

    def _record(self, disk: DiskState) -> StoppedRecord:
        sandbox = self.sandbox
        settings = sandbox.started.settings._replace(host_changes=sandbox.access.hosts.saved())
        forwards = sandbox.forwards.listed()
        return StoppedRecord(
            sandbox.id,
            sandbox.started.name,
            "running",
            disk,
            dump_settings(settings),
            self._details,
            self._created_at,
            time.time(),
            cause=sandbox.end_cause or "",
            forwards=tuple((f["port"], f["host_port"], f["all_users"]) for f in forwards),
        )


async def end_sandbox(sandbox: RunningSandbox, outcome: Outcome, cause: str) -> None:
    """End a sandbox. If that would lose files that are to be kept, raise StateError and run on."""
    if not sandbox.current.keeping:
        await sandbox.current.close(cause)
        return
    async with sandbox.disk_turn:
        sandbox = sandbox.current
        if isinstance(sandbox.keeping, Keeping) and sandbox.end_cause is None:
            sandbox.keeping.outcome = outcome
        await sandbox.close(cause)
