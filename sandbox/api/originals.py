"""Gets what a folder held at the start, where that is in no layer, from a new sandbox.

That is so for an engine's image, a root folder, and the host's system folders.
"""

import posixpath
from collections.abc import Callable

from fumehood.api.client import Client
from fumehood.api.registry import ProcessRegistry
from fumehood.base.hub.bridge import off_loop
from fumehood.base.rpc.operations import Holder
from fumehood.base.settings.resolved import SavedDisk, Settings
from fumehood.capabilities.files.entries import ANY_DEPTH, parents
from fumehood.capabilities.files.jobs import read_entries
from fumehood.capabilities.workspace.protection.roles import in_git_data
from fumehood.capabilities.workspace.review.fetching import fetch
from fumehood.capabilities.workspace.review.stored import add_layer
from fumehood.capabilities.workspace.review.versions import is_folder
from fumehood.policies.disk import DiskState, PinnedImage, Stack, Volume
from fumehood.runtimes.hostfs.subtrees import Subtrees, all_parents
from fumehood.runtimes.layers.store import Lease
from fumehood.state.folder import StateFolder

# What says, in a folder, which files git ignores.
_RULE_FILES = (
    ".gitignore",
    *(f".git{name}" for name in ("", "/HEAD", "/config", "/index", "/info", "/info/exclude")),
)


class Originals:
    def __init__(
        self,
        state: StateFolder,
        lease: Lease,
        image: PinnedImage | None,
        settings: Callable[[], Settings],
    ) -> None:
        self._state, self._lease, self._image, self._settings = state, lease, image, settings
        self._client: Client | None = None

    async def fetch(self, top: str, under: str, *volumes: Volume) -> Stack:
        """A base for the volumes at `top`. It has only what their changes in `under` need."""
        names, replaced = await off_loop(lambda: self._needed(under, volumes))
        if not names:
            return ()
        holder, scratch = await self._holder(), self._state.path
        versions = await fetch(holder, top, names, scratch)
        inner, covered = set[str](), Subtrees(replaced)
        for name in replaced:
            if is_folder(versions.get(name)) and not covered.contains_parent_of(name):
                listed = await read_entries(holder, "list", posixpath.join(top, name), ANY_DEPTH)
                inner.update(f"{name}/{entry.name}" for entry in listed if entry.name)
        versions |= await fetch(holder, top, inner - names, scratch)
        return await off_loop(lambda: add_layer(self._state.layers, self._lease, versions))

    async def aclose(self) -> None:
        if self._client:
            await self._client.close()

    def _needed(self, under: str, volumes: tuple[Volume, ...]) -> tuple[set[str], set[str]]:
        """The paths to fetch, and those of them that hide whatever folder was there."""
        above, replaced = {under, *parents(under), ""}, set[str]()
        names, inside = above - {""}, Subtrees([under])
        for layer in {layer for volume in volumes for layer in volume.changes}:
            for entry in self._state.layers.entries(layer):
                is_above = entry.path in above
                if (is_above or not under or entry.path in inside) and not in_git_data(entry.path):
                    names.add(entry.path)
                    if entry.kind != "directory" or entry.is_opaque:
                        replaced.add(under if is_above else entry.path)
        names.discard("")
        folders = above | all_parents(names) if names else ()
        rules = {posixpath.join(folder, name) for folder in folders for name in _RULE_FILES}
        return names | rules, replaced

    async def _holder(self) -> Holder:
        if not self._client:
            settings = await off_loop(self._settings)
            same_image = SavedDisk(DiskState(self._image)) if self._image else None
            bare = settings._replace(
                workspace=None, snapshot=same_image, track_changes=False, fresh_per_command=False
            )
            self._client = Client.starting(bare, None, ProcessRegistry(state_dir=self._state.path))
            await off_loop(self._client.source)
        return await self._client.holder()
