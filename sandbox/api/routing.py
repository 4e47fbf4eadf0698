"""Finds the holder of a sandbox that the registry names."""

from fumehood.base.rpc.operations import Holder
from fumehood.base.rpc.protocol import socket_path
from fumehood.base.rpc.remote import RemoteStub
from fumehood.base.rpc.stub import NO_HOLDER
from fumehood.state.folder import StateFolder
from fumehood.state.registry import sandboxes
from fumehood.state.registry.identity import this_program


def holder_by_id(store: StateFolder, sandbox_id: str | None) -> Holder:
    """NO_HOLDER if the sandbox is gone."""
    found = sandboxes.select(store.db, "id = ?", sandbox_id)
    return holder_of(store, found[0]) if found else NO_HOLDER


def holder_of(
    store: StateFolder, record: sandboxes.SandboxRecord, patience: float | None = None
) -> Holder:
    if record.holder != this_program():
        return RemoteStub(socket_path(store.path, record.holder), record.id, patience).holder
    from fumehood.holder import server  # noqa: PLC0415 (a mere client spares it)

    served = server.find(store.path, record.id)
    return served.holder if served else NO_HOLDER
