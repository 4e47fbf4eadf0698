"""Finds the holder of a sandbox that the registry names."""

from fumehood.keeper.client import RemoteService
from fumehood.keeper.protocol import socket_path
from fumehood.service import Service
from fumehood.store import sandboxes
from fumehood.store.folder import Store
from fumehood.store.identity import this_program


def service_for(store: Store, sandbox_id: str | None) -> Service | None:
    """None if the sandbox is gone."""
    found = sandboxes.select(store.db, "id = ?", sandbox_id)
    return service_of(store, found[0]) if found else None


def service_of(
    store: Store, record: sandboxes.SandboxRecord, patience: float | None = None
) -> Service | None:
    if record.holder != this_program():
        return RemoteService(socket_path(store.path, record.holder), record.id, patience)
    from fumehood.holder.local import LocalService
    from fumehood.holder.sandbox import held

    sandbox = held.get(record.id)
    return LocalService(sandbox) if sandbox else None
