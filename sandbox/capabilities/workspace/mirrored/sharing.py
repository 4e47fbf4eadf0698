"""Syncs a sandbox's private copies: around each command, and while any runs."""

import asyncio
import os
import time

from fumehood.base.hub.loop import despite_cancellation, hub, in_background, in_worker
from fumehood.base.rpc.operations import FileOperations
from fumehood.capabilities.workspace.held.shared_folders import SharedFolders
from fumehood.capabilities.workspace.mirrored.indexes import IndexTranslator
from fumehood.capabilities.workspace.mirrored.mirror import Mirror
from fumehood.capabilities.workspace.mirrored.single_file import MirroredFile
from fumehood.capabilities.workspace.notices import Notices
from fumehood.capabilities.workspace.sharing import Activity
from fumehood.policies.errors import FumehoodError
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.adapter import SYNC_SECONDS, Site
from fumehood.runtimes.guest.wire import ProtocolError
from fumehood.runtimes.host.copies import copy_paths
from fumehood.state.registry.database import Database

_PAUSE_FACTOR = 5  # the least pause after a sync, as a multiple of its duration


class MirroredSharing:
    """The `FolderSharing` of a sandbox that has no write broker."""

    def __init__(
        self,
        spec: ContainerSpec,
        site: Site,
        db: Database,
        notices: Notices,
        activity: Activity,
        files: FileOperations,
    ) -> None:
        """Opens the folders, so call it in a worker."""
        self._shared = shared = SharedFolders(spec, db, site.state_dir, notices)
        self._activity = activity
        indexes = IndexTranslator((spec.user.uid, spec.user.gid))
        self._mirrors = [
            Mirror(shared, gate, target, files, site.state_dir, indexes)
            for root, gate in shared.gates.items()
            for target in _separate_copies(spec, site, root)
        ]
        self._files = [
            MirroredFile(shared, source, copy)
            for source, copy in copy_paths(spec, site, with_folders=False).items()
        ]
        self._lock = asyncio.Lock()
        # When the last sync began: [True] with `to_sandbox`, [False] of any kind.
        self._began = {True: 0.0, False: 0.0}
        self._may_have_changed = False  # whether the copy may have changed since the last sync
        self._timer: asyncio.TimerHandle | None = None
        self._took = 0.0
        self._is_closed = False

    async def start(self) -> None:
        for mirror in self._mirrors:
            await in_worker(mirror.fill)

    async def before_command(self) -> None:
        await self._sync(to_sandbox=True)
        self._may_have_changed = True
        self._set_timer()

    @property
    def needs_sync(self) -> bool:
        return not self._is_closed

    async def after_command(self) -> None:
        self._may_have_changed = True
        await self._sync(to_sandbox=False)

    async def before_close(self) -> None:
        if self._may_have_changed:
            await self._sync(to_sandbox=False)

    async def close(self) -> None:
        self._is_closed = True
        if self._timer:
            self._timer.cancel()
        async with self._lock:
            await in_worker(self._shared.close)

    def _set_timer(self) -> None:
        if not self._timer and not self._is_closed:
            pause = max(SYNC_SECONDS, self._took * _PAUSE_FACTOR)
            self._timer = hub().loop.call_later(pause, lambda: in_background(self._tick()))

    async def _tick(self) -> None:
        if self._may_have_changed:
            await self._sync(to_sandbox=True, is_timed=True)
        self._timer = None
        if self._may_have_changed:
            self._set_timer()

    async def _sync(self, to_sandbox: bool, is_timed: bool = False) -> None:
        """Sync, unless a sync that began after this call has done it already."""
        asked = time.monotonic()

        async def one_at_a_time() -> None:
            async with self._lock:
                if self._is_closed or self._began[to_sandbox] > asked:
                    return
                began = time.monotonic()
                if not is_timed:
                    self._began.update({False: began, to_sandbox: began})
                await self._sync_now(to_sandbox, is_timed)
                self._took = time.monotonic() - began

        if (await despite_cancellation(one_at_a_time()))[1]:
            raise asyncio.CancelledError

    async def _sync_now(self, to_sandbox: bool, is_timed: bool) -> None:
        to_host = self._may_have_changed
        self._may_have_changed = is_timed and self._activity.has_commands()
        self._may_have_changed |= self._activity.has_processes()
        try:
            await in_worker(self._copy_both_ways, to_host, to_sandbox, is_timed)
        except (OSError, FumehoodError, ProtocolError) as error:
            self._may_have_changed = True
            why = f"edits could not cross between the host and the sandbox's copy: {error}"
            self._shared.notices.add("sync", "workspace", why, "filesystem.workspace")
        else:
            self._shared.notices.withdraw("sync")

    def _copy_both_ways(self, to_host: bool, to_sandbox: bool, is_timed: bool) -> None:
        with self._shared.lock:
            changed = [mirror.sync_to_host(is_timed) for mirror in self._mirrors if to_host]
            for mirror in self._mirrors:
                if any(changed):
                    mirror.offer_held_again()
                mirror.sync_to_sandbox(scans_host=to_sandbox)
            for file in self._files:
                file.sync()
            if self._shared.commits.has_work:
                self._shared.commits.examine()


def _separate_copies(spec: ContainerSpec, site: Site, root: str) -> list[str]:
    """Return the targets to sync. On disk they share one copy; in scratch each has its own."""
    targets = spec.writable[root]
    is_on_disk = os.path.isdir(copy_paths(spec, site, with_folders=True)[root])
    return targets[:1] if is_on_disk else targets
