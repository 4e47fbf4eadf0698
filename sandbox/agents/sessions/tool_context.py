"""What a tool's handler may act on in a session, where each command becomes a handle."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from fumehood.agents.sessions import commands
from fumehood.agents.sessions.client import SessionClient
from fumehood.agents.sessions.values import CancelSource, ProcessHandle
from fumehood.agents.tools.context import ToolContext
from fumehood.api.output import Delivery
from fumehood.api.process import AsyncProcess
from fumehood.base.results import Result
from fumehood.base.rpc.operations import CommandRequest
from fumehood.state.registry.handles import Registration


class Admin(Protocol):
    """The part of a session admin that tools use."""

    client: SessionClient

    async def list_handles_filtered(
        self, conditions: Mapping[str, Any], /
    ) -> list[ProcessHandle]: ...

    async def cancel(
        self, process_id: str, *, source: CancelSource, reason: str
    ) -> ProcessHandle: ...


@dataclass(frozen=True, kw_only=True)
class SessionToolContext(ToolContext):
    admin: Admin

    @property
    def env(self) -> Mapping[str, str]:
        return self.admin.client.env

    async def spawn(self, request: CommandRequest) -> AsyncProcess:
        pid = await self._register(request, wake=True)
        return await commands.spawn(self.admin.client, pid, request)

    async def run(self, request: CommandRequest, delivery: Delivery | None) -> Result:
        pid = await self._register(request, wake=False)  # no wake: the caller gets the result
        return await commands.run(self.admin.client, pid, request, delivery)

    async def _register(self, request: CommandRequest, wake: bool) -> int:
        client = self.admin.client
        details = client.describe(definition={"name": "run_command"})
        row = Registration(request["process_id"], "command", "", details, wake=wake)
        return (await client.register(row))[0]
