"""The holder's part of `changes()`: it saves the sandbox's files, and keeps the agreed state."""

import asyncio
import posixpath
from collections.abc import Awaitable, Callable
from pathlib import Path

from fumehood.base.hub.loop import in_worker
from fumehood.base.rpc.operations import ChangeOperations, FoundChanges
from fumehood.capabilities.disk.sandbox_disk import SandboxDisk
from fumehood.capabilities.workspace.review.special_paths import special_paths, surveyed_paths
from fumehood.policies.disk import DiskState, Stack, Volume
from fumehood.policies.errors import UsageError
from fumehood.policies.paths import within
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.layers.leases import Lease


def check_reviewable(spec: ContainerSpec, is_tracked: bool) -> None:
    if not spec.workspace:
        raise UsageError(
            "changes() needs a workspace; open the sandbox with workspace=FOLDER, or name a folder "
            "of the sandbox with path= (--path)"
        )
    if not is_tracked:
        raise UsageError(
            f"changes in a {spec.workspace.mode} workspace are not tracked. Set "
            'filesystem.workspace to "overlay" (--overlay), or open a "read-write" one with '
            "track_changes=True (--track-changes)."
        )


def describe(
    spec: ContainerSpec, state_dir: Path, disk: DiskState, start: DiskState, path: str | None
) -> FoundChanges:
    """All that a review needs to know besides the layers. Blocks."""
    mounts = [*(bind.target for bind in spec.binds), *spec.hidden, "/dev", "/proc", "/sys"]
    if spec.workspace and spec.workspace.path not in disk.volumes:
        mounts.append(spec.workspace.path)
    return {
        "disk": disk.to_dict(),
        "start": start.to_dict(),
        "places": None if path else surveyed_paths(spec, state_dir),
        "path": path,
        "unsaved": mounts,
    }


def absolute(path: str, cwd: str) -> str:
    return "/" + posixpath.normpath(posixpath.join(cwd, path)).lstrip("/")


class ChangeTracker(ChangeOperations):
    """Serves `changes()`. Lives on the hub."""

    def __init__(
        self,
        spec: ContainerSpec,
        state_dir: Path,
        disk: SandboxDisk,
        is_asked_for: bool,
        sync: Callable[[], Awaitable[None]],
    ) -> None:
        """A workspace that is written in place is tracked only if `is_asked_for` is set."""
        self._spec, self._state_dir, self._disk = spec, state_dir, disk
        self._is_asked_for, self._sync = is_asked_for, sync
        self.first_in_place: Stack | None = None
        self._settling = asyncio.Lock()
        self.on_settled: Callable[[], Awaitable[None]] | None = None

    async def start(self) -> None:
        workspace = self._spec.workspace
        if self.first_in_place is not None:  # a restore leaves the host's folder as it is
            await in_worker(self._disk.lease.add, self.first_in_place)
        elif self._is_asked_for and workspace and workspace.mode == "read-write":
            self.first_in_place = await in_worker(self.read_host, self._disk.lease)

    async def changes_find(self, *, path: str | None = None) -> FoundChanges:
        spec, start = self._spec, self._disk.origin
        root = spec.workspace.path if spec.workspace else None
        path = None if path is None else absolute(path, root or spec.cwd)
        is_in_workspace = path is None or (root is not None and within(path, root))
        if is_in_workspace:
            check_reviewable(spec, bool(start.workspace) or self.first_in_place is not None)
        # A link may lead from `path` to any volume.
        is_idle = path is None and not start.workspace
        only = root if path is None else None
        disk = start if is_idle else await self._disk.save(self._disk.lease, only)
        if root and self.first_in_place is not None:
            await self._sync()
            now = await in_worker(self.read_host, self._disk.lease)
            start = start._replace(volumes={**start.volumes, root: Volume(self.first_in_place)})
            disk = disk._replace(volumes={**disk.volumes, root: Volume(now)})
        return await in_worker(describe, spec, self._state_dir, disk, start, path)

    async def changes_settle(self, *, layer: str) -> None:
        disk = self._disk
        async with self._settling:
            await in_worker(disk.lease.add, [layer])
            disk.applied = await in_worker(disk.store.extend, disk.lease, disk.applied, layer)
        if self.on_settled:
            await self.on_settled()

    def read_host(self, lease: Lease) -> Stack:
        """The workspace as it is on the host now, in layers that `lease` keeps. Blocks."""
        # Imported late, because few sandboxes track a folder in place.
        from fumehood.runtimes.layers.host_folders import host_folder_stack  # noqa: PLC0415

        special = special_paths(self._spec)
        leave_out = sorted({*special.hidden, *special.mounted})
        return host_folder_stack(self._disk.store, lease, special.root, leave_out, None)
