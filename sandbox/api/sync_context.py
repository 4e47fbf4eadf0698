"""The blocking face of a sandbox."""

from typing import TYPE_CHECKING, Self

from fumehood.api.approval import OnAsk
from fumehood.api.blocking import Blocking, blocking, blocking_as, blocking_maker
from fumehood.api.context import AsyncSandboxContext
from fumehood.api.map import map_commands
from fumehood.api.registry import ProcessRegistry, ProcessVisibilityScope
from fumehood.api.sync_process import Process
from fumehood.api.sync_shell import Shell
from fumehood.base.hub.blocking import run_blocking
from fumehood.policies.report import EnforcementReport

if TYPE_CHECKING:
    from fumehood.api.sync_changes import Changes, HeldChanges
    from fumehood.api.sync_files import Files
    from fumehood.base.settings.config import SandboxConfig
    from fumehood.runtimes.adapter import Runtime


def _wrap(inner: AsyncSandboxContext) -> "SandboxContext":
    face = SandboxContext.__new__(SandboxContext)
    face._inner = inner
    return face


class SandboxContext(Blocking[AsyncSandboxContext]):
    """Runs commands in a container, which starts on first use. Safe to share between threads."""

    def __init__(
        self,
        config: "SandboxConfig | None" = None,
        *,
        registry: ProcessRegistry | None = None,
        scope: ProcessVisibilityScope | None = None,
        runtime: "str | Runtime | None" = None,
        on_ask: OnAsk | None = None,
    ) -> None:
        self._inner = AsyncSandboxContext(
            config, registry=registry, scope=scope, runtime=runtime, on_ask=on_ask
        )

    create = staticmethod(blocking_maker(_wrap, AsyncSandboxContext.create))
    connect = staticmethod(blocking_maker(_wrap, AsyncSandboxContext.connect))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def config(self) -> "SandboxConfig":
        return self._inner.config

    @property
    def registry(self) -> ProcessRegistry:
        return self._inner.registry

    @property
    def scope(self) -> ProcessVisibilityScope:
        return self._inner.scope

    @property
    def enforcement(self) -> EnforcementReport:
        """What is enforced, control by control. Starts the sandbox if need be."""
        return self._inner.enforcement

    @property
    def files(self) -> "Files":
        """The sandbox's files, read and written as its own user."""
        from fumehood.api.sync_files import Files

        return Files(self._inner.files)

    def changes(self) -> "Changes":
        """What was added, modified and deleted in the workspace."""
        from fumehood.api.sync_changes import Changes

        return Changes(run_blocking(self._inner.changes()))

    def held(self) -> "HeldChanges":
        """The files that the host would run and that commands wrote, which wait for approval.

        They belong to the workspace, so earlier sandboxes' are among them, and this works after
        the sandbox has closed.
        """
        from fumehood.api.sync_changes import HeldChanges

        return HeldChanges(run_blocking(self._inner.held()))

    map = staticmethod(map_commands)
    start = blocking(AsyncSandboxContext.start)
    close = blocking(AsyncSandboxContext.close)
    remove = blocking(AsyncSandboxContext.remove)
    forward = blocking(AsyncSandboxContext.forward)
    stats = blocking(AsyncSandboxContext.stats)
    run_command = blocking(AsyncSandboxContext.run_command)
    spawn = blocking_as(Process, AsyncSandboxContext.spawn)
    open_shell = blocking_as(Shell, AsyncSandboxContext.open_shell)
    processes = blocking(AsyncSandboxContext.processes)
    process = blocking_as(Process, AsyncSandboxContext.process)
    shell = blocking_as(Shell, AsyncSandboxContext.shell)
