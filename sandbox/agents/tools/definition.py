"""What a tool is: one definition, from which every host's format is made."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, get_type_hints

from pydantic import BaseModel, ConfigDict, ValidationError, create_model, model_validator

from fumehood.agents.own_loop import on_own_loop
from fumehood.agents.tools import schemas
from fumehood.agents.tools.context import ToolContext
from fumehood.agents.tools.result import Picture, ToolResult, failure
from fumehood.agents.tools.timeouts import CallSeconds
from fumehood.policies.errors import FumehoodError, UsageError, WaitTimeoutError

_FAULTS_SHOWN = 5


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, arguments: Any) -> Any:
        if not isinstance(arguments, dict):
            return arguments
        return {name: value for name, value in arguments.items() if value is not None}


class _WithTimeLimit(Arguments):
    """Added to the arguments of each tool that has no `timeout_secs` of its own."""

    timeout_secs: CallSeconds | None = None


class Reply(BaseModel):
    model_config = ConfigDict(defer_build=True, json_schema_serialization_defaults_required=True)

    def has_failed(self) -> bool:
        return False

    def as_data(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def as_text(self) -> str:
        """The reply as JSON, without the fields that have their default value."""
        return self.model_dump_json(exclude_defaults=True)

    def as_pictures(self) -> tuple[Picture, ...]:
        return ()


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
    _unlisted: tuple[str, ...] = field(repr=False)  # arguments that the schema leaves out

    @property
    def input_schema(self) -> dict[str, Any]:
        """The JSON Schema of its arguments, with no references."""
        schema = schemas.input_schema(self._input)
        for name in self._unlisted:
            del schema["properties"][name]
        return schema

    @property
    def output_schema(self) -> dict[str, Any]:
        """The JSON Schema of a result's `data`, with no references."""
        return schemas.output_schema(self._output)


@dataclass(frozen=True)
class CallableTool(Tool):
    """A tool together with its handler."""

    _handler: Handler = field(repr=False)

    def abridged(self, description: str, without: Sequence[str] = ()) -> Self:
        """The same tool, described otherwise, and with a schema that leaves some arguments out."""
        return replace(self, description=" ".join(description.split()), _unlisted=tuple(without))

    async def run(self, context: ToolContext, arguments: object) -> ToolResult:
        given = self.parse(arguments)
        if isinstance(given, _WithTimeLimit) and (seconds := given.timeout_secs):
            reply = await on_own_loop(lambda: self._run_within(seconds, context, given))
        else:
            reply = await self._handler(context, given)
        return ToolResult(reply.has_failed(), reply.as_data(), reply.as_text(), reply.as_pictures())

    async def _run_within(self, seconds: float, context: ToolContext, given: Arguments) -> Reply:
        try:
            async with asyncio.timeout(seconds) as limit:
                return await self._handler(context, given)
        except TimeoutError:
            if not limit.expired():
                raise
        check = "" if self.read_only else "It may still take effect, so check that. "
        raise WaitTimeoutError(
            f"{self.name} did not finish in {seconds:g} s. {check}Give a larger timeout_secs."
        )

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
        takes, gives = types["arguments"], types["return"]
        if "timeout_secs" not in takes.model_fields:
            takes = create_model(takes.__name__, __base__=(_WithTimeLimit, takes))
        name, text = handler.__name__, " ".join(description.split())
        return CallableTool(name, text, read_only, destructive, takes, gives, (), handler)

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
