"""The holder's part of `changes()`: it keeps the workspace's manifest, and finds what differs."""

import shutil
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence

from fumehood.base.hub.blocking import run_blocking
from fumehood.base.hub.loop import in_worker
from fumehood.base.rpc.operations import ChangeOperations, EntryData, FileOperations, FoundChanges
from fumehood.capabilities.files.beneath import Beneath
from fumehood.capabilities.files.entries import ANY_DEPTH, Entry, parents
from fumehood.capabilities.files.jobs import read_entries
from fumehood.capabilities.files.sending import Transfer, pack_content, pack_entries, send_tree
from fumehood.capabilities.workspace.manifest import CLOCK_TICK, Manifest
from fumehood.capabilities.workspace.places import Places, host_mounts, places_of
from fumehood.policies.errors import UsageError
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.adapter import Site, WorkspaceAccess
from fumehood.runtimes.host.survey import Survey


class ChangeTracker(ChangeOperations):
    """The async methods run on the hub, and leave all work to the others, in a worker."""

    def __init__(
        self,
        spec: ContainerSpec,
        site: Site,
        access: WorkspaceAccess,
        files: FileOperations,
        is_asked_for: bool,
        sync: Callable[[], Awaitable[None]],
    ) -> None:
        """A workspace that is written in place is tracked only if that `is_asked_for`."""
        self._spec, self._site, self._access, self._files = spec, site, access, files
        self._is_asked_for, self._sync = is_asked_for, sync
        self._manifest: Manifest | None = None

    async def start(self) -> None:
        workspace = self._spec.workspace
        if not workspace or workspace.mode == "read-only":
            return
        is_in_place = workspace.path in self._spec.writable
        if self._is_asked_for or self._access == "copy" or not is_in_place:
            await in_worker(self._take_manifest, is_in_place)

    async def changes_find(self) -> FoundChanges:
        if not (workspace := self._spec.workspace):
            raise UsageError("changes() needs a workspace; open the sandbox with workspace=FOLDER")
        if not self._manifest:
            raise UsageError(
                f"changes in a {workspace.mode} workspace are not tracked. Set "
                'filesystem.workspace to "overlay", or open a "read-write" one with '
                "track_changes=True (--track-changes)."
            )
        await self._sync()
        return await in_worker(self._find, self._manifest, workspace.mode == "read-write")

    async def changes_settle(
        self, *, paths: Sequence[tuple[str, EntryData | None, EntryData | None]]
    ) -> None:
        def settle(manifest: Manifest) -> None:
            manifest.settle((name, Entry.parse(a), Entry.parse(b)) for name, a, b in paths)
            time.sleep(CLOCK_TICK)

        if self._manifest:
            await in_worker(settle, self._manifest)

    def remove_originals(self) -> None:
        if self._manifest:
            shutil.rmtree(self._site.folder / "originals", ignore_errors=True)

    def _take_manifest(self, is_in_place: bool) -> None:
        places, access = places_of(self._spec), self._access
        leave_out = places.hidden + (places.mounted if access != "bind" else [])
        if access == "overlayfs":  # or all that they hold would seem to have been deleted
            leave_out += host_mounts(places.root)
        self._manifest = manifest = Manifest(places.root, leave_out)
        if is_in_place:
            manifest.keep_originals(self._site.folder / "originals")
        elif access == "copy":
            with Beneath(manifest.root) as tree:
                run_blocking(send_tree(self._files, self._copy(manifest, tree), manifest.root))
        if "copy" in access:
            manifest.inside = {entry.name: entry for entry in self._list(manifest) if entry.name}

    def _copy(self, manifest: Manifest, tree: Beneath) -> Iterator[bytes]:
        yield from pack_entries(tree, manifest.host.values(), Transfer())
        for path, (mode, content) in self._spec.stand_ins.items():
            if (name := path.removeprefix(f"{manifest.root}/")) != path:
                yield from (pack_content(up, 0o40755, b"") for up in sorted(parents(name)))
                yield pack_content(name, mode, content)

    def _list(self, manifest: Manifest) -> list[Entry]:
        return run_blocking(read_entries(self._files, "list", manifest.root, ANY_DEPTH))

    def _find(self, manifest: Manifest, is_in_place: bool) -> FoundChanges:
        if suspects := manifest.suspects(self._list(manifest)):
            time.sleep(CLOCK_TICK)  # content is fetched after this, so no write goes unseen
        return {
            "places": places_of(self._spec) if is_in_place else self._surveyed_places(manifest),
            "originals": str(self._site.folder / "originals") if is_in_place else None,
            "suspects": suspects,
        }

    def _surveyed_places(self, manifest: Manifest) -> Places:
        survey = Survey(manifest.root, self._site.state_dir)
        linked = survey.linked(survey.refresh(), self._spec.sharing.hooks, [manifest.root])
        return places_of(self._spec, linked.paths)
