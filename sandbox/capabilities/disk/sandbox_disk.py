"""Saves a running sandbox's files as layers, whichever runtime has them."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from fumehood.base.guest.connection import GuestConnection
from fumehood.base.hub.loop import despite_cancellation, in_worker
from fumehood.base.rpc.operations import FileOperations
from fumehood.capabilities.disk.bound import BYTES_PER_FILE
from fumehood.policies.disk import DiskState, Volume
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.adapter import Container, Disk, FreezeError, Site
from fumehood.runtimes.layers.store import LayerStore, Lease
from fumehood.runtimes.layers.trees import measure_tree

if TYPE_CHECKING:
    from fumehood.capabilities.disk.through_guest import GuestDisk


class SandboxDisk:
    def __init__(
        self,
        container: Container,
        guest: GuestConnection,
        store: LayerStore,
        lease: Lease,
        given: DiskState,
        has_processes: Callable[[], bool],
    ) -> None:
        """`lease` lasts as long as the sandbox. `given` is what it was asked to start from."""
        self.store, self.lease = store, lease
        self.start_state = container.disk.start_state if container.disk else DiskState()
        self.applied, self._origin = given.applied, given.origin  # see DiskState
        self._local, self._guest, self._has_processes = container.disk, guest, has_processes
        self._container = container
        self.through_guest: GuestDisk | None = None  # the volumes that are no overlay of this host
        self._saving = asyncio.Lock()

    async def start(self, spec: ContainerSpec, site: Site, files: FileOperations) -> None:
        """Fill the volumes that the runtime could not mount. Call it before any command runs."""
        is_overlay = spec.workspace and spec.workspace.mode == "overlay"
        if self._local and not (is_overlay and self._container.workspace_access == "copy"):
            return
        self.through_guest = await in_worker(self._open_guest_disk, spec, site, files)
        local, own = self.start_state, self.through_guest.start_state
        volumes = {**local.volumes, **own.volumes}
        self.start_state = own._replace(image=own.image or local.image, volumes=volumes)

    def _open_guest_disk(
        self, spec: ContainerSpec, site: Site, files: FileOperations
    ) -> "GuestDisk":
        # Imported late: most local sandboxes do not need it.
        from fumehood.capabilities.disk.through_guest import GuestDisk  # noqa: PLC0415

        return GuestDisk(spec, site, self._container, files, self.store, self.lease)

    @property
    def origin(self) -> DiskState:
        return self._origin or self.start_state._replace(origin=None)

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

    @property
    def is_in_memory(self) -> bool:
        return (
            self._local.is_in_memory if self._local else self._container.spec.scratch_is_in_memory
        )

    async def measure(self) -> int:
        """The bytes that the sandbox has written and still has. This walks its files."""
        if not self._local:
            assert self.through_guest
            return await in_worker(self.through_guest.measure)
        declared = self._container.spec.declared
        shared = [each.source for each in declared.volumes if each.writable] if declared else []
        folders = [self._local.folder, *shared]
        found = await in_worker(lambda: [measure_tree(f) for f in folders if os.path.isdir(f)])
        return sum(max(size, files * BYTES_PER_FILE) for size, files in found)

    async def keep_for_rescue(self) -> None:
        """Let another program save these files if this one dies. Repeat it after an apply."""
        if disk := self._local or self.through_guest:
            state = self.start_state._replace(applied=self.applied, origin=self.origin)
            await in_worker(disk.keep_for_rescue, state)

    async def _save(self, lease: Lease, only: str | None, is_last: bool) -> DiskState:
        async with self._saving:
            volumes = dict(self.start_state.volumes)
            if self.through_guest:  # first, since a last local save ends the guest
                volumes |= await in_worker(self.through_guest.save, lease, only)
            if self._local and (only is None or only in self._local.start_state.volumes):
                with self._guest.expecting_silence():
                    is_busy = self._has_processes()
                    volumes |= await in_worker(_commit, self._local, lease, only, is_last, is_busy)
            state = self.start_state._replace(
                volumes=volumes, applied=self.applied, origin=self.origin
            )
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
