"""A context's source of sandboxes when it is connected to a detached one."""

import contextlib

from fumehood.base.rpc.operations import Holder
from fumehood.base.rpc.protocol import socket_path
from fumehood.base.rpc.remote import RemoteStub
from fumehood.policies.errors import SandboxClosedError
from fumehood.state.folder import StateFolder
from fumehood.state.registry import sandboxes
from fumehood.state.registry.identity import is_dead


class Connection:
    def __init__(self, store: StateFolder, name: str) -> None:
        self.record = record = find(store, name)
        if is_dead(record.holder):
            raise SandboxClosedError(
                f"the sandbox {name!r} was lost: its keeper died. `fumehood ps --all` and "
                "`fumehood logs` still show what ran; `fumehood gc` clears it away."
            )
        if "runtime" not in record.details:
            raise SandboxClosedError(f"the sandbox {name!r} is still starting; try again")
        self.shared_scope = sandboxes.own_scope(record.id)
        self._path = socket_path(store.path, record.holder)
        self._stub = RemoteStub(self._path, record.id)

    async def shared(self) -> Holder:
        return self._stub.holder

    for_command = shared

    async def release(self, holder: Holder) -> None:
        pass

    async def remove(self) -> None:
        with contextlib.suppress(SandboxClosedError):
            await RemoteStub(self._path, self.record.id).holder.close()

    async def close(self) -> None:
        self._stub.disconnect()


def find(store: StateFolder, name: str) -> sandboxes.SandboxRecord:
    if found := sandboxes.select(store.db, "name = ?", name):
        return found[0]
    raise SandboxClosedError(
        f"there is no sandbox named {name!r}: it was never made, was removed, expired, or was "
        "lost (`fumehood log --sandbox NAME` says why). `fumehood ls` lists them, and "
        "`fumehood create --name NAME` makes one."
    )
