"""The working part of a context: it finds the sandbox's holder, and launches commands there.

`SandboxContext` checks users' arguments and calls this. So do fumehood's own upper layers, through
`context.client`. It is no part of the public interface.
"""

import contextlib
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from fumehood.api import arguments
from fumehood.api.approval import OnAsk, is_approved
from fumehood.api.arguments import AnyUser, CommandLine, Environment, Folder, Input
from fumehood.api.feeding import feed_from
from fumehood.api.listener import Listener
from fumehood.api.output import Delivery, result_of
from fumehood.api.process import AsyncProcess
from fumehood.api.registry import ProcessRegistry
from fumehood.base.results import Ending, Result
from fumehood.base.rpc.operations import CommandRequest, Holder
from fumehood.base.rpc.stub import unless_closed
from fumehood.base.settings.resolved import Settings
from fumehood.base.timeouts import UNLIMITED
from fumehood.policies.errors import SandboxClosedError, UsageError
from fumehood.state.folder import StateFolder
from fumehood.state.registry.processes import check_process_id

if TYPE_CHECKING:
    from fumehood.base.settings.config import SandboxConfig
    from fumehood.runtimes.adapter import Runtime


class Source(Protocol):
    """Where a client gets its sandboxes: it starts them, or is connected to a detached one."""

    @property
    def settings(self) -> Settings | None:
        """Those that it starts sandboxes with. None if it starts none."""

    @property
    def asks_about(self) -> Sequence[str]:
        """Whether its policy can ask about a `host`, a `command`, both or neither."""

    def for_listening(self, holder: Holder) -> Holder:
        """The same holder, by a way that stays open only as long as this source is in use."""

    async def shared(self) -> Holder: ...

    async def for_command(self) -> Holder: ...

    async def release(self, holder: Holder) -> None: ...

    async def close(self) -> None: ...


def checked_config(config: "SandboxConfig | None") -> "SandboxConfig":
    """The config that a caller gave, or else the default one."""
    # Imported late, because pydantic is slow to load.
    from fumehood.base.settings.config import SandboxConfig  # noqa: PLC0415

    if not isinstance(config, SandboxConfig | None):
        raise UsageError(f"config must be a SandboxConfig, not {type(config).__name__}")
    return config or SandboxConfig()


def resolved_settings(
    config: "SandboxConfig | Settings", runtime: "str | Runtime | None"
) -> Settings:
    """Load the policy, and put `runtime` in place of the config's. It may read files."""
    if not isinstance(config, Settings):
        # Imported late, because pydantic is slow to load.
        from fumehood.base.settings.config import settings_of  # noqa: PLC0415

        config = settings_of(config)
    return config._replace(runtime=runtime) if runtime else config


class Client:
    def __init__(
        self,
        registry: ProcessRegistry,
        open_source: Callable[[], Source],
        on_ask: OnAsk | None = None,
    ) -> None:
        if not (on_ask is None or callable(on_ask)):
            raise UsageError(f"on_ask must be a function of a command and a target, not {on_ask!r}")
        self.registry, self.on_ask = registry, on_ask
        self._listener = on_ask and Listener(on_ask)
        self.keeps_work = False  # set before the start: unapplied work then outlives the sandbox
        self._open_source = open_source
        self._source: Source | None = None
        self._closed = False
        self._lock = threading.Lock()

    @classmethod
    def starting(
        cls,
        config: "SandboxConfig | Settings",
        runtime: "str | Runtime | None",
        registry: ProcessRegistry,
        on_ask: OnAsk | None = None,
    ) -> "Client":
        """A client that starts its own sandboxes, on first use."""

        def open_source() -> Source:
            # Imported late, so that a client of a detached sandbox does not load the holder.
            from fumehood.holder.opener import Opener  # noqa: PLC0415

            settings, store = resolved_settings(config, runtime), registry.store
            # The registry may use another state folder than the config. Hide the registry's.
            settings = settings._replace(state_dir=store.path)
            return Opener(settings, store, registry.name, client.keeps_work)

        registry.state_dir = registry.state_dir or config.state_dir
        client = cls(registry, open_source, on_ask)
        return client

    @property
    def store(self) -> StateFolder:
        return self.registry.store

    def source(self) -> Source:
        """Return the source.

        The first call may block: it loads the policy and opens the state folder.
        """
        with self._lock:
            if self._closed:
                raise SandboxClosedError("the sandbox is closed; open a new one")
            self._source = self._source or self._open_source()
            return self._source

    async def holder(self) -> Holder:
        """The holder of the context's own sandbox, which is started if need be."""
        await self._listen_to(holder := await self.source().shared())
        return holder

    async def _listen_to(self, holder: Holder) -> None:
        if self._listener and "host" in (source := self.source()).asks_about:
            await self._listener.listen_to(source.for_listening(holder))

    async def close(self) -> None:
        with self._lock:
            self._closed = True
        if self._source:
            await self._source.close()

    def request(
        self,
        command: CommandLine,
        *,
        timeout: float | None = None,
        cwd: Folder = None,
        env: Environment = None,
        stdin: Input = None,
        process_id: str | None = None,
        user: AnyUser = None,
    ) -> CommandRequest:
        """Check a caller's arguments, and put them in the form that a holder takes."""
        request: CommandRequest = {
            "scope": self.registry.name,
            "command": arguments.command_line(command),
            "timeout": arguments.command_timeout(timeout),
            "cwd": arguments.folder(cwd),
            "env": arguments.environment(env),
            "process_id": None if process_id is None else check_process_id(process_id),
        }
        if named := arguments.user(user):
            request["user"] = named["user"]
        if arguments.is_streamed(stdin):
            request["keep_stdin"] = True
        elif stdin is not None:
            request["stdin"] = arguments.data(stdin)
        return request

    async def run(
        self, request: CommandRequest, stdin: Input = None, delivery: Delivery | None = None
    ) -> Result:
        """Run a command in the foreground. It never outlives an interrupted caller."""
        request, source = request.copy(), self.source()
        request["bounded"] = True
        holder = await source.for_command()
        try:
            await self._listen_to(holder)
            # If a remote holder dies during `run`, we never learn the pid. So spawn, then wait.
            if delivery or request.get("keep_stdin") or holder.is_remote:
                return await wait_or_cancel(await self._spawn(holder, request, stdin, delivery))
            pid, ending = await holder.run(**await self._with_approval(holder, request))
            return result_of(self.store, pid, Ending.from_dict(ending))
        finally:
            await source.release(holder)

    async def spawn(
        self, request: CommandRequest, stdin: Input = None, delivery: Delivery | None = None
    ) -> AsyncProcess:
        if request.get("timeout") == UNLIMITED:  # which is what it gets if it asks for nothing
            request = request.copy()
            request["timeout"] = None
        async with self.holder_for_command() as holder:
            return await self._spawn(holder, request, stdin, delivery)

    @contextlib.asynccontextmanager
    async def holder_for_command(self) -> AsyncIterator[Holder]:
        """Yield a holder for one command or shell.

        On an error, close any sandbox opened just for it.
        """
        source = self.source()
        holder = await source.for_command()
        try:
            await self._listen_to(holder)
            yield holder
        except BaseException:
            await source.release(holder)
            raise

    async def _spawn(
        self, holder: Holder, request: CommandRequest, stdin: Any, delivery: Delivery | None
    ) -> AsyncProcess:
        request = await self._with_approval(holder, request.copy())
        request["follow"] = bool(delivery)
        pid = await holder.spawn(**request)
        if hasattr(stdin, "read"):
            feed_from(stdin, holder, pid)
        return AsyncProcess(self.store, pid, request.get("process_id"), holder, delivery, self)

    async def _with_approval(self, holder: Holder, request: CommandRequest) -> CommandRequest:
        if await is_approved(holder, request["command"], self.on_ask):
            request["approved"] = True
        return request


async def wait_or_cancel(process: AsyncProcess) -> Result:
    """Wait for a foreground command, and end it if the wait is interrupted."""
    try:
        return await process.wait()
    except BaseException:
        await unless_closed(process.holder.cancel(pid=process.pid))
        raise
