"""What a tool's handler may act on."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fumehood.agents.tools.memory import Memory
from fumehood.agents.tools.timeouts import DefaultTimeout
from fumehood.api.context import AsyncSandboxContext
from fumehood.api.output import Delivery, OnOutput
from fumehood.api.process import AsyncProcess
from fumehood.api.registry import ProcessVisibilityScope
from fumehood.api.shell import AsyncShell
from fumehood.base.results import Result
from fumehood.base.rpc.operations import CommandRequest
from fumehood.policies.errors import UnknownProcessError

_SHELLS_REMEMBERED = 256


@dataclass(frozen=True)
class ToolContext:
    """A session's subclass overrides `env`, `spawn` and `run`, to make each command a handle."""

    scope: ProcessVisibilityScope
    sandbox: AsyncSandboxContext | None = None
    on_output: OnOutput | None = None
    default_timeout: DefaultTimeout = field(default_factory=DefaultTimeout)
    memory: Memory = field(default_factory=Memory)

    @property
    def box(self) -> AsyncSandboxContext:
        assert self.sandbox, "a group that needs a sandbox is never offered without one"
        return self.sandbox

    @property
    def env(self) -> Mapping[str, str]:
        """The variables that every command and shell gets."""
        return {}

    async def spawn(self, request: CommandRequest) -> AsyncProcess:
        return await self.box.client.spawn(request)

    async def run(self, request: CommandRequest, delivery: Delivery | None) -> Result:
        return await self.box.client.run(request, None, delivery)

    async def timeout(self, requested: float | None) -> float | None:
        """The timeout to pass to the holder: the requested one, or else the default."""
        return requested or await self.default_timeout.resolve(self.box.client)

    async def shell(self, session_id: str) -> AsyncShell:
        try:
            found = await self.box.shell(session_id)
        except UnknownProcessError:
            raise UnknownProcessError(
                f"session '{session_id}' not found; open_shell gives a session_id, "
                "and list_processes shows the open ones"
            ) from None
        shells = self.memory.shells
        shell = shells.get(found.process_id)
        if shell is None or shell.pid != found.pid:
            shell = shells[found.process_id] = found
        for oldest in list(shells)[:-_SHELLS_REMEMBERED]:
            shells.pop(oldest, None)
        return shell

    async def default_shell(self) -> AsyncShell:
        """The shell of calls that name none. It is opened at first use, and after it has ended."""
        async with self.memory.opening_shell.held():
            shell = self.memory.default_shell
            if shell is None or (await shell.client.look())["state"] == "exited":
                shell = self.memory.default_shell = await self.box.open_shell(env=self.env)
            return shell
