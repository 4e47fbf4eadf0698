"""Decides which layers each volume of a local sandbox's disk is made of."""

import os
import stat
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from fumehood.policies.declared import MemoryFile, SharedVolume
from fumehood.policies.disk import ROOT_VOLUME, PinnedImage, Volume
from fumehood.policies.errors import StartError
from fumehood.policies.mounts import (
    SHARED_MEMORY,
    DiskCopy,
    HostBind,
    IdMaps,
    IdRange,
    Mount,
    MountPlan,
    Overlay,
    Scratch,
)
from fumehood.policies.spec import ContainerSpec, HostRoot
from fumehood.runtimes.ids import FIRST_FOREIGN_ID
from fumehood.runtimes.images.image import Image
from fumehood.runtimes.layers.covers import covers_of
from fumehood.runtimes.layers.owners import Owners
from fumehood.runtimes.layers.reader import StackReader
from fumehood.runtimes.layers.store import LayerStore, Lease
from fumehood.runtimes.layers.workspace_base import workspace_volume
from fumehood.runtimes.linux.generated import Files, GeneratedLayer
from fumehood.runtimes.linux.identity import Identity, user_as_root

_MAX_OPENED_FOLDERS = 64


class Lower(NamedTuple):
    """A folder of the host that holds lower folders of an overlay."""

    source: str
    ids: IdMaps | None  # makes its mount ID-mapped
    folders: tuple[str, ...] = (".",)  # relative to it, the highest first


class VolumePlan(NamedTuple):
    path: str  # inside
    volume: Volume
    owners: Owners  # how its layers are unpacked
    ids: IdMaps  # from its layers' owners to those in its upper folder
    generated: GeneratedLayer
    lowers: tuple[Lower, ...]  # the highest first


class DiskPlan(NamedTuple):
    image: PinnedImage | None
    volumes: tuple[VolumePlan, ...]  # the root comes first
    store: LayerStore
    is_in_memory: bool
    can_overlay: bool  # if not, a root that has no layers is a plain folder


def is_in_root_volume(mount: Mount | None) -> bool:
    """Whether what this mount shows, or with None the root itself, is part of the root volume."""
    if isinstance(mount, Scratch):
        return not mount.holds_copy and mount.target != SHARED_MEMORY
    return mount is None


class VolumePlanner:
    def __init__(
        self,
        spec: ContainerSpec,
        mounts: MountPlan,
        who: Identity,
        store: LayerStore,
        lease: Lease,
        unmappable: frozenset[str],
    ) -> None:
        self._spec, self._mounts, self._who = spec, mounts, who
        self._store, self._lease, self._unmappable = store, lease, unmappable
        self._enclosing = dict(_enclosing_mounts(mounts))

    def root(self, image: Image | None, added: HostRoot, files: Files) -> VolumePlan:
        spec, who, user = self._spec, self._who, (self._spec.user.uid, self._spec.user.gid)
        changes = spec.disk.volumes.get(ROOT_VOLUME, Volume()).changes
        volume = Volume(image.layers if image else (), changes)
        folder = image.pinned.folder if image else None
        covers = covers_of(self._store, self._lease, volume, spec.user) if who.has_one_id else ()
        shown = Volume(volume.base, (*changes, *covers))
        lowers = self._lowers(shown, who.owners, who.maps, is_whole=not folder)
        has_owners = image is not None
        if folder:
            # Only a folder that the host's root made has true owners. Any other is the user's.
            owner = os.stat(folder)
            has_owners = who.privileged and owner.st_uid == owner.st_gid == 0
            ids = who.maps if has_owners else who.map_from(owner)
            lowers += (Lower(folder, None if folder in self._unmappable else ids),)
        inherits_owners = has_owners or (not image and bool(changes))
        layer = GeneratedLayer(files, (0, 0) if has_owners else user, inherits_owners)
        for mount in self._mounts.mounts:
            if isinstance(mount, Scratch) and is_in_root_volume(mount):
                layer.add_scratch(mount.target[1:], mount.mode, user)
            elif is_in_root_volume(self._enclosing[mount.target]):
                self._add_mount_point(layer, mount, mount.target[1:])
        layer.open_folders(user, can_empty=not spec.can_switch_users)
        if is_in_root_volume(self._mounts.mount_at(spec.cwd)):
            layer.add_folder(spec.cwd[1:])
        for path, text in added.files.items():
            layer.add_file(path[1:], text)
        for path, text in added.links.items():
            layer.add_link(path[1:], text)
        return VolumePlan(ROOT_VOLUME, volume, who.owners, who.maps, layer, lowers)

    def others(self) -> Iterator[VolumePlan]:
        """The workspace and the system folders. In their layers, 0 is the sandbox's user."""
        spec, who = self._spec, self._who
        overlays = [mount for mount in self._mounts.mounts if isinstance(mount, Overlay)]
        shown = {ROOT_VOLUME, spec.disk.workspace, *(mount.target for mount in overlays)}
        for path in spec.disk.volumes.keys() - shown:
            raise StartError(
                f"the snapshot has changes to {path}, which this sandbox does not show. "
                "Fix: give it the policy's filesystem.toolchains and the PATH that the snapshot had"
            )
        owners, ids = Owners(who.owners.kind), user_as_root(spec.user, who)
        for mount in overlays:
            if mount.folder:
                volume = spec.disk.volumes.get(mount.target, Volume())
            else:
                volume = workspace_volume(spec, self._store, self._lease, owners)
            files = StackReader(self._store, volume.stack)
            layer = GeneratedLayer(files, (0, 0))
            lowers = self._lowers(volume, owners, ids, is_whole=not mount.folder)
            if mount.folder:
                self._open_system_folder(layer, mount.folder.source)
                lowers += (Lower(mount.folder.source, mount.folder.ids),)
            else:
                self._add_workspace_points(layer, mount, files)
            yield VolumePlan(mount.target, volume, owners, ids, layer, lowers)

    def _lowers(
        self, volume: Volume, owners: Owners, ids: IdMaps, is_whole: bool
    ) -> tuple[Lower, ...]:
        if not volume.stack:
            return ()
        source = str(self._store.folder)
        folders = tuple(reversed(self._store.unpacked(volume.stack, owners, is_whole)))
        if not self._who.privileged or source in self._unmappable:
            return (Lower(source, None, folders),)
        # The store's own folders need some id too: even root cannot enter an unmapped one.
        uids, gids = owners.maps.reversed().then(ids)
        own_uid, own_gid = (IdRange(own, FIRST_FOREIGN_ID) for own in (os.geteuid(), os.getegid()))
        return (Lower(source, IdMaps((*uids, own_uid), (*gids, own_gid)), folders),)

    def _open_system_folder(self, layer: GeneratedLayer, source: str) -> None:
        layer.top = layer.top._replace(mode=stat.S_IMODE(os.stat(source).st_mode))
        if not self._who.privileged and source == "/usr":
            # An ordinary user's overlay cannot copy up root's folders. Programs get installed in
            # these ones, so they are made the user's.
            for folder in islice(_folders_of("/usr/local"), _MAX_OPENED_FOLDERS):
                layer.add_folder(folder.removeprefix("/usr/"))

    def _add_mount_point(self, layer: GeneratedLayer, mount: Mount, path: str) -> None:
        source = mount.source if isinstance(mount, HostBind | SharedVolume) else None
        if isinstance(mount, DiskCopy):  # the copy is not made yet
            source = next(bind.source for bind in self._spec.shown if bind.target == mount.target)
        if isinstance(mount, MemoryFile) or (source and not os.path.isdir(source)):
            layer.add_file(path)
        else:
            layer.add_folder(path)

    def _add_workspace_points(
        self, layer: GeneratedLayer, workspace: Overlay, files: Files
    ) -> None:
        """The workspace's base leaves out what is hidden or mounted over."""
        top = f"{workspace.target}/"
        for mount in self._mounts.mounts:
            if self._enclosing[mount.target] == workspace:
                self._add_mount_point(layer, mount, mount.target.removeprefix(top))
        for path, stand_in in self._mounts.masks:
            if self._mounts.mount_at(path) == workspace and path.startswith(top):
                name = path.removeprefix(top)
                if files.lookup(name) or not (stand_in or os.path.lexists(path)):
                    continue
                if stand_in:  # which is not made yet
                    is_folder = path not in self._spec.stand_ins
                else:
                    is_folder = os.path.isdir(path) and not os.path.islink(path)
                if is_folder:
                    layer.add_folder(name)
                else:
                    layer.add_file(name)


def _enclosing_mounts(plan: MountPlan) -> Iterator[tuple[str, Mount | None]]:
    """Each mount's target, and the mount that its mount point lies in."""
    earlier: dict[str, Mount] = {}
    for mount in plan.mounts:
        path = mount.target
        while path and path not in earlier:
            path = path.rpartition("/")[0]
        yield mount.target, earlier.get(path or "/")
        earlier[mount.target] = mount


def _folders_of(top: str) -> Iterator[str]:
    """A folder and those below it, breadth first."""
    queue = [top] if os.path.isdir(top) and not os.path.islink(top) else []
    for folder in queue:
        yield folder
        if os.access(folder, os.R_OK | os.X_OK):
            with os.scandir(folder) as entries:
                queue += sorted(e.path for e in entries if e.is_dir(follow_symlinks=False))
