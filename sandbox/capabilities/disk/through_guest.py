"""The volumes that are no overlay of this host: all of an engine's, and a copied workspace.

The guest fills them from layers before the first command, and sends back what has changed.
"""

import contextlib
import errno
import io
import logging
import os
import stat
import threading
import time
from collections.abc import Callable, Iterator, Mapping

from fumehood.base.hub.blocking import run_blocking
from fumehood.base.rpc.operations import FileOperations
from fumehood.capabilities.disk import engine_rescue
from fumehood.capabilities.disk.guest_jobs import holding_still, measure, mount_points, real_path
from fumehood.capabilities.disk.guest_volume import GuestVolume, relative
from fumehood.capabilities.files.entries import parents
from fumehood.capabilities.files.sending import send
from fumehood.policies.disk import ROOT_VOLUME, DiskState, Volume
from fumehood.policies.errors import StartError, StateError
from fumehood.policies.paths import within_any
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.adapter import Container, EngineDisk, Site
from fumehood.runtimes.guest.wire import ProtocolError
from fumehood.runtimes.guest_disk.filling import Filling
from fumehood.runtimes.guest_disk.owner_map import OwnerMap
from fumehood.runtimes.hostfs.subtrees import Subtrees
from fumehood.runtimes.layers.entries import LayerEntry
from fumehood.runtimes.layers.reader import StackReader
from fumehood.runtimes.layers.store import LayerStore, Lease
from fumehood.runtimes.layers.workspace_base import workspace_volume

_ON_DISK = 'set filesystem.scratch = "disk", or leave no other user\'s files in scratch folders'
_NEEDS_ROOT = 'start it with user = "root" and filesystem.root = "overlay", or on a local runtime'


class GuestDisk:
    """Making one fills its volumes. That blocks, as every method does."""

    def __init__(
        self,
        spec: ContainerSpec,
        site: Site,
        container: Container,
        files: FileOperations,
        store: LayerStore,
        lease: Lease,
    ) -> None:
        """`lease` must last as long as the sandbox."""
        self._spec, self._files, self._store, self._lease = spec, files, store, lease
        self._site = site
        self._engine = container.engine_disk
        is_overlay = spec.workspace and spec.workspace.mode == "overlay"
        is_copied = is_overlay and container.workspace_access == "copy"
        self._workspace = spec.workspace.path if spec.workspace and is_copied else None
        self._user = self._engine.user if self._engine else (spec.user.uid, spec.user.gid)
        self._outlives_holder = bool(self._engine and self._engine.outlives_holder)
        if self._outlives_holder:
            container.resources.callback(store.drop_ref, site.rescue_ref)
        self._parts: list[GuestVolume] = []
        self._lock = threading.Lock()
        try:
            self._start()
        except (OSError, ProtocolError) as error:
            raise StartError(
                f"the sandbox's files could not be listed: {error}. "
                "Fix: raise limits.processes, or use a smaller image or workspace"
            ) from None
        applied = spec.disk.applied if self._workspace else ()
        image = self._engine.image if self._engine else None
        self.start_state = DiskState(image, self._volumes(), self._workspace, applied)

    def save(self, lease: Lease, only: str | None = None) -> Mapping[str, Volume]:
        """Store what was written in each volume, or just in `only`, and return those volumes."""
        chosen = [part for part in self._parts if only in (None, part.root)]
        with self._lock, _explained():
            for part in chosen:
                part.take_image_stamps()  # slow, and needs nothing held
            with holding_still(self._files) if len(chosen) > 1 else contextlib.nullcontext():
                for part in chosen:
                    part.save(self._store, self._lease)
            lease.add(layer for part in chosen for layer in part.layers.stack)
            return {part.root: part.layers for part in chosen}

    def keep_for_rescue(self, state: DiskState) -> None:
        """Let another program save these files if this one dies, where an engine keeps them."""
        if self._outlives_holder:
            with self._lock:
                now = state._replace(volumes=self._volumes())
                engine_rescue.keep(self._site, self._store, now, self._parts)

    def measure(self) -> int:
        """The bytes that commands have written to these volumes, by the guest's word."""
        used = sum(part.measure() for part in self._parts)
        if unsaved := self._engine and self._engine.unsaved:
            used += measure(self._files, ROOT_VOLUME, relative(ROOT_VOLUME, unsaved), [], 0)
        return used

    def _volumes(self) -> dict[str, Volume]:
        return {part.root: part.layers for part in self._parts}

    def _start(self) -> None:
        mounts = mount_points(self._files)
        # A copy of a read-write folder is the host's.
        shared = [target for targets in self._spec.writable.values() for target in targets]
        own = self._engine.folders if self._engine else ()
        folders = [f for f in own if f in self._spec.scratch or not within_any(f, shared)]
        inner = [self._workspace] if self._workspace else []
        if self._workspace:
            below = f"{self._workspace}/"
            inner += (f for f in folders if f.startswith(below) and f not in self._spec.scratch)

        def real(path: str) -> str:
            return path if path in mounts else real_path(self._files, path)

        if engine := self._engine:
            unfilled = engine.unfilled and tuple(map(real, engine.unfilled))
            tops = [real(folder) for folder in folders if folder not in inner]
            self._start_root(engine._replace(unfilled=unfilled), tops, mounts)
        if root := self._workspace:
            inside = [os.path.join(root, name) for name in relative(real(root), mounts)]
            self._start_workspace(root, inner, inside)

    def _start_root(self, engine: EngineDisk, folders: list[str], mounts: list[str]) -> None:
        spec = self._spec
        tops = [*folders, ROOT_VOLUME] if spec.root_writable else folders
        owners = OwnerMap.of_root(
            engine.user_in_layers or (spec.user.uid, spec.user.gid), self._user
        )
        volume = spec.disk.volumes.get(ROOT_VOLUME, Volume())
        part = GuestVolume(self._files, ROOT_VOLUME, tops, mounts, owners, volume)
        self._lease.add(volume.stack)
        is_in_image, to_fill = engine.unfilled is not None, part.tops
        if engine.unfilled is not None:
            to_fill = to_fill.intersection(relative(ROOT_VOLUME, engine.unfilled))
        for path, other in spec.disk.volumes.items():
            if other.changes and path not in (ROOT_VOLUME, spec.disk.workspace):
                raise StartError(
                    f"the snapshot has changed this machine's {path}, which an engine does not "
                    "show. Fix: start it on a local runtime"
                )

        def translate(entry: LayerEntry) -> LayerEntry | None:
            mount = part.mounts.holding(entry.path)
            if mount in to_fill:
                return owners.apply(entry)
            if mount or is_in_image or entry.path in part.mounts.made:
                return None
            raise StartError(
                f"the snapshot has changed {'/' + entry.path!r:.300}, and this runtime cannot put "
                f"that in a read-only root. Fix: {_NEEDS_ROOT}"
            )

        if volume.changes and to_fill:
            self._fill(part, lambda filling: filling.layers(volume.changes, translate))
        is_as_image = spec.root_writable and (is_in_image or not volume.changes)
        part.take_stamps(engine.root_changes if is_as_image else None)
        self._parts.append(part)

    def _start_workspace(self, root: str, tops: list[str], mounts: list[str]) -> None:
        spec, owners = self._spec, OwnerMap.of_workspace(self._user)
        volume = workspace_volume(spec, self._store, self._lease, None)
        self._lease.add(volume.stack)
        part = GuestVolume(self._files, root, tops, mounts, owners, volume)
        hidden = Subtrees(relative(part.root, spec.hidden))
        taken_over: list[str] = []

        def translate(entry: LayerEntry) -> LayerEntry | None:
            if part.mounts.holding(entry.path) not in part.tops:
                return None
            if (entry.uid or entry.gid) and not spec.can_switch_users:
                taken_over.append(entry.path)
                entry = entry._replace(uid=0, gid=0)
            return owners.apply(entry)

        def pieces(filling: Filling) -> Iterator[bytes]:
            yield from filling.layers(
                volume.base, lambda e: None if e.path in hidden else translate(e)
            )
            for entry, content in self._stand_ins(part.root, volume):
                if translated := translate(entry):
                    yield from filling.entry(translated, io.BytesIO(content))
            yield from filling.layers(volume.changes, translate)

        self._fill(part, pieces)
        if taken_over:
            message = "this sandbox has one user, who now owns other users' files such as %r"
            logging.getLogger("fumehood").warning(message, os.path.join(part.root, taken_over[0]))
        part.take_stamps()
        self._parts.append(part)

    def _stand_ins(self, root: str, volume: Volume) -> Iterator[tuple[LayerEntry, bytes]]:
        base, now = StackReader(self._store, volume.base), time.time_ns()
        for path, (mode, content) in self._spec.stand_ins.items():
            for name in relative(root, [path]):
                for above in sorted(parents(name)):
                    found = base.lookup(above)
                    made = LayerEntry(above, "directory", 0o755, modified_ns=now)
                    yield (found if found and found.kind == "directory" else made), b""
                if stat.S_ISLNK(mode):
                    yield LayerEntry(name, "symlink", link=os.fsdecode(content)), b""
                else:
                    yield LayerEntry(name, "file", mode & 0o777, 0, 0, len(content), now), content

    def _fill(self, part: GuestVolume, pieces: Callable[[Filling], Iterator[bytes]]) -> None:
        def stream() -> Iterator[bytes]:
            filling = Filling(self._store, part.mounts)
            yield from filling.begin()
            yield from pieces(filling)
            yield from filling.end()

        try:
            run_blocking(send(self._files, stream(), part.root, "fill"))
        except OSError as error:
            fix = "raise limits.scratch and limits.memory, or use a smaller workspace"
            if error.errno in (errno.EPERM, errno.EACCES, errno.EROFS):
                is_docker = self._engine and self._engine.root_changes
                fix = _ON_DISK if is_docker and self._spec.scratch_is_in_memory else _NEEDS_ROOT
            what = (
                f"workspace {part.root!r}" if part.root == self._workspace else "snapshot's files"
            )
            raise StartError(f"the {what} could not be prepared: {error}. Fix: {fix}") from None


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except ProtocolError as error:
        raise StateError(f"the sandbox's files could not be saved: {error}") from None
