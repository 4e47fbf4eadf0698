"""What a tool is: one definition, from which every host's format is made."""

import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from fumehood.agents.tools import schemas
from fumehood.agents.tools.context import ToolContext
from fumehood.agents.tools.result import ToolResult, failure
from fumehood.policies.errors import FumehoodError, UsageError

_FAULTS_SHOWN = 5


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, arguments: Any) -> Any:
        if not isinstance(arguments, dict):
            return arguments
        return {name: value for name, value in arguments.items() if value is not None}


class Reply(BaseModel):
    model_config = ConfigDict(defer_build=True, json_schema_serialization_defaults_required=True)

    def has_failed(self) -> bool:
        return False

    def as_data(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def as_text(self) -> str:
        """The reply as JSON, without the fields that have their default value."""
        return self.model_dump_json(exclude_defaults=True)


# It takes a ToolContext, or the subclass that its group needs, and its own Arguments.
Handler = Callable[[Any, Any], Awaitable[Reply]]


@dataclass(frozen=True)
class Tool:
    """The definition of a tool, from which a host's own format can be made.

    Get them from `ProcessPlugin.tools`.

    Attributes:
        name: What a model calls it.
        description: What it does, written for a model.
        read_only: Whether it changes nothing. This is a hint for a host that asks before a call.
        destructive: Whether it may delete or end something. This is a hint too.
    """

    name: str
    description: str
    read_only: bool
    destructive: bool
    _input: type[Arguments] = field(repr=False)
    _output: type[Reply] = field(repr=False)

    @property
    def input_schema(self) -> dict[str, Any]:
        """The JSON Schema of its arguments, with no references."""
        return schemas.input_schema(self._input)

    @property
    def output_schema(self) -> dict[str, Any]:
        """The JSON Schema of a result's `data`, with no references."""
        return schemas.output_schema(self._output)


@dataclass(frozen=True)
class CallableTool(Tool):
    """A tool together with its handler."""

    _handler: Handler = field(repr=False)

    async def run(self, context: ToolContext, arguments: object) -> ToolResult:
        reply = await self._handler(context, self.parse(arguments))
        return ToolResult(reply.has_failed(), reply.as_data(), reply.as_text())

    def parse(self, arguments: object) -> Arguments:
        try:
            if isinstance(arguments, str | bytes):
                arguments = json.loads(arguments, strict=False) if arguments.strip() else None
            if isinstance(arguments, dict | None):
                return self._input.model_validate(arguments or {})
            fault = f"they must be one JSON object, not {type(arguments).__name__}"
        except ValidationError as error:
            fault = "; ".join(map(_describe, error.errors()[:_FAULTS_SHOWN]))
        except (ValueError, RecursionError) as error:
            fault = f"they are not valid JSON ({error})"
        raise UsageError(
            f"Wrong arguments for {self.name}: {fault}.\n"
            f"Call it as {self.name}({schemas.signature(self.input_schema)}); ? marks optional."
        )


def _describe(fault: Any) -> str:
    text = {"extra_forbidden": "no such argument", "missing": "required"}.get(
        fault["type"], fault["msg"].removeprefix("Value error, ")
    )
    place = ".".join(map(str, fault["loc"]))
    return f"{place}: {text}" if place else str(text)


def tool(
    description: str, *, read_only: bool = False, destructive: bool = False
) -> Callable[[Handler], CallableTool]:
    """Define a tool by its handler. The handler's name and type hints give the name and schemas."""

    def define(handler: Handler) -> CallableTool:
        types = get_type_hints(handler)
        models = types["arguments"], types["return"]
        text = " ".join(description.split())
        return CallableTool(handler.__name__, text, read_only, destructive, *models, handler)

    return define


async def call_tool(
    tools: Mapping[str, CallableTool], context: ToolContext, name: object, arguments: object
) -> ToolResult:
    """Call one of `tools` by its name. What goes wrong comes back as an error result."""
    found = tools.get(name) if isinstance(name, str) else None
    if found is None:
        return failure(f"Unknown tool: {name}. The tools are {', '.join(tools)}.")
    try:
        return await found.run(
            context, dict(arguments) if isinstance(arguments, Mapping) else arguments
        )
    except FumehoodError as error:
        return failure(str(error))
