"""What a server offers its host: the tools, and a sandbox and a scope for each session."""

import asyncio
import hashlib
import logging
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from fumehood.agents.plugin.groups import choose
from fumehood.agents.plugin.plugin import DEFAULT_SESSION, ProcessPlugin
from fumehood.agents.sessions.session import AsyncSessionProcessAdmin
from fumehood.agents.tools.definition import Tool
from fumehood.agents.tools.groups import tools_in
from fumehood.agents.tools.result import ToolResult, failure
from fumehood.api.approval import OnAsk
from fumehood.api.context import AsyncSandboxContext
from fumehood.api.output import OnOutput
from fumehood.api.registry import ProcessRegistry
from fumehood.api.sync_context import SandboxContext
from fumehood.base.settings.config import SandboxConfig
from fumehood.policies.errors import FumehoodError, UsageError
from fumehood.policies.model import Policy
from fumehood.runtimes.host.homes import all_homes

log = logging.getLogger("fumehood.servers")

MAX_CALLS = 128  # at once
MAX_SANDBOXES = 64

GUIDANCE = (
    "These tools act in a sandbox, under a policy that no argument can change. A result's "
    "`blocked` names what the policy refused, and the setting that only the user can alter."
)


class Caller(NamedTuple):
    """The host's session, and the folder that it works in, where the host has such things."""

    session: str | None = None
    folder: str | None = None


_ONLY_CALLER = Caller()

AroundCall = Callable[
    [AsyncSandboxContext, Callable[[], Awaitable[ToolResult]]], Awaitable[ToolResult]
]


@dataclass
class CallerSandbox:
    """One session's sandbox, which starts at the first tool that needs it."""

    box: SandboxContext
    plugin: ProcessPlugin
    calls: int = 0
    preparing: "asyncio.Future[None] | None" = None


@dataclass
class ToolService:
    """Serves the detached sandbox `name`, or else makes sandboxes from `config`."""

    config: SandboxConfig
    name: str | None = None
    groups: str = ""
    manage_only: bool = False
    follows_host: bool = False  # the workspace is the caller's folder
    # Called in a thread before a sandbox's first call.
    prepare: Callable[[SandboxContext], None] | None = None
    on_ask: OnAsk | None = None
    around_call: AroundCall | None = None
    reports_endings: bool = False
    # Least recently used first.
    sandboxes: dict[Caller, CallerSandbox] = field(default_factory=dict)
    calls: "set[asyncio.Task[ToolResult]]" = field(default_factory=set)

    def __post_init__(self) -> None:
        chosen = choose(self.groups, not self.manage_only, lambda: self.config)
        self.tools: list[Tool] = list(tools_in(chosen.values()).values())
        self._opening = asyncio.Lock()
        # Salting with the name lets a restarted server find its sessions' processes again.
        self._salt = self.name or os.urandom(8).hex()

    @property
    def policy(self) -> Policy:
        assert isinstance(self.config.policy, Policy), "the config comes resolved"
        return self.config.policy

    def call(
        self,
        tool: Any,
        arguments: Any,
        on_output: OnOutput | None = None,
        caller: Caller = _ONLY_CALLER,
    ) -> "asyncio.Task[ToolResult]":
        """Start a call, which never raises. Cancelling its task kills the command."""
        is_full = len(self.calls) >= MAX_CALLS

        async def carry_out() -> ToolResult:
            if is_full:
                return failure(f"{MAX_CALLS} calls are under way; wait for one to end")
            try:
                return await self._call(await self.sandbox_for(caller), tool, arguments, on_output)
            except Exception as error:
                return failure(explain(error))

        task = asyncio.create_task(carry_out())
        self.calls.add(task)
        task.add_done_callback(self.calls.discard)
        return task

    async def _call(
        self, sandbox: CallerSandbox, tool: Any, arguments: Any, on_output: OnOutput | None
    ) -> ToolResult:
        sandbox.calls += 1
        try:
            if self.prepare and not sandbox.preparing:
                sandbox.preparing = asyncio.ensure_future(
                    asyncio.to_thread(self.prepare, sandbox.box)
                )
                await asyncio.shield(sandbox.preparing)
            call = partial(sandbox.plugin.acall, tool, arguments, on_output)
            return await (self.around_call(sandbox.box.aio, call) if self.around_call else call())
        finally:
            sandbox.calls -= 1

    async def close(self) -> None:
        """End the calls under way and the sandboxes that it made. A later call starts afresh."""
        sandboxes, self.sandboxes = self.sandboxes, {}
        for task in self.calls:
            task.cancel()
        await asyncio.gather(*self.calls, return_exceptions=True)
        await asyncio.gather(*(sandbox.box.aio.close() for sandbox in sandboxes.values()))

    async def sandbox_for(self, caller: Caller = _ONLY_CALLER) -> CallerSandbox:
        caller = Caller(
            None if self.manage_only else caller.session,
            caller.folder if self.follows_host else None,
        )
        async with self._opening:
            if caller not in self.sandboxes and len(self.sandboxes) >= MAX_SANDBOXES:
                await self._make_room()
            self.sandboxes[caller] = sandbox = self.sandboxes.pop(caller, None) or self._open(
                caller
            )
            return sandbox

    async def _make_room(self) -> None:
        for caller, sandbox in list(self.sandboxes.items()):
            if not sandbox.calls and not await sandbox.box.aio.processes():
                self.sandboxes.pop(caller, None)
                await asyncio.shield(sandbox.box.aio.close())
                return
        raise UsageError(f"{MAX_SANDBOXES} sessions have work running; end that of one first")

    def _open(self, caller: Caller) -> CallerSandbox:
        registry = None
        if caller.session is not None:
            key = f"{self._salt}\0{caller.session}".encode(errors="backslashreplace")
            registry = ProcessRegistry(f"session-{hashlib.sha256(key).hexdigest()[:24]}")
        if self.name:
            box = SandboxContext.connect(self.name, registry=registry, on_ask=self.on_ask)
        else:
            config = (
                self.config if caller.folder is None else working_in(self.config, caller.folder)
            )
            box = SandboxContext(config, registry=registry, on_ask=self.on_ask)
            box.aio.client.keeps_work = True
        if self.manage_only:
            return CallerSandbox(box, ProcessPlugin(box.registry, groups=self.groups))
        # Endings are reported only for handles, and those need a session admin.
        admin = AsyncSessionProcessAdmin(box, DEFAULT_SESSION) if self.reports_endings else None
        return CallerSandbox(box, ProcessPlugin.with_context(box, groups=self.groups, admin=admin))


def working_in(config: SandboxConfig, folder: str) -> SandboxConfig:
    """Return `config` with `folder` as the workspace, or with none if it is / or holds a home."""
    if not (os.path.isabs(folder) and os.path.isdir(folder)):
        raise UsageError(f"the host works in {folder!r:.200}, which is not a folder's full path")
    path = Path(folder).resolve()
    is_too_wide = any(Path(home).is_relative_to(path) for home in ("/", *all_homes()))
    return config.model_copy(update={"workspace": None if is_too_wide else path})


def explain(error: Exception) -> str:
    """The message for an error that must not end the server. Unexpected errors are logged."""
    if isinstance(error, FumehoodError | OSError):
        return str(error)
    log.warning(message := f"internal error: {error!r:.500}")
    return message
