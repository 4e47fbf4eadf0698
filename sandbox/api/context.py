"""A sandbox: a runtime, a config and a process registry, tied together."""

import threading
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self

from fumehood.api import arguments
from fumehood.api.approval import OnAsk, seek_consent
from fumehood.api.arguments import PIPE, CommandLine, Environment, Folder, Input
from fumehood.api.detached import Connection
from fumehood.api.feeding import feed_from
from fumehood.api.map import amap_commands
from fumehood.api.output import Delivery, OnOutput, result_of
from fumehood.api.process import AsyncProcess
from fumehood.api.registry import ProcessRegistry, ProcessVisibilityScope
from fumehood.api.shell import AsyncShell
from fumehood.base.hub.blocking import run_blocking
from fumehood.base.results import CommandError, Ending, ProcessInfo, Result, Stats
from fumehood.base.rpc.service import Service
from fumehood.base.settings.locations import configured_state_dir
from fumehood.base.settings.stock import StockConfig
from fumehood.policies.errors import SandboxClosedError, UsageError
from fumehood.policies.report import EnforcementReport
from fumehood.state.folder import open_store
from fumehood.state.registry.processes import check_process_id

if TYPE_CHECKING:
    from fumehood.api.changes import AsyncChanges
    from fumehood.api.files import AsyncFiles
    from fumehood.api.forward import Forward
    from fumehood.api.held import AsyncHeldChanges
    from fumehood.base.settings.config import SandboxConfig
    from fumehood.runtimes.adapter import Runtime


class Source(Protocol):
    """Where a context gets its sandboxes."""

    async def shared(self) -> Service: ...

    async def for_command(self) -> Service: ...

    async def release(self, service: Service) -> None: ...

    async def close(self) -> None: ...


def _checked(config: "SandboxConfig | None") -> "SandboxConfig":
    if config is not None and type(config) is StockConfig:  # type: ignore[comparison-overlap]
        return config
    from fumehood.base.settings.config import SandboxConfig

    if not isinstance(config, SandboxConfig | None):
        raise UsageError(f"config must be a SandboxConfig, not {type(config).__name__}")
    return config or SandboxConfig()


class AsyncSandboxContext:
    """Runs commands in a container, which starts on first use. For asyncio and trio."""

    def __init__(
        self,
        config: "SandboxConfig | None" = None,
        *,
        registry: ProcessRegistry | None = None,
        scope: ProcessVisibilityScope | None = None,
        runtime: "str | Runtime | None" = None,
        on_ask: OnAsk | None = None,
    ) -> None:
        self.config = _checked(config)
        self._runtime = runtime or self.config.runtime
        self._join(registry, scope, self.config.state_dir, on_ask)

    def _join(
        self,
        registry: ProcessRegistry | None,
        scope: ProcessVisibilityScope | None,
        state_dir: Path,
        on_ask: OnAsk | None,
    ) -> None:
        if scope and registry and scope.registry.name != registry.name:
            raise UsageError("the scope belongs to another registry; pass only one of the two")
        self.scope = scope or ProcessVisibilityScope(registry)
        self.registry = self.scope.registry
        self.registry._settle_in(state_dir)
        self._on_ask = on_ask
        self._source: Source | None = None
        self._closed = False
        self._lock = threading.Lock()

    @classmethod
    async def create(
        cls,
        name: str,
        config: "SandboxConfig | None" = None,
        *,
        idle_timeout: float | None = 3600,
        runtime: "str | Runtime | None" = None,
    ) -> Self:
        """Start a detached sandbox, which outlives this program, and connect to it.

        It ends when removed, or after `idle_timeout` seconds with nothing running and no call.
        """
        from fumehood.base.hub.bridge import off_loop
        from fumehood.holder.keeper.launch import check_name, launch

        plan = cls(config, runtime=runtime)
        if plan.config.fresh_per_command:
            raise UsageError("a detached sandbox is one container; turn fresh_per_command off")
        given = (check_name(name), plan.config, plan._runtime, arguments.seconds(idle_timeout))
        await off_loop(lambda: launch(*given))
        return await cls.connect(name, state_dir=plan.config.state_dir)

    @classmethod
    async def connect(
        cls,
        name: str,
        *,
        state_dir: Folder = None,
        registry: ProcessRegistry | None = None,
        scope: ProcessVisibilityScope | None = None,
        on_ask: OnAsk | None = None,
    ) -> Self:
        """Use a detached sandbox. `close` then only disconnects; `remove` ends it.

        Unless given a registry of their own, all its clients share one.
        """
        own = scope.registry if scope else registry
        store = open_store(state_dir or (own and own._state_dir) or configured_state_dir())
        connection = Connection(store, arguments.text("a sandbox's name", name))
        self = cls.__new__(cls)
        shared = None if own else ProcessRegistry(connection.shared_scope)
        self._join(registry or shared, scope, store.path, on_ask)
        if self.registry._store.path != store.path:
            raise UsageError(f"the registry must be in the sandbox's state folder, {store.path}")
        self._source = connection
        return self

    @cached_property
    def config(self) -> "SandboxConfig":
        """Its settings. Those of a detached sandbox are asked of its keeper."""
        from fumehood.base.settings.config import SandboxConfig

        settings = run_blocking(self._call("settings"))
        return SandboxConfig(
            **{k: v for k, v in settings.items() if k in SandboxConfig.model_fields}
        )

    async def remove(self) -> None:
        """As `close`, but also ends a detached sandbox, even after `close`."""
        if isinstance(self._source, Connection):
            await self._source.remove()
        await self.close()

    map = staticmethod(amap_commands)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def _sandboxes(self) -> Source:
        with self._lock:
            if self._closed:
                raise SandboxClosedError("the sandbox is closed; open a new one")
            if self._source is None:
                from fumehood.holder.opener import Opener

                store, config = self.registry._store, self.config
                if store.path != config.state_dir:  # the folder in use is the one to hide
                    config = config.model_copy(update={"state_dir": store.path})
                self._source = Opener(config, self._runtime, store, self.registry.name)
            return self._source

    async def _call(self, operation: str, **given: Any) -> Any:
        return await (await self._sandboxes().shared()).call(operation, **given)

    async def start(self) -> EnforcementReport:
        """Start now rather than on first use, and tell what is enforced."""
        return EnforcementReport.from_dict((await self._call("describe"))["enforcement"])

    @property
    def enforcement(self) -> EnforcementReport:
        """What is enforced, control by control. Blocks to start the sandbox if need be."""
        return run_blocking(self.start())

    @property
    def files(self) -> "AsyncFiles":
        """The sandbox's files, read and written as its own user."""
        from fumehood.api.files import AsyncFiles

        return AsyncFiles(self)

    async def forward(self, port: int, host_port: int = 0) -> "Forward":
        """Offer the sandbox's `port` on the host's loopback: at `host_port`, or any free port."""
        from fumehood.api.forward import forward

        return await forward(self, port, host_port)

    async def changes(self) -> "AsyncChanges":
        """What was added, modified and deleted in the workspace."""
        from fumehood.api.changes import collect

        return await collect(self)

    async def held(self) -> "AsyncHeldChanges":
        """The files that the host would run and that commands wrote, which wait for approval.

        They belong to the workspace, so earlier sandboxes' are among them, and this works after
        the sandbox has closed.
        """
        from fumehood.api.held import collect_held

        return await collect_held(self)

    async def close(self) -> None:
        """End everything that runs in the sandbox, and remove it. Records and output stay."""
        with self._lock:
            self._closed = True
        if self._source:
            await self._source.close()

    async def stats(self) -> Stats:
        """The whole sandbox's use, as measured from outside it."""
        return Stats(*await self._call("totals"))

    async def run_command(
        self,
        command: CommandLine,
        *,
        timeout: float | None = None,
        cwd: Folder = None,
        env: Environment = None,
        stdin: Input = None,
        check: bool = False,
        on_output: OnOutput | None = None,
        process_id: str | None = None,
    ) -> Result:
        """Run a string in the shell, or a list as arguments, and wait for its end.

        `timeout` can shorten the policy's limit. Interrupting the call kills the command.
        """
        if stdin == PIPE:
            raise UsageError("run_command cannot take stdin=PIPE; pass the input, or use spawn")
        request = self._request(command, cwd, env, process_id, stdin, timeout)
        request["bounded"] = True
        delivery = None if on_output is None else Delivery(on_output)
        source = self._sandboxes()
        service = await source.for_command()
        try:
            # A holder that dies in mid-call cannot say which process was ours, so ask first.
            if delivery or request.get("keep_stdin") or service.is_remote:
                process = await self._spawn(service, request, stdin, delivery)
                try:
                    result = await process.wait()
                except BaseException:
                    await process._cancel()
                    raise
            else:
                request |= await seek_consent(service, request["command"], self._on_ask)
                pid, ending = await service.call("run", **request)
                result = result_of(self.registry._store, pid, Ending.from_dict(ending))
        finally:
            await source.release(service)
        if check and not result.ok:
            raise CommandError(result)
        return result

    async def spawn(
        self,
        command: CommandLine,
        *,
        timeout: float | None = None,
        cwd: Folder = None,
        env: Environment = None,
        stdin: Input = None,
        on_output: OnOutput | None = None,
        process_id: str | None = None,
        terminal: Sequence[int] | None = None,
    ) -> AsyncProcess:
        """Start a command and return at once. It has no time limit unless given one.

        `on_output` is called from `wait`. `terminal=(rows, columns)` runs it on a terminal.
        """
        request = self._request(command, cwd, env, process_id, stdin, timeout)
        if terminal is not None:
            request["terminal"] = arguments.terminal_size(terminal)
        delivery = None if on_output is None else Delivery(on_output)
        source = self._sandboxes()
        service = await source.for_command()
        try:
            return await self._spawn(service, request, stdin, delivery)
        except BaseException:
            await source.release(service)
            raise

    async def open_shell(
        self,
        shell: str | None = None,
        *,
        cwd: Folder = None,
        env: Environment = None,
        size: Sequence[int] = (24, 120),
        process_id: str | None = None,
    ) -> AsyncShell:
        """Open a persistent shell on a terminal: bash, or sh where there is none."""
        request = self._placement(cwd, env, process_id)
        request["shell"] = None if shell is None else arguments.text("shell", shell)
        request["size"] = arguments.terminal_size(size)
        source = self._sandboxes()
        service = await source.for_command()
        try:
            pid = await service.call("open_shell", **request)
        except BaseException:
            await source.release(service)
            raise
        process = AsyncProcess(self.registry._store, pid, process_id, service, owner=self)
        return AsyncShell(process, self._on_ask)

    async def processes(self, *, all: bool = False) -> list[ProcessInfo]:
        """What this context's registry has running; or `all` its records."""
        return await self.registry._list(all)

    async def process(self, key: int | str) -> AsyncProcess:
        """A process of this context's registry, by its pid or its process_id."""
        process = self.registry._get(key)
        process._owner = self
        return process

    async def shell(self, key: int | str) -> AsyncShell:
        """A shell that was opened earlier, by its pid or its process_id."""
        process = await self.process(key)
        if process.info.kind != "shell":
            raise UsageError(f"process {key} is not a shell; get it with process()")
        return AsyncShell(process, self._on_ask)

    def _placement(self, cwd: Folder, env: Environment, process_id: str | None) -> dict[str, Any]:
        return {
            "scope": self.registry.name,
            "cwd": arguments.folder(cwd),
            "env": arguments.environment(env),
            "process_id": None if process_id is None else check_process_id(process_id),
        }

    def _request(
        self,
        command: CommandLine,
        cwd: Folder,
        env: Environment,
        process_id: str | None,
        stdin: Input,
        timeout: float | None,
    ) -> dict[str, Any]:
        return {
            "command": arguments.command_line(command),
            "timeout": arguments.seconds(timeout),
            **self._placement(cwd, env, process_id),
            **arguments.standard_input(stdin),
        }

    async def _spawn(
        self, service: Service, request: dict[str, Any], stdin: Any, delivery: Delivery | None
    ) -> AsyncProcess:
        request = request | await seek_consent(service, request["command"], self._on_ask)
        pid = await service.call("spawn", follow=bool(delivery), **request)
        store = self.registry._store
        process = AsyncProcess(store, pid, request["process_id"], service, delivery, self)
        if hasattr(stdin, "read"):
            feed_from(stdin, service, pid)
        return process
