"""One scope's view of the state folder's processes, and who may see whose."""

import builtins
import os
from functools import cached_property

from fumehood.api.process import AsyncProcess, process_of
from fumehood.api.routing import holder_of
from fumehood.api.sync_process import Process
from fumehood.base.descriptors import methods_report_shortage
from fumehood.base.hub.blocking import run_blocking
from fumehood.base.results import ProcessInfo
from fumehood.base.rpc.stub import unless_closed
from fumehood.base.settings.locations import configured_state_dir
from fumehood.policies.errors import UnknownProcessError, UsageError
from fumehood.state.folder import StateFolder, open_store
from fumehood.state.registry import processes, sandboxes, scopes

OWN_LABEL = "self"
_LISTING_SECONDS = 2.0  # a suspended holder must not hang everyone's listing
_ROWS_SEARCHED = 1000  # with more rows than this, it is quicker to ask every sandbox


@methods_report_shortage
class ProcessRegistry:
    """A named list of processes, kept in the state folder.

    Every context has one. Any program that gives the same name sees the same processes, and can
    read, wait for and kill them.

    Args:
        name: The registry's name. The default is a new random one.
        state_dir: The state folder. The default is that of the first context or scope that uses
            the registry, or else the configured one.

    Raises:
        UsageError: The name is empty, too long, or not printable.
    """

    def __init__(
        self, name: str | None = None, *, state_dir: str | os.PathLike[str] | None = None
    ) -> None:
        chosen = os.urandom(8).hex() if name is None else name
        self.name = processes.check_name("a registry's name", chosen)
        self.state_dir = state_dir

    def __repr__(self) -> str:
        return f"ProcessRegistry({self.name!r})"

    @cached_property
    def store(self) -> StateFolder:
        """The opened state folder, for fumehood's own upper layers."""
        self.state_dir = self.state_dir or configured_state_dir()
        return open_store(self.state_dir)

    def list(self, *, all: bool = False) -> builtins.list[ProcessInfo]:
        """List its processes, by pid.

        Args:
            all: Whether to include those that have ended.

        Returns:
            Their records. A command counts as running while a child of it still is.
        """
        return run_blocking(self.alist(all=all))

    async def alist(self, *, all: bool = False) -> builtins.list[ProcessInfo]:
        """List its processes, by pid, from asyncio or trio.

        Args:
            all: Whether to include those that have ended.

        Returns:
            Their records. A command counts as running while a child of it still is.
        """
        if all:
            return processes.select(self.store.db, "scope = ? ORDER BY pid", self.name)
        return await live_processes(self.store, self.name)

    def get(self, key: int | str) -> Process:
        """Find one of its processes.

        Args:
            key: The process's pid, or its process_id.

        Returns:
            A handle on it, whichever program started it.

        Raises:
            UnknownProcessError: This registry has no such process.
        """
        info = processes.find(self.store.db, self.name, key)
        if info is None:
            raise UnknownProcessError(f"process {key} is not tracked by this agent")
        return Process(process_of(self.store, info))


async def live_processes(store: StateFolder, scope: str | None) -> list[ProcessInfo]:
    """List processes that run, or that ended but left children. A scope of None means all."""
    live = {info.pid: info for info in processes.running(store.db, scope)}
    for sandbox in _worth_asking(store, scope):
        lingering = (
            await unless_closed(holder_of(store, sandbox, _LISTING_SECONDS).lingering()) or []
        )
        live.update({pid: i for pid in lingering if (i := processes.find(store.db, scope, pid))})
    return [live[pid] for pid in sorted(live)]


def _worth_asking(store: StateFolder, scope: str | None) -> list[sandboxes.SandboxRecord]:
    records = sandboxes.select(store.db)
    if scope is None or len(records) < 2:
        return records
    used = processes.sandboxes_used(store.db, scope, _ROWS_SEARCHED)
    return records if used is None else [record for record in records if record.id in used]


@methods_report_shortage
class ProcessVisibilityScope:
    """An agent's own registry, and those of its sub-agents, which it sees but cannot kill.

    The links to sub-agents are stored in the state folder. They go one level deep, and one way.

    Args:
        registry: The agent's own registry. The default is a new one.
    """

    def __init__(self, registry: ProcessRegistry | None = None) -> None:
        self.registry = registry or ProcessRegistry()

    def add_child_registry(self, label: str, registry: ProcessRegistry) -> None:
        """Make a sub-agent's processes visible to this agent.

        Args:
            label: What listings call the sub-agent.
            registry: The sub-agent's registry, in the same state folder.

        Raises:
            UsageError: The label is `self` or no valid name, or the registry is this scope's own
                or in another state folder.
        """
        store = self.registry.store
        registry.state_dir = registry.state_dir or store.path
        if processes.check_name("a label", label) == OWN_LABEL:
            raise UsageError(f"the label {OWN_LABEL!r} marks the agent's own; choose another")
        if registry.store.path != store.path:
            raise UsageError(
                f"the child registry is in {registry.store.path} and its parent in {store.path}; "
                "give both the same state_dir"
            )
        if registry.name == self.registry.name:
            raise UsageError("a registry cannot be its own child")
        store.db.write(lambda db: scopes.link(db, self.registry.name, label, registry.name))

    def list(self, *, all: bool = False) -> builtins.list[tuple[str, ProcessInfo]]:
        """List the agent's own processes, and then its sub-agents'.

        Args:
            all: Whether to include those that have ended.

        Returns:
            Each record after its agent's label, which is `self` for the agent's own.
        """
        return run_blocking(self.alist(all=all))

    async def alist(self, *, all: bool = False) -> builtins.list[tuple[str, ProcessInfo]]:
        """List the agent's own processes, and then its sub-agents', from asyncio or trio.

        Args:
            all: Whether to include those that have ended.

        Returns:
            Each record after its agent's label, which is `self` for the agent's own.
        """
        return [
            (label, info)
            for label, registry in self._registries()
            for info in await registry.alist(all=all)
        ]

    def get(self, key: int | str) -> Process:
        """Find a visible process.

        Args:
            key: The process's pid, or its process_id.

        Returns:
            A handle on it. A sub-agent's can be read, measured and waited for, and no more.

        Raises:
            UnknownProcessError: No such process is visible to this agent.
        """
        return self.find(key)[1]

    def find(self, key: int | str) -> tuple[str, Process]:
        """Find a visible process, and whose it is.

        Args:
            key: The process's pid, or its process_id.

        Returns:
            Its agent's label, and the handle that `get` gives.

        Raises:
            UnknownProcessError: No such process is visible to this agent.
        """
        store = self.registry.store
        for label, registry in self._registries():
            if info := processes.find(store.db, registry.name, key):
                kind = AsyncProcess if label == OWN_LABEL else _WatchedProcess
                return label, Process(process_of(store, info, kind))
        raise UnknownProcessError(f"process {key} is not visible to this agent")

    def _registries(self) -> builtins.list[tuple[str, ProcessRegistry]]:
        store = self.registry.store
        children = scopes.children(store.db, self.registry.name)
        return [
            (OWN_LABEL, self.registry),
            *((label, ProcessRegistry(name, state_dir=store.path)) for label, name in children),
        ]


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
