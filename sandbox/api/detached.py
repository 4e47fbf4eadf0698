"""A context's source of sandboxes when it is connected to one that another program holds."""

import weakref

from fumehood.api.routing import is_unreachable, remote_stub, unreachable_error
from fumehood.base.hub.blocking import run_blocking
from fumehood.base.rpc.operations import Holder
from fumehood.policies.errors import SandboxClosedError
from fumehood.state.folder import StateFolder
from fumehood.state.registry import sandboxes
from fumehood.state.registry.identity import is_dead


class Connection:
    settings = None  # its keeper has them

    def __init__(self, store: StateFolder, name: str) -> None:
        record = find(store, name)
        if not record or is_dead(record.holder):
            raise not_running_error(store, name)
        if run_blocking(is_unreachable(store, record)):
            raise unreachable_error(record)
        if "runtime" not in record.details:
            raise SandboxClosedError(f"the sandbox {name!r} is still starting; try again")
        self.record, self.shared_scope = record, sandboxes.own_scope(record.id)
        self.asks_about: list[str] = record.details.get("asks", [])
        self._stub = remote_stub(store, record)
        # A listener's thread keeps its stub alive, so that one is closed along with this object.
        self._listening_stub = remote_stub(store, record)
        self._stop_listening = weakref.finalize(self, self._listening_stub.disconnect)

    def for_listening(self, holder: Holder) -> Holder:
        return self._listening_stub.holder

    async def shared(self) -> Holder:
        return self._stub.holder

    for_command = shared

    async def release(self, holder: Holder) -> None:
        pass

    async def close(self) -> None:
        self._stop_listening()
        self._stub.disconnect()


def find(store: StateFolder, key: str) -> sandboxes.SandboxRecord | None:
    """The row of the sandbox with this id, or else with this name. A stopped one has none."""
    found = sandboxes.select(store.db, "id = ? OR name = ?", key, key)
    return min(found, key=lambda record: record.id != key, default=None)


def not_running_error(store: StateFolder, key: str) -> SandboxClosedError:
    """Say what has become of a sandbox, and what to do."""
    # Imported late, so that `exec` starts faster.
    from fumehood.state import stopped  # noqa: PLC0415

    if row := find(store, key):
        advice = "`fumehood gc` clears it away"
        if row.name and stopped.read(store, row.id):
            advice = f"`fumehood start {key}` starts it again, with the files that survived"
        return SandboxClosedError(
            f"the sandbox {key!r} was lost: its keeper died, or the machine restarted. `fumehood "
            f"ps --all` and `fumehood logs` still show what ran; {advice}."
        )
    if record := stopped.find(store, key):
        return SandboxClosedError(record.advice())
    return SandboxClosedError(
        f"there is no sandbox named {key!r}: it was never made, was removed, or was stopped for "
        "too long (`fumehood log --sandbox NAME` says which). `fumehood ls --all` lists them, and "
        "`fumehood create --name NAME` makes one."
    )
