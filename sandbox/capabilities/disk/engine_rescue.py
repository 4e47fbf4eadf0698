"""Saves what a dead holder's container still has on an engine's disk. It blocks."""

import json
import os
import socket
from collections.abc import Iterable
from typing import Any

from fumehood.base.guest.connection import GuestConnection
from fumehood.base.hub.blocking import run_blocking
from fumehood.base.hub.bridge import on_hub
from fumehood.base.hub.loop import hub
from fumehood.base.rpc.local import LocalStub, handlers_in
from fumehood.capabilities.disk.guest_volume import GuestVolume
from fumehood.capabilities.files.runner import FileJobs
from fumehood.policies.disk import DiskState
from fumehood.runtimes import select
from fumehood.runtimes.adapter import Site
from fumehood.runtimes.layers.store import LayerStore, Lease

_RECORD = "volumes.json"  # in the site's folder


def keep(site: Site, store: LayerStore, state: DiskState, volumes: Iterable[GuestVolume]) -> None:
    """Record the volumes' layers, and the stamps that go with them."""
    record = {"state": state.to_dict(), "volumes": [volume.to_dict() for volume in volumes]}
    store.set_ref(site.rescue_ref, state.layers)
    partial = site.folder / f"{_RECORD}.new"
    with open(partial, "w") as file:
        file.write(json.dumps(record))
        file.flush()
        os.fsync(file.fileno())
    partial.replace(site.folder / _RECORD)


def is_kept(site: Site) -> bool:
    return (site.folder / _RECORD).exists()


def rescue(site: Site, store: LayerStore, lease: Lease) -> tuple[DiskState, bool]:
    """Return a kept sandbox's files, and whether its container was still there."""
    record = json.loads((site.folder / _RECORD).read_text())
    state = DiskState.from_dict(record["state"])
    lease.add(state.layers)
    with select.reopened(site) as opened:
        if not opened:
            return state, False
        stream, ask_engine = opened
        guest = run_blocking(on_hub(lambda: _connect(stream)))
        try:
            files = LocalStub(site.sandbox_id, handlers_in(FileJobs(guest, "/"))).holder
            volumes = {}
            for data in record["volumes"]:
                volume = GuestVolume.from_dict(files, data, state, ask_engine)
                volume.save(store, lease)
                volumes[volume.root] = volume.layers
        finally:
            hub().loop.call_soon_threadsafe(guest.abort, None)
    return state._replace(volumes=volumes), True


async def _connect(stream: socket.socket) -> GuestConnection:
    def on_broken(_: Any) -> None:
        guest.abandon_channels()

    guest = GuestConnection(on_broken)
    await hub().loop.create_connection(lambda: guest, sock=socket.socket(fileno=stream.detach()))
    return guest
