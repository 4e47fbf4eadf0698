"""A context's source of sandboxes when it is connected to a detached one."""

import contextlib
import os
import signal

from fumehood.api.routing import answers, is_unreachable, remote_stub, unreachable_error
from fumehood.base.hub.blocking import run_blocking
from fumehood.base.rpc.operations import Holder
from fumehood.base.rpc.stub import unless_closed
from fumehood.policies.errors import SandboxClosedError
from fumehood.state.folder import StateFolder
from fumehood.state.registry import sandboxes
from fumehood.state.registry.identity import is_dead, live_pid, state_of


class Connection:
    settings = None  # its keeper has them

    def __init__(self, store: StateFolder, name: str) -> None:
        self.record = record = find(store, name)
        if is_dead(record.holder):
            raise SandboxClosedError(
                f"the sandbox {name!r} was lost: its keeper died. `fumehood ps --all` and "
                "`fumehood logs` still show what ran; `fumehood gc` clears it away."
            )
        if run_blocking(is_unreachable(store, record)):
            raise unreachable_error(record)
        if "runtime" not in record.details:
            raise SandboxClosedError(f"the sandbox {name!r} is still starting; try again")
        self.shared_scope = sandboxes.own_scope(record.id)
        self._store, self._stub = store, remote_stub(store, record)

    async def shared(self) -> Holder:
        return self._stub.holder

    for_command = shared

    async def release(self, holder: Holder) -> None:
        pass

    async def remove(self) -> None:
        await end_sandbox(self._store, self.record)

    async def close(self) -> None:
        self._stub.disconnect()


async def end_sandbox(store: StateFolder, record: sandboxes.SandboxRecord) -> None:
    """Ask a keeper to end its sandbox. A stopped keeper is resumed, or killed if that fails."""
    _signal(record, signal.SIGCONT)
    if await answers(store, record):
        await unless_closed(remote_stub(store, record).holder.close())
    elif state_of(record.holder) == "stopped":  # SIGCONT did not resume it, as under a debugger
        _signal(record, signal.SIGKILL)
    else:  # it is busy, or its socket is missing or not made yet
        _signal(record, signal.SIGTERM)


def _signal(record: sandboxes.SandboxRecord, number: signal.Signals) -> None:
    if pid := live_pid(record.holder):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def find(store: StateFolder, name: str) -> sandboxes.SandboxRecord:
    if found := sandboxes.select(store.db, "name = ?", name):
        return found[0]
    raise SandboxClosedError(
        f"there is no sandbox named {name!r}: it was never made, was removed, expired, or was "
        "lost (`fumehood log --sandbox NAME` says why). `fumehood ls` lists them, and "
        "`fumehood create --name NAME` makes one."
    )
