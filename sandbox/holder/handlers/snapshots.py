"""Operations that save a sandbox's files, and that put saved ones back."""

import asyncio
from functools import partial
from typing import Any

from fumehood.base.hub.loop import in_background, in_worker
from fumehood.base.rpc.operations import SnapshotOperations
from fumehood.base.settings.resolved import SavedDisk
from fumehood.base.settings.snapshot import hiding_of
from fumehood.holder.sandbox import RunningSandbox
from fumehood.holder.start import start
from fumehood.policies.disk import DiskState
from fumehood.policies.errors import UsageError
from fumehood.runtimes.layers.store import Lease
from fumehood.state import snapshots
from fumehood.state.snapshots import SnapshotRecord


class SnapshotHandler(SnapshotOperations):
    """Each call runs to its end even if its caller is cancelled, and one at a time."""

    def __init__(self, sandbox: RunningSandbox) -> None:
        self._sandbox = sandbox

    async def snapshot(
        self, *, name: str | None, workspace: bool, replace: bool, for_fork: bool
    ) -> dict[str, Any]:
        async def work() -> dict[str, Any]:
            async with self._sandbox.disk_turn:
                sandbox = self._sandbox.current
                record = await _take(sandbox, name, workspace, replace)
                fields = {"snapshot": record.id, "snapshot_name": name, "size": record.size}
                sandbox.audit("forked" if for_fork else "snapshot", **fields)
                return record.summary()

        return await asyncio.shield(in_background(work()))

    async def restore(self, *, snapshot: str) -> dict[str, Any]:
        async def work() -> dict[str, Any]:
            async with self._sandbox.disk_turn:
                return (await _restore(self._sandbox.current, snapshot)).summary()

        return await asyncio.shield(in_background(work()))


async def _take(
    sandbox: RunningSandbox, name: str | None, with_workspace: bool, replace: bool
) -> SnapshotRecord:
    sandbox.check_open()
    store, workspace = sandbox.store, sandbox.started.spec.workspace
    if with_workspace and workspace and workspace.mode == "read-write":
        raise snapshots.read_write_error(workspace.path)
    if name is not None and not replace:  # before the work of saving
        await in_worker(snapshots.check_free, store, name)
    lease = store.layers.lease()
    try:
        disk = await sandbox.disk.save(lease)
        disk = disk if with_workspace else disk.without_workspace()
        create = partial(
            snapshots.create,
            sandbox=sandbox.id,
            hiding=hiding_of(sandbox.policy),
            omits_workspace=bool(workspace and not disk.workspace),
            replace=replace,
        )
        return await in_worker(create, store, disk, name)
    finally:
        await in_worker(lease.close)


async def _restore(old: RunningSandbox, key: str) -> SnapshotRecord:
    """Start a container from the snapshot, and only then end the one that runs."""
    old.check_open()
    store, settings = old.store, old.started.settings
    lease = store.layers.lease()
    try:
        record = await in_worker(snapshots.pin, store, key, lease)
        saved = await _to_start_from(old, record, lease)
        saved = saved._replace(disk=saved.disk._replace(origin=old.disk.origin))
        # The new container goes on with the hosts of the moment, so a ceiling must see those.
        settings = settings._replace(snapshot=saved, host_changes=old.access.hosts.saved())
        started = await in_worker(start, settings, store, None)
    finally:
        await in_worker(lease.close)
    new = RunningSandbox(started, replaces=old)
    new.change_tracker.first_in_place = old.change_tracker.first_in_place
    try:
        await new.connect()
        await new.take_over(old)
    except BaseException:
        await new.close()
        raise
    new.audit("restored", snapshot=record.id, snapshot_name=record.name, **new.start_record())
    if new.keeping:
        await new.keeping.refresh()
    await old.close("restored", reason="restored")
    return record


async def _to_start_from(old: RunningSandbox, record: SnapshotRecord, lease: Lease) -> SavedDisk:
    disk, now, workspace = record.disk, old.disk.start_state, old.started.spec.workspace
    if (disk.image and disk.image.name) != (now.image and now.image.name):
        made_on = f"the image {disk.image.name!r}" if disk.image else "the host's system folders"
        raise UsageError(
            f"the snapshot was made on {made_on}, and this sandbox was not. Start a new sandbox "
            "from the snapshot instead."
        )
    if disk.workspace and workspace and workspace.mode == "read-write":
        raise UsageError(
            "the snapshot holds a workspace, and this sandbox's is read-write: a restore never "
            "writes the host's files. Start a new sandbox from the snapshot instead."
        )
    if now.workspace and not disk.workspace:  # the snapshot says nothing of it, so it stays
        now = await old.disk.save(lease, only=now.workspace)
        return SavedDisk(disk.with_workspace_of(now), record.id)
    if _base_of(disk) == _base_of(now):  # what `apply` has written to the host is still there
        disk = disk._replace(applied=old.disk.applied)
    return record.saved._replace(disk=disk)


def _base_of(disk: DiskState) -> object:
    return disk.workspace and disk.volumes[disk.workspace].base
