"""Exchanges edits with a sandbox's private copies: around each command, and while any runs."""

import asyncio
import os
import time

from fumehood.base.hub.loop import despite_cancellation, hub, in_background, in_worker
from fumehood.base.rpc.operations import FileOperations
from fumehood.capabilities.workspace.mirrored.indexes import Indexes
from fumehood.capabilities.workspace.mirrored.mirror import Mirror
from fumehood.capabilities.workspace.mirrored.single_file import MirroredFile
from fumehood.capabilities.workspace.notices import Notices
from fumehood.capabilities.workspace.shared import SharedFolders
from fumehood.capabilities.workspace.sharing import Activity
from fumehood.policies.errors import FumehoodError
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.adapter import Site
from fumehood.runtimes.guest.wire import ProtocolError
from fumehood.runtimes.host.controls import SYNC_SECONDS
from fumehood.runtimes.host.copies import copy_paths
from fumehood.state.registry.database import Database

_REST_PER_EXCHANGE = 5  # times as long as one took


class MirroredSharing:
    def __init__(
        self,
        spec: ContainerSpec,
        site: Site,
        db: Database,
        notices: Notices,
        activity: Activity,
        files: FileOperations,
    ) -> None:
        """Blocks: it opens the folders."""
        self._shared = shared = SharedFolders(spec, db, site.state_dir, notices)
        self._activity = activity
        indexes = Indexes((spec.user.uid, spec.user.gid))
        self._mirrors = [
            Mirror(shared, gate, target, files, site.state_dir, indexes)
            for root, gate in shared.gates.items()
            for target in _separate_copies(spec, site, root)
        ]
        self._files = [
            MirroredFile(shared, source, copy)
            for source, copy in copy_paths(spec, site, with_folders=False).items()
        ]
        self._turn = asyncio.Lock()
        self._began = {True: 0.0, False: 0.0}  # the last whole exchange, and the last of any kind
        self._may_have_changed = False  # inside, since the last exchange
        self._timer: asyncio.TimerHandle | None = None
        self._took = 0.0
        self._is_closed = False

    async def start(self) -> None:
        for mirror in self._mirrors:
            await in_worker(mirror.fill)

    async def before_command(self) -> None:
        await self._exchange(brings_in=True)
        self._may_have_changed = True
        self._set_timer()

    @property
    def is_unsettled(self) -> bool:
        return not self._is_closed

    async def after_command(self) -> None:
        self._may_have_changed = True
        await self._exchange(brings_in=False)

    async def before_close(self) -> None:
        if self._may_have_changed:
            await self._exchange(brings_in=False)

    async def close(self) -> None:
        self._is_closed = True
        if self._timer:
            self._timer.cancel()
        async with self._turn:
            await in_worker(self._shared.close)

    def _set_timer(self) -> None:
        if not self._timer and not self._is_closed:
            pause = max(SYNC_SECONDS, self._took * _REST_PER_EXCHANGE)
            self._timer = hub().loop.call_later(pause, lambda: in_background(self._tick()))

    async def _tick(self) -> None:
        if self._may_have_changed:
            await self._exchange(brings_in=True, is_timed=True)
        self._timer = None
        if self._may_have_changed:
            self._set_timer()

    async def _exchange(self, brings_in: bool, is_timed: bool = False) -> None:
        """Commands that start or end together share one."""
        asked = time.monotonic()

        async def in_turn() -> None:
            async with self._turn:
                if self._is_closed or self._began[brings_in] > asked:
                    return
                began = time.monotonic()
                if not is_timed:
                    self._began.update({False: began, brings_in: began})
                await self._exchange_now(brings_in, is_timed)
                self._took = time.monotonic() - began

        if (await despite_cancellation(in_turn()))[1]:
            raise asyncio.CancelledError

    async def _exchange_now(self, brings_in: bool, is_timed: bool) -> None:
        brings_out = self._may_have_changed
        self._may_have_changed = is_timed and self._activity.has_commands()
        self._may_have_changed |= self._activity.has_processes()
        try:
            await in_worker(self._copy_both_ways, brings_out, brings_in, is_timed)
        except (OSError, FumehoodError, ProtocolError) as error:
            self._may_have_changed = True
            why = f"edits could not cross between the host and the sandbox's copy: {error}"
            self._shared.notices.add("exchange", "workspace", why, "filesystem.workspace")
        else:
            self._shared.notices.withdraw("exchange")

    def _copy_both_ways(self, brings_out: bool, brings_in: bool, is_timed: bool) -> None:
        with self._shared.lock:
            landed = [mirror.bring_out(is_timed) for mirror in self._mirrors if brings_out]
            for mirror in self._mirrors:
                if any(landed):
                    mirror.offer_held_again()
                mirror.bring_in(looks=brings_in)
            for file in self._files:
                file.exchange()
            if self._shared.commits.are_waiting:
                self._shared.commits.examine()


def _separate_copies(spec: ContainerSpec, site: Site, root: str) -> list[str]:
    """A copy on disk is mounted at all of a folder's places. In scratch, each has its own."""
    targets = spec.writable[root]
    is_on_disk = os.path.isdir(copy_paths(spec, site, with_folders=True)[root])
    return targets[:1] if is_on_disk else targets
