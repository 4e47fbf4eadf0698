"""A local sandbox's disk: commits what its commands wrote to the layer store."""

import contextlib
import errno
import os
import socket
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from fumehood.policies.disk import DiskState, Volume
from fumehood.policies.errors import SandboxClosedError
from fumehood.policies.mounts import IdMaps, IdRange
from fumehood.runtimes.adapter import Site
from fumehood.runtimes.layers.owners import Owners
from fumehood.runtimes.layers.store import LayerStore, Lease
from fumehood.runtimes.layers.upper import Upper
from fumehood.runtimes.linux import leftovers
from fumehood.runtimes.linux.freezer import frozen
from fumehood.runtimes.linux.leftovers import DISK_FOLDER
from fumehood.runtimes.linux.overlays import upper_name
from fumehood.runtimes.linux.plan import Plan

_REFS = "sandbox/"


class LocalDisk:
    def __init__(self, plan: Plan, stream: socket.socket) -> None:
        """`stream` is that of a container whose launcher has just finished."""
        self._site, self._plan = plan.site, plan.disk
        self.is_in_memory = plan.disk.is_in_memory
        self.folder = str(plan.site.folder / DISK_FOLDER)
        self._descriptor: int | None = None
        if self.is_in_memory:
            self._descriptor = _receive_descriptor(stream)
            self.folder = f"/proc/{os.getpid()}/fd/{self._descriptor}"
        volumes = {volume.path: volume.volume for volume in plan.disk.volumes}
        workspace = plan.spec.workspace.path if plan.spec.workspace else None
        self.start_state = DiskState(
            plan.disk.image, volumes, workspace if workspace in volumes else None
        )
        self.first_process = 0  # on the host
        self._uppers: dict[str, Upper] = {}
        self._lock = threading.Lock()
        self._is_closed = self._is_kept = False

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        with frozen(self._site, self.first_process):
            yield

    def save(
        self, lease: Lease, only: str | None = None, is_last: bool = False
    ) -> Mapping[str, Volume]:
        with self._lock:
            if self._is_closed:
                raise SandboxClosedError("the sandbox is closed; open a new one")
            saved = {}
            for index, (path, volume, owners, ids, *_) in enumerate(self._plan.volumes):
                if only in (None, path):
                    if path not in self._uppers:
                        folder = f"{self.folder}/{upper_name(index)}"
                        self._uppers[path] = Upper(self._plan.store, folder, owners, ids, volume)
                    saved[path] = self._uppers[path].commit(lease, is_last)
            return saved

    def stop(self) -> None:
        leftovers.end(self._site, search=False)

    def keep_for_rescue(self, state: DiskState) -> None:
        uppers = [] if self.is_in_memory else self._plan.volumes
        record = {
            "state": state.to_dict(),
            "uppers": [(volume.path, volume.owners, volume.ids) for volume in uppers],
        }
        self._is_kept = True
        self._plan.store.set_ref(self._site.rescue_ref, state.layers, record)

    def close(self) -> None:
        """Wait for a save that is under way, and allow no more."""
        with self._lock:
            self._is_closed = True
            while self._uppers:
                self._uppers.popitem()[1].close()
            descriptor, self._descriptor = self._descriptor, None
            if descriptor is not None:
                os.close(descriptor)
            if self._is_kept:
                forget_rescue(self._site, self._plan.store)


def rescue(site: Site, store: LayerStore, lease: Lease) -> tuple[DiskState, bool] | None:
    """Commit what a dead holder's sandbox wrote, if it was kept for rescue.

    Return its files, and whether what it wrote was still there. What lay in memory is gone.
    """
    if not (ref := store.ref(site.rescue_ref)):
        return None
    leftovers.end(site, search=True)
    state = DiskState.from_dict(ref.data["state"])
    lease.add(state.layers)
    volumes = dict(state.volumes)
    uppers = ref.data["uppers"] if (site.folder / DISK_FOLDER).is_dir() else []
    for index, (path, owners, ids) in enumerate(uppers):
        folder = str(site.folder / DISK_FOLDER / upper_name(index))
        upper = Upper(store, folder, Owners(*owners), _id_maps(ids), volumes[path])
        with contextlib.closing(upper):
            volumes[path] = upper.commit(lease, is_last=True)
    return state._replace(volumes=volumes), bool(uppers)


def end_for_rescue(site: Site) -> bool:
    """End a dead holder's processes and leave its files. Return whether those are still there."""
    leftovers.end(site, search=True)
    return (site.folder / DISK_FOLDER).is_dir()


def kept_for_rescue(store: LayerStore) -> list[str]:
    """The ids of the sites that `forget_rescue` has not been called for."""
    return [ref.name.removeprefix(_REFS) for ref in store.refs(_REFS)]


def forget_rescue(site: Site, store: LayerStore) -> None:
    store.drop_ref(site.rescue_ref)


def _id_maps(stored: Any) -> IdMaps:
    uids, gids = (tuple(IdRange(*part) for part in side) for side in stored)
    return IdMaps(uids, gids)


def _receive_descriptor(stream: socket.socket) -> int:
    _, descriptors, _, _ = socket.recv_fds(stream, 1, 1)
    if not descriptors:
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
    os.set_inheritable(descriptors[0], False)
    return descriptors[0]
