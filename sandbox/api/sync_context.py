"""The blocking form of a sandbox."""

from typing import TYPE_CHECKING, Self

from fumehood.api.approval import OnAsk
from fumehood.api.blocking import Blocking, blocking, blocking_as, blocking_maker
from fumehood.api.context import AsyncSandboxContext
from fumehood.api.map import map_commands
from fumehood.api.registry import ProcessRegistry, ProcessVisibilityScope
from fumehood.api.snapshots import Snapshot
from fumehood.api.sync_files import Files
from fumehood.api.sync_process import Process
from fumehood.api.sync_shell import Shell
from fumehood.policies.report import EnforcementReport

if TYPE_CHECKING:
    from fumehood.api.changes import AsyncChanges
    from fumehood.api.held import AsyncHeldChanges
    from fumehood.api.sync_changes import Changes, HeldChanges
    from fumehood.base.settings.config import SandboxConfig
    from fumehood.runtimes.adapter import Runtime


def blocking_context(aio: AsyncSandboxContext) -> "SandboxContext":
    made = SandboxContext.__new__(SandboxContext)
    made.aio = aio
    return made


def blocking_changes(aio: "AsyncChanges") -> "Changes":
    # Imported late, because only `changes` and `held` need the git readers.
    from fumehood.api.sync_changes import Changes  # noqa: PLC0415

    return Changes(aio)


def _held_changes(aio: "AsyncHeldChanges") -> "HeldChanges":
    # Imported late, because only `changes` and `held` need the git readers.
    from fumehood.api.sync_changes import HeldChanges  # noqa: PLC0415

    return HeldChanges(aio)


class SandboxContext(Blocking[AsyncSandboxContext]):
    """A container that runs commands and shells under a policy.

    The container starts on first use. `close`, the end of a `with` block or the program's death
    ends all that runs in it. Threads may share one context.

    Args:
        config: The policy, the workspace and the other settings. The default is `SandboxConfig()`.
        registry: Where its processes are listed. The default is a new registry.
        scope: In place of `registry`: a registry together with its sub-agents'.
        runtime: A runtime's name or an adapter, in place of the config's.
        on_ask: Decides on hosts under `network.ask` and commands under `commands.ask`, which
            are otherwise refused. It gets the command and an `AskTarget`, and returns True,
            `"once"` or False. For a host it is called in another thread, unless it is async.

    Raises:
        UsageError: An argument has the wrong type, or `scope` belongs to another `registry`.

    Example:
        ```python
        with SandboxContext(SandboxConfig(workspace=".")) as box:
            print(box.run_command("ls").stdout)
        ```
    """

    def __init__(
        self,
        config: "SandboxConfig | None" = None,
        *,
        registry: ProcessRegistry | None = None,
        scope: ProcessVisibilityScope | None = None,
        runtime: "str | Runtime | None" = None,
        on_ask: OnAsk | None = None,
    ) -> None:
        self.aio = AsyncSandboxContext(
            config, registry=registry, scope=scope, runtime=runtime, on_ask=on_ask
        )

    create = staticmethod(blocking_maker(blocking_context, AsyncSandboxContext.create))
    connect = staticmethod(blocking_maker(blocking_context, AsyncSandboxContext.connect))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def config(self) -> "SandboxConfig":
        """Its settings. Those of a detached sandbox are asked of its keeper."""
        return self.aio.config

    @property
    def registry(self) -> ProcessRegistry:
        """The registry of its processes."""
        return self.aio.registry

    @property
    def scope(self) -> ProcessVisibilityScope:
        """Its registry, with those of the sub-agents that it can see."""
        return self.aio.scope

    @property
    def enforcement(self) -> EnforcementReport:
        """What is enforced, control by control. Starts the sandbox if need be."""
        return self.aio.enforcement

    @property
    def files(self) -> Files:
        """The sandbox's files, read and written as its own user."""
        return Files(self.aio.files)

    map = staticmethod(map_commands)
    start = blocking(AsyncSandboxContext.start)
    close = blocking(AsyncSandboxContext.close)
    stop = blocking(AsyncSandboxContext.stop)
    remove = blocking(AsyncSandboxContext.remove)
    hosts = blocking(AsyncSandboxContext.hosts)
    allow = blocking(AsyncSandboxContext.allow)
    disallow = blocking(AsyncSandboxContext.disallow)
    forward = blocking(AsyncSandboxContext.forward)
    forwards = blocking(AsyncSandboxContext.forwards)
    changes = blocking_as(blocking_changes, AsyncSandboxContext.changes)
    held = blocking_as(_held_changes, AsyncSandboxContext.held)
    snapshot = blocking_as(Snapshot, AsyncSandboxContext.snapshot)
    restore = blocking_as(Snapshot, AsyncSandboxContext.restore)
    fork = blocking_as(blocking_context, AsyncSandboxContext.fork)
    stats = blocking(AsyncSandboxContext.stats)
    run_command = blocking(AsyncSandboxContext.run_command)
    spawn = blocking_as(Process, AsyncSandboxContext.spawn)
    open_shell = blocking_as(Shell, AsyncSandboxContext.open_shell)
    processes = blocking(AsyncSandboxContext.processes)
    process = blocking_as(Process, AsyncSandboxContext.process)
    shell = blocking_as(Shell, AsyncSandboxContext.shell)
