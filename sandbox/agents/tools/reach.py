"""What a tool's handler may act on."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from fumehood.agents.tools.timeouts import DefaultTimeout
from fumehood.policies.errors import UnknownProcessError

if TYPE_CHECKING:
    from fumehood.agents.sessions.session import AsyncSessionProcessAdmin
    from fumehood.api.context import AsyncSandboxContext
    from fumehood.api.output import OnOutput
    from fumehood.api.registry import ProcessVisibilityScope
    from fumehood.api.shell import AsyncShell

_SHELLS_REMEMBERED = 256


@dataclass(frozen=True)
class Reach:
    scope: "ProcessVisibilityScope"
    context: "AsyncSandboxContext | None" = None
    admin: "AsyncSessionProcessAdmin | None" = None
    on_output: "OnOutput | None" = None
    default_timeout: DefaultTimeout = field(default_factory=DefaultTimeout)
    # A handle holds the rendered screen and, once its shell has ended, how far it was read.
    _shells: "dict[str, AsyncShell]" = field(default_factory=dict)

    @property
    def box(self) -> "AsyncSandboxContext":
        assert self.context, "a group that needs a sandbox is never offered without one"
        return self.context

    @property
    def session(self) -> "AsyncSessionProcessAdmin":
        assert self.admin, "the handles group is never offered without an admin"
        return self.admin

    async def timeout(self, asked: Any) -> float | None:
        """The timeout for a call with these arguments."""
        if "timeout_secs" in asked.model_fields_set:
            return float(asked.timeout_secs)
        return await self.default_timeout.resolve(self.box.client)

    async def shell(self, session_id: str) -> "AsyncShell":
        try:
            found = await self.box.shell(session_id)
        except UnknownProcessError:
            raise UnknownProcessError(
                f"session '{session_id}' not found; open_shell gives a session_id, "
                "and list_processes shows the open ones"
            ) from None
        shell = self._shells.get(found.process_id)
        if shell is None or shell.pid != found.pid:
            shell = self._shells[found.process_id] = found
        for oldest in list(self._shells)[:-_SHELLS_REMEMBERED]:
            self._shells.pop(oldest, None)
        return shell
