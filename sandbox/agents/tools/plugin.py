"""Offers a registry's or a sandbox's tools to a model, and carries out its calls."""

import copy
import dataclasses
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

from fumehood.agents.tools.groups import choose, load
from fumehood.agents.tools.lifecycle import Lifecycle
from fumehood.agents.tools.reach import Reach
from fumehood.agents.tools.result import ToolResult, failure
from fumehood.base.hub.blocking import run_blocking
from fumehood.policies.errors import FumehoodError, UsageError

if TYPE_CHECKING:
    from fumehood.agents.sessions.session import AsyncSessionProcessAdmin
    from fumehood.agents.sessions.sync_session import SessionProcessAdmin
    from fumehood.agents.tools.definition import Tool
    from fumehood.api.context import AsyncSandboxContext
    from fumehood.api.output import OnOutput
    from fumehood.api.registry import ProcessRegistry, ProcessVisibilityScope
    from fumehood.api.sync_context import SandboxContext

    Admin = SessionProcessAdmin | AsyncSessionProcessAdmin | None

Given = Mapping[str, Any] | str | bytes | None
Groups = str | Iterable[str]

DEFAULT_SESSION = "default"


class ProcessPlugin(Lifecycle):
    """Tools for an agent. Made from a registry, it has the five that manage processes.

    With an `admin`, what `run_command` starts is a handle of that admin's session.
    """

    def __init__(
        self, registry: "ProcessRegistry", *, groups: Groups = (), admin: "Admin" = None
    ) -> None:
        from fumehood.api.registry import ProcessRegistry, ProcessVisibilityScope

        _require(registry, ProcessRegistry)
        self._equip(Reach(ProcessVisibilityScope(registry)), groups, admin)

    @classmethod
    def with_scope(
        cls, scope: "ProcessVisibilityScope", *, groups: Groups = (), admin: "Admin" = None
    ) -> Self:
        """The five management tools, which also see the processes of the scope's sub-agents."""
        from fumehood.api.registry import ProcessVisibilityScope

        _require(scope, ProcessVisibilityScope)
        return cls(scope.registry, groups=groups, admin=admin)  # links are stored with the registry

    @classmethod
    def with_context(
        cls,
        context: "SandboxContext | AsyncSandboxContext",
        *,
        groups: Groups = (),
        admin: "Admin" = None,
    ) -> Self:
        """The nine tools that run and manage commands and shells, and those of `groups`."""
        from fumehood.api.context import AsyncSandboxContext

        box: Any = getattr(context, "aio", context)
        _require(box, AsyncSandboxContext)
        plugin = cls(box.registry)
        plugin._equip(Reach(box.scope, box), groups, admin)
        return plugin

    def without_cancel_process(self) -> Self:
        """A copy that does not offer `cancel_process`."""
        plugin = copy.copy(self)
        plugin._tools = {name: t for name, t in self._tools.items() if name != "cancel_process"}
        return plugin

    def _equip(self, reach: Reach, groups: Groups, admin: "Admin") -> None:
        self._groups = choose(groups, has_sandbox=reach.context is not None)
        self._reach = dataclasses.replace(reach, admin=_fitting(admin, reach))
        if "handles" in self._groups:
            self._session()

    def _session(self) -> "AsyncSessionProcessAdmin":
        """Made at first need, so a plugin that uses no handles or hooks pays nothing for them."""
        if not (reach := self._reach).admin:
            from fumehood.agents.sessions.session import AsyncSessionProcessAdmin

            admin = AsyncSessionProcessAdmin(reach.context or reach.scope.registry, DEFAULT_SESSION)
            self._reach = dataclasses.replace(reach, admin=admin)
        return self._reach.session

    @cached_property
    def _tools(self) -> "dict[str, Tool]":
        return load(self._groups)

    def tools(self) -> "list[Tool]":
        """The definitions, sorted by name."""
        return list(self._tools.values())

    def openai_tools(self, api: Literal["chat", "responses"] = "chat") -> list[dict[str, Any]]:
        """The `tools` of a request to OpenAI's Chat Completions API, or to its Responses API."""
        functions = self._exported("parameters")
        if api == "chat":
            return [{"type": "function", "function": function} for function in functions]
        if api == "responses":  # strict is its default, and forbids optional arguments
            return [{"type": "function", **function, "strict": False} for function in functions]
        raise UsageError(f"api must be 'chat' or 'responses', not {api!r}")

    def anthropic_tools(self) -> list[dict[str, Any]]:
        """The `tools` of a request to Anthropic's Messages API."""
        return self._exported("input_schema")

    def _exported(self, schema_key: str) -> list[dict[str, Any]]:
        return [
            {"name": tool.name, "description": tool.description, schema_key: tool.input_schema}
            for tool in self.tools()
        ]

    def call(
        self, name: str, arguments: Given = None, on_output: "OnOutput | None" = None
    ) -> ToolResult:
        """Call a tool, with a dict or JSON text. What goes wrong comes back as an error result."""
        return run_blocking(self.acall(name, arguments, on_output))

    async def acall(
        self, name: str, arguments: Given = None, on_output: "OnOutput | None" = None
    ) -> ToolResult:
        """As `call`. Cancelling kills the command; `on_output` gets `run_command`'s raw chunks."""
        tool = self._tools.get(name) if isinstance(name, str) else None
        if tool is None:
            return failure(f"Unknown tool: {name}. The tools are {', '.join(self._tools)}.")
        given = dict(arguments) if isinstance(arguments, Mapping) else arguments
        try:
            return await tool._run(dataclasses.replace(self._reach, on_output=on_output), given)
        except FumehoodError as error:
            return failure(str(error))


def _require(given: object, kind: type) -> None:
    if not isinstance(given, kind):
        raise UsageError(
            "use ProcessPlugin(registry), ProcessPlugin.with_scope(scope) or "
            f"ProcessPlugin.with_context(sandbox); this one takes no {type(given).__name__}"
        )


def _fitting(given: "Admin", reach: Reach) -> "AsyncSessionProcessAdmin | None":
    if given is None:
        return None
    from fumehood.agents.sessions.session import AsyncSessionProcessAdmin

    admin = getattr(given, "aio", given)
    if not isinstance(admin, AsyncSessionProcessAdmin):
        raise UsageError(f"admin must be a SessionProcessAdmin, not {type(given).__name__}")
    same_registry = admin._party.registry.name == reach.scope.registry.name
    if not same_registry or reach.context not in (None, admin._box):
        raise UsageError("make the admin from the same sandbox or registry as the plugin")
    return admin
