"""Finds the holder of a sandbox that the registry names."""

from fumehood.base.rpc.client import RemoteService
from fumehood.base.rpc.protocol import socket_path
from fumehood.base.rpc.service import Service
from fumehood.state.folder import StateFolder
from fumehood.state.registry import sandboxes
from fumehood.state.registry.identity import this_program


def service_for(store: StateFolder, sandbox_id: str | None) -> Service | None:
    """None if the sandbox is gone."""
    found = sandboxes.select(store.db, "id = ?", sandbox_id)
    return service_of(store, found[0]) if found else None


def service_of(
    store: StateFolder, record: sandboxes.SandboxRecord, patience: float | None = None
) -> Service | None:
    if record.holder != this_program():
        return RemoteService(socket_path(store.path, record.holder), record.id, patience)
    from fumehood.holder.local import LocalService
    from fumehood.holder.sandbox import held

    sandbox = held.get(record.id)
    return LocalService(sandbox) if sandbox else None
