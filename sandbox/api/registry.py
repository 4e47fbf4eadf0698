"""One scope's view of the state folder's processes, and who may see whose."""

import builtins
import os
from functools import cached_property
from pathlib import Path

from fumehood.api.process import AsyncProcess
from fumehood.api.routing import service_of
from fumehood.api.sync_process import Process
from fumehood.base.hub.blocking import run_blocking
from fumehood.base.results import ProcessInfo
from fumehood.base.settings.locations import configured_state_dir
from fumehood.policies.errors import SandboxClosedError, UnknownProcessError, UsageError
from fumehood.state.folder import StateFolder, open_store
from fumehood.state.registry import processes, sandboxes, scopes

OWN_LABEL = "self"
_LISTING_SECONDS = 2.0  # a suspended holder must not hang everyone's listing
_ROWS_SEARCHED = 1000  # beyond this, asking every sandbox is quicker than reading on


class ProcessRegistry:
    """The processes of one scope. Any program that gives the same name sees the same ones."""

    def __init__(
        self, name: str | None = None, *, state_dir: str | os.PathLike[str] | None = None
    ) -> None:
        chosen = os.urandom(8).hex() if name is None else name
        self.name = processes.check_name("a registry's name", chosen)
        self._state_dir = state_dir

    def __repr__(self) -> str:
        return f"ProcessRegistry({self.name!r})"

    @cached_property
    def _store(self) -> StateFolder:
        if self._state_dir is None:
            self._state_dir = configured_state_dir()
        return open_store(self._state_dir)

    def _settle_in(self, state_dir: Path) -> None:
        """A registry that names no state folder takes that of what it is first joined to."""
        if self._state_dir is None:
            self._state_dir = state_dir

    def list(self, *, all: bool = False) -> builtins.list[ProcessInfo]:
        """What is running, counting commands whose children still are; or `all` records."""
        return run_blocking(self._list(all))

    def get(self, key: int | str) -> Process:
        """A process, by its pid or its process_id."""
        return Process(self._get(key))

    async def _list(self, all: bool) -> builtins.list[ProcessInfo]:
        if all:
            return processes.select(self._store.db, "scope = ? ORDER BY pid", self.name)
        return await live_processes(self._store, self.name)

    def _get(self, key: int | str) -> AsyncProcess:
        info = processes.find(self._store.db, self.name, key)
        if info is None:
            raise UnknownProcessError(f"process {key} is not tracked by this agent")
        return AsyncProcess._of(self._store, info)


async def live_processes(store: StateFolder, scope: str | None) -> list[ProcessInfo]:
    """Those running, and those that have ended but left children. No scope is every scope."""
    live = {info.pid: info for info in processes.running(store.db, scope)}
    for sandbox in _worth_asking(store, scope):
        try:
            service = service_of(store, sandbox, _LISTING_SECONDS)
            lingering = await service.call("lingering") if service else []
        except SandboxClosedError:
            continue
        live.update({pid: i for pid in lingering if (i := processes.find(store.db, scope, pid))})
    return [live[pid] for pid in sorted(live)]


def _worth_asking(store: StateFolder, scope: str | None) -> list[sandboxes.SandboxRecord]:
    records = sandboxes.select(store.db)
    if scope is None or len(records) < 2:
        return records
    used = processes.sandboxes_used(store.db, scope, _ROWS_SEARCHED)
    return records if used is None else [record for record in records if record.id in used]


class ProcessVisibilityScope:
    """An agent's own registry, and those of its sub-agents, which it sees but cannot kill.

    Links are stored, and go one level deep and one way.
    """

    def __init__(self, registry: ProcessRegistry | None = None) -> None:
        self.registry = registry or ProcessRegistry()

    def add_child_registry(self, label: str, registry: ProcessRegistry) -> None:
        store = self.registry._store
        registry._settle_in(store.path)
        if processes.check_name("a label", label) == OWN_LABEL:
            raise UsageError(f"the label {OWN_LABEL!r} marks the agent's own; choose another")
        if registry._store.path != store.path:
            raise UsageError(
                f"the child registry is in {registry._store.path} and its parent in {store.path}; "
                "give both the same state_dir"
            )
        if registry.name == self.registry.name:
            raise UsageError("a registry cannot be its own child")
        store.db.write(lambda db: scopes.link(db, self.registry.name, label, registry.name))

    def list(self, *, all: bool = False) -> builtins.list[tuple[str, ProcessInfo]]:
        """As `ProcessRegistry.list`, each with its agent's label: `self` first."""
        return run_blocking(self._list(all))

    def get(self, key: int | str) -> Process:
        """A visible process. A sub-agent's can be read, measured and waited on, and no more."""
        return Process(self._get(key)[1])

    def _registries(self) -> builtins.list[tuple[str, ProcessRegistry]]:
        store = self.registry._store
        children = scopes.children(store.db, self.registry.name)
        return [
            (OWN_LABEL, self.registry),
            *((label, ProcessRegistry(name, state_dir=store.path)) for label, name in children),
        ]

    async def _list(self, all: bool) -> builtins.list[tuple[str, ProcessInfo]]:
        return [
            (label, info)
            for label, registry in self._registries()
            for info in await registry._list(all)
        ]

    def _get(self, key: int | str) -> tuple[str, AsyncProcess]:
        store = self.registry._store
        for label, registry in self._registries():
            if info := processes.find(store.db, registry.name, key):
                handle = AsyncProcess if label == OWN_LABEL else _WatchedProcess
                return label, handle._of(store, info)
        raise UnknownProcessError(f"process {key} is not visible to this agent")


class _WatchedProcess(AsyncProcess):
    def _refuse(self) -> UnknownProcessError:
        return UnknownProcessError(
            f"process {self.pid} is not tracked by this agent: it is a sub-agent's, and can only "
            "be read, measured and waited for"
        )

    async def kill(self, signal: int | str = "SIGTERM") -> bool:
        raise self._refuse()

    async def write(self, data: str | bytes) -> None:
        raise self._refuse()

    async def close_stdin(self) -> None:
        raise self._refuse()

    async def resize(self, rows: int, columns: int) -> None:
        raise self._refuse()
