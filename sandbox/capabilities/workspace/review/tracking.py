"""The holder's part of `changes()`: it keeps the workspace's baseline, and finds what differs."""

import shutil
import time
from collections.abc import Awaitable, Callable, Sequence

from fumehood.base.hub.blocking import run_blocking
from fumehood.base.hub.loop import in_worker
from fumehood.base.rpc.operations import ChangeOperations, EntryData, FileOperations, FoundChanges
from fumehood.capabilities.files.entries import ANY_DEPTH, Entry
from fumehood.capabilities.files.jobs import read_entries
from fumehood.capabilities.workspace.host_files.stamps import CLOCK_TICK
from fumehood.capabilities.workspace.review.baseline import Baseline
from fumehood.capabilities.workspace.review.special_paths import (
    SpecialPaths,
    host_mounts,
    special_paths,
)
from fumehood.policies.errors import UsageError
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.adapter import Site, WorkspaceAccess
from fumehood.runtimes.host.survey import Survey


class ChangeTracker(ChangeOperations):
    """Serves `changes()`. The async methods run on the hub, and the others in a worker."""

    def __init__(
        self,
        spec: ContainerSpec,
        site: Site,
        access: WorkspaceAccess,
        files: FileOperations,
        is_asked_for: bool,
        sync: Callable[[], Awaitable[None]],
    ) -> None:
        """A workspace that is written in place is tracked only if `is_asked_for` is set."""
        self._spec, self._site, self._access, self._files = spec, site, access, files
        self._is_asked_for, self._sync = is_asked_for, sync
        self._baseline: Baseline | None = None

    async def start(self) -> None:
        workspace = self._spec.workspace
        if not workspace or workspace.mode == "read-only":
            return
        is_in_place = workspace.path in self._spec.writable
        if self._is_asked_for or self._access == "copy" or not is_in_place:
            await in_worker(self._take_baseline, is_in_place)

    async def changes_find(self) -> FoundChanges:
        if not (workspace := self._spec.workspace):
            raise UsageError("changes() needs a workspace; open the sandbox with workspace=FOLDER")
        if not self._baseline:
            raise UsageError(
                f"changes in a {workspace.mode} workspace are not tracked. Set "
                'filesystem.workspace to "overlay", or open a "read-write" one with '
                "track_changes=True (--track-changes)."
            )
        await self._sync()
        return await in_worker(self._find, self._baseline, workspace.mode == "read-write")

    async def changes_settle(
        self, *, paths: Sequence[tuple[str, EntryData | None, EntryData | None]]
    ) -> None:
        def update(baseline: Baseline) -> None:
            baseline.update((name, Entry.parse(a), Entry.parse(b)) for name, a, b in paths)
            time.sleep(CLOCK_TICK)

        if self._baseline:
            await in_worker(update, self._baseline)

    def remove_originals(self) -> None:
        if self._baseline:
            shutil.rmtree(self._site.folder / "originals", ignore_errors=True)

    def _take_baseline(self, is_in_place: bool) -> None:
        special, access = special_paths(self._spec), self._access
        leave_out = special.hidden + (special.mounted if access != "bind" else [])
        if access == "overlayfs":  # an overlay hides these, so they would seem deleted
            leave_out += host_mounts(special.root)
        self._baseline = baseline = Baseline(special.root, leave_out)
        if is_in_place:
            baseline.keep_originals(self._site.folder / "originals")
        if "copy" in access:
            baseline.inside = {entry.name: entry for entry in self._list(baseline) if entry.name}

    def _list(self, baseline: Baseline) -> list[Entry]:
        return run_blocking(read_entries(self._files, "list", baseline.root, ANY_DEPTH))

    def _find(self, baseline: Baseline, is_in_place: bool) -> FoundChanges:
        if candidates := baseline.candidates(self._list(baseline)):
            time.sleep(CLOCK_TICK)  # content is fetched after this, so no write goes unseen
        return {
            "places": special_paths(self._spec) if is_in_place else self._surveyed_paths(baseline),
            "originals": str(self._site.folder / "originals") if is_in_place else None,
            "suspects": candidates,
        }

    def _surveyed_paths(self, baseline: Baseline) -> SpecialPaths:
        survey = Survey(baseline.root, self._site.state_dir)
        linked = survey.linked(survey.refresh(), self._spec.sharing.hooks, [baseline.root])
        return special_paths(self._spec, linked.paths)
