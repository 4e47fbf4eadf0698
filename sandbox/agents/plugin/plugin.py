"""Offers a registry's or a sandbox's tools to a model, and carries out its calls."""

import copy
import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

from fumehood.agents.plugin.groups import choose
from fumehood.agents.plugin.lifecycle import Lifecycle
from fumehood.agents.sessions.session import AsyncSessionProcessAdmin
from fumehood.agents.sessions.sync_session import SessionProcessAdmin
from fumehood.agents.sessions.tool_context import SessionToolContext
from fumehood.agents.tools.context import ToolContext
from fumehood.agents.tools.definition import CallableTool, Tool, call_tool
from fumehood.agents.tools.groups import tools_in
from fumehood.agents.tools.result import ToolResult
from fumehood.api.context import AsyncSandboxContext
from fumehood.api.output import OnOutput
from fumehood.api.registry import ProcessRegistry, ProcessVisibilityScope
from fumehood.api.sync_context import SandboxContext
from fumehood.base.hub.blocking import run_blocking
from fumehood.policies.errors import UsageError

DEFAULT_SESSION = "default"


class ProcessPlugin(Lifecycle):
    """The tools for one agent: their definitions for a model, and the means to call them.

    Made from a registry, it has the five tools that manage processes. Use `with_context` for those
    that run commands and shells too.

    Args:
        registry: The registry whose processes the agent manages.
        groups: More groups of tools, as a list or between commas: here only `handles`.
        admin: A session admin of the same sandbox or registry. What `run_command` starts is then a
            handle of its session.

    Attributes:
        name: The plugin's name, `fumehood-process`.

    Raises:
        UsageError: An argument has the wrong type, a group is unknown or needs a sandbox, or the
            admin belongs to another sandbox or registry.
    """

    _tools: dict[str, CallableTool]

    def __init__(
        self,
        registry: ProcessRegistry,
        *,
        groups: str | Iterable[str] = (),
        admin: SessionProcessAdmin | AsyncSessionProcessAdmin | None = None,
    ) -> None:
        _require(registry, ProcessRegistry)
        self._set_up(ToolContext(ProcessVisibilityScope(registry)), groups, admin)

    @classmethod
    def with_scope(
        cls,
        scope: ProcessVisibilityScope,
        *,
        groups: str | Iterable[str] = (),
        admin: SessionProcessAdmin | AsyncSessionProcessAdmin | None = None,
    ) -> Self:
        """Make the five management tools, which also see the processes of sub-agents.

        Args:
            scope: The agent's registry, together with its sub-agents'.
            groups: More groups of tools, as a list or between commas: here only `handles`.
            admin: A session admin of the same sandbox or registry. What `run_command` starts is
                then a handle of its session.

        Returns:
            The plugin.

        Raises:
            UsageError: An argument has the wrong type, a group is unknown or needs a sandbox, or
                the admin belongs to another sandbox or registry.
        """
        _require(scope, ProcessVisibilityScope)
        # The registry stores a scope's links, so it is enough.
        return cls(scope.registry, groups=groups, admin=admin)

    @classmethod
    def with_context(
        cls,
        context: SandboxContext | AsyncSandboxContext,
        *,
        groups: str | Iterable[str] = (),
        admin: SessionProcessAdmin | AsyncSessionProcessAdmin | None = None,
    ) -> Self:
        """Make the nine tools that run and manage commands and shells in a sandbox.

        Args:
            context: The sandbox, blocking or async. It stays the caller's to close.
            groups: More groups of tools, as a list or between commas: `shell`, `files` and
                `handles`. Or `coding`: one small set for coding work, in place of the nine.
            admin: A session admin of the same sandbox or registry. What `run_command` starts is
                then a handle of its session.

        Returns:
            The plugin.

        Raises:
            UsageError: An argument has the wrong type, a group is unknown, or the admin belongs to
                another sandbox or registry.
        """
        box: Any = getattr(context, "aio", context)
        _require(box, AsyncSandboxContext)
        self = cls(box.registry)
        self._set_up(ToolContext(box.scope, box), groups, admin)
        return self

    def without_cancel_process(self) -> Self:
        """Leave out the `cancel_process` tool.

        Returns:
            A copy of this plugin that does not offer it.
        """
        self = copy.copy(self)
        self._tools = {name: t for name, t in self._tools.items() if name != "cancel_process"}
        return self

    def _set_up(self, context: ToolContext, groups: str | Iterable[str], admin: object) -> None:
        chosen = choose(groups, context.sandbox is not None, lambda: context.box.config)
        self._tools, self._context = tools_in(chosen.values()), context
        self._admin: AsyncSessionProcessAdmin | None = None
        if admin is not None:
            self._join(_checked_admin(admin, context))
        elif "handles" in chosen:
            self._session()

    def _join(self, admin: AsyncSessionProcessAdmin) -> AsyncSessionProcessAdmin:
        fields: dict[str, Any] = {**vars(self._context), "admin": admin}
        self._context = SessionToolContext(**fields)
        self._admin = admin
        return admin

    def _session(self) -> AsyncSessionProcessAdmin:
        """The session admin. It is made on first use, so a plugin that needs none has none."""
        source = self._context.sandbox or self._context.scope.registry
        return self._admin or self._join(AsyncSessionProcessAdmin(source, DEFAULT_SESSION))

    def tools(self) -> list[Tool]:
        """List the tools, in a form that is no provider's own.

        Returns:
            The definitions, sorted by name.
        """
        return list(self._tools.values())

    def openai_tools(self, api: Literal["chat", "responses"] = "chat") -> list[dict[str, Any]]:
        """List the tools in OpenAI's format.

        Args:
            api: `chat` for the Chat Completions API, or `responses` for the Responses API.

        Returns:
            The `tools` of a request.

        Raises:
            UsageError: `api` is neither of the two.
        """
        functions = self._exported("parameters")
        if api == "chat":
            return [{"type": "function", "function": function} for function in functions]
        if api == "responses":  # this API defaults to strict, which forbids optional arguments
            return [{"type": "function", **function, "strict": False} for function in functions]
        raise UsageError(f"api must be 'chat' or 'responses', not {api!r}")

    def anthropic_tools(self) -> list[dict[str, Any]]:
        """List the tools in the format of Anthropic's Messages API.

        Returns:
            The `tools` of a request.
        """
        return self._exported("input_schema")

    def _exported(self, schema_key: str) -> list[dict[str, Any]]:
        return [
            {"name": tool.name, "description": tool.description, schema_key: tool.input_schema}
            for tool in self.tools()
        ]

    def call(
        self,
        name: str,
        arguments: Mapping[str, Any] | str | bytes | None = None,
        on_output: OnOutput | None = None,
    ) -> ToolResult:
        """Call a tool.

        What goes wrong comes back as an error result, not as an exception. Interrupting the call
        kills the command that it runs.

        Args:
            name: The tool's name.
            arguments: Its arguments, as a dict or as JSON text.
            on_output: Called with each Chunk of `run_command`'s output as it comes.

        Returns:
            The reply, as text for the model and as data.
        """
        return run_blocking(self.acall(name, arguments, on_output))

    async def acall(
        self,
        name: str,
        arguments: Mapping[str, Any] | str | bytes | None = None,
        on_output: OnOutput | None = None,
    ) -> ToolResult:
        """Call a tool, from asyncio or trio.

        What goes wrong comes back as an error result, not as an exception. Interrupting the call
        kills the command that it runs.

        Args:
            name: The tool's name.
            arguments: Its arguments, as a dict or as JSON text.
            on_output: Called with each Chunk of `run_command`'s output as it comes.

        Returns:
            The reply, as text for the model and as data.
        """
        context = dataclasses.replace(self._context, on_output=on_output)
        return await call_tool(self._tools, context, name, arguments)


def _require(value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise UsageError(
            "use ProcessPlugin(registry), ProcessPlugin.with_scope(scope) or "
            f"ProcessPlugin.with_context(sandbox); this one takes no {type(value).__name__}"
        )


def _checked_admin(value: object, context: ToolContext) -> AsyncSessionProcessAdmin:
    admin = getattr(value, "aio", value)
    if not isinstance(admin, AsyncSessionProcessAdmin):
        raise UsageError(f"admin must be a SessionProcessAdmin, not {type(value).__name__}")
    same_registry = admin.client.registry.name == context.scope.registry.name
    if not same_registry or context.sandbox not in (None, admin.client.sandbox):
        raise UsageError("make the admin from the same sandbox or registry as the plugin")
    return admin
