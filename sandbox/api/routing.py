"""Finds the holder of a sandbox that the registry names."""

from fumehood.base.rpc.operations import Holder
from fumehood.base.rpc.protocol import socket_path
from fumehood.base.rpc.remote import RemoteStub
from fumehood.base.rpc.stub import NO_HOLDER, unless_closed
from fumehood.policies.errors import SandboxClosedError
from fumehood.state.folder import StateFolder
from fumehood.state.registry import sandboxes
from fumehood.state.registry.identity import host_of, local_pid, state_of, this_program

_PROBE_SECONDS = 2.0


def holder_by_id(store: StateFolder, sandbox_id: str | None) -> Holder:
    """Return the sandbox's holder, or NO_HOLDER if the sandbox is gone."""
    found = sandboxes.select(store.db, "id = ?", sandbox_id)
    return holder_of(store, found[0]) if found else NO_HOLDER


def remote_stub(
    store: StateFolder, record: sandboxes.SandboxRecord, patience: float | None = None
) -> RemoteStub:
    path = socket_path(store.path, record.holder)
    return RemoteStub(path, record.id, patience, local_pid(record.holder))


async def answers(store: StateFolder, record: sandboxes.SandboxRecord) -> bool:
    probe = remote_stub(store, record, _PROBE_SECONDS).holder.lingering()
    return await unless_closed(probe) is not None


async def is_unreachable(store: StateFolder, record: sandboxes.SandboxRecord) -> bool:
    """Whether the holder was started on another machine or boot, and does not answer here."""
    return state_of(record.holder) == "elsewhere" and not await answers(store, record)


def unreachable_error(record: sandboxes.SandboxRecord) -> SandboxClosedError:
    name = record.name or record.id
    return SandboxClosedError(
        f"the sandbox {name!r} cannot be reached: it was started on the host "
        f"{host_of(record.holder)!r}, before a reboot or in another machine or container. If it "
        f"no longer runs there, remove it with `fumehood rm {name}`."
    )


async def check_reachable(store: StateFolder, sandbox_id: str | None) -> None:
    """Raise SandboxClosedError if the holder is unreachable, since a wait would never end."""
    for record in sandboxes.select(store.db, "id = ?", sandbox_id):
        if await is_unreachable(store, record):
            raise unreachable_error(record)


def holder_of(
    store: StateFolder, record: sandboxes.SandboxRecord, patience: float | None = None
) -> Holder:
    if record.holder != this_program():
        return remote_stub(store, record, patience).holder
    # Imported late, so that a client of a detached sandbox does not load the holder.
    from fumehood.holder import server  # noqa: PLC0415

    served = server.find(store.path, record.id)
    return served.holder if served else NO_HOLDER
