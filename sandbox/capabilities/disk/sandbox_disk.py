"""Saves a running sandbox's files as layers, whichever runtime has them."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping

from fumehood.base.guest.connection import GuestConnection
from fumehood.base.hub.loop import despite_cancellation, in_worker
from fumehood.policies.disk import DiskState, Stack, Volume
from fumehood.runtimes.adapter import Container, Disk, FreezeError
from fumehood.runtimes.layers.store import LayerStore, Lease


class SandboxDisk:
    def __init__(
        self,
        container: Container,
        guest: GuestConnection,
        store: LayerStore,
        lease: Lease,
        applied: Stack,
        has_processes: Callable[[], bool],
    ) -> None:
        """`lease` lasts as long as the sandbox."""
        self.store, self.lease = store, lease
        self.start_state = container.disk.start_state if container.disk else DiskState()
        self.applied = applied  # see DiskState
        self._local, self._guest, self._has_processes = container.disk, guest, has_processes
        self._saving = asyncio.Lock()

    async def save(self, lease: Lease, only: str | None = None, is_last: bool = False) -> DiskState:
        """Return the files as they are now, with their layers added to `lease`.

        With `only`, the other volumes are given as they were at the start. `is_last` ends every
        process, which makes the save quicker.
        """
        # A save that was left to run on would write to a lease that its caller has closed.
        state, was_cancelled = await despite_cancellation(self._save(lease, only, is_last))
        if was_cancelled:
            raise asyncio.CancelledError
        return state

    async def keep_for_rescue(self) -> None:
        """Let another program save these files if this one dies. Repeat it after an apply."""
        if self._local:
            state = self.start_state._replace(applied=self.applied)
            await in_worker(self._local.keep_for_rescue, state)

    async def _save(self, lease: Lease, only: str | None, is_last: bool) -> DiskState:
        async with self._saving:
            volumes = dict(self.start_state.volumes)
            if self._local and (only is None or only in self._local.start_state.volumes):
                with self._guest.expecting_silence():
                    is_busy = self._has_processes()
                    volumes |= await in_worker(_commit, self._local, lease, only, is_last, is_busy)
            state = self.start_state._replace(volumes=volumes, applied=self.applied)
            await in_worker(lease.add, state.layers)
            return state


def _commit(
    disk: Disk, lease: Lease, only: str | None, is_last: bool, is_busy: bool
) -> Mapping[str, Volume]:
    with contextlib.ExitStack() as stack:
        if is_last:
            disk.stop()
        else:
            try:
                stack.enter_context(disk.frozen())
            except FreezeError:
                if is_busy:
                    raise
        return disk.save(lease, only, is_last)
