"""What a tool is: one definition, from which every host's format is made."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from fumehood.agents.tools import schemas
from fumehood.agents.tools.reach import Reach
from fumehood.agents.tools.result import ToolResult
from fumehood.policies.errors import UsageError

_FAULTS_SHOWN = 5


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {name: value for name, value in given.items() if value is not None}


class Reply(BaseModel):
    model_config = ConfigDict(defer_build=True, json_schema_serialization_defaults_required=True)

    def has_failed(self) -> bool:
        return False

    def as_data(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def as_text(self) -> str:
        """JSON, without the fields that have nothing to say."""
        return self.model_dump_json(exclude_defaults=True)


Handler = Callable[[Reach, Any], Awaitable[Reply]]


@dataclass(frozen=True)
class Tool:
    """`read_only` and `destructive` are hints, for a host that asks its user before a call."""

    name: str
    description: str
    read_only: bool
    destructive: bool
    _input: type[Arguments] = field(repr=False)
    _output: type[Reply] = field(repr=False)
    _handler: Handler = field(repr=False)

    @property
    def input_schema(self) -> dict[str, Any]:
        return schemas.input_schema(self._input)

    @property
    def output_schema(self) -> dict[str, Any]:
        return schemas.output_schema(self._output)

    async def _run(self, reach: Reach, given: object) -> ToolResult:
        reply = await self._handler(reach, self._parse(given))
        return ToolResult(reply.has_failed(), reply.as_data(), reply.as_text())

    def _parse(self, given: object) -> Arguments:
        try:
            if isinstance(given, str | bytes):
                given = json.loads(given, strict=False) if given.strip() else None
            if isinstance(given, dict | None):
                return self._input.model_validate(given or {})
            fault = f"they must be one JSON object, not {type(given).__name__}"
        except ValidationError as error:
            fault = "; ".join(map(_describe, error.errors()[:_FAULTS_SHOWN]))
        except (ValueError, RecursionError) as error:
            fault = f"they are not valid JSON ({error})"
        raise UsageError(
            f"Wrong arguments for {self.name}: {fault}.\n"
            f"Call it as {self.name}({schemas.signature(self.input_schema)}); ? marks optional."
        )


def _describe(fault: Any) -> str:
    said = {"extra_forbidden": "no such argument", "missing": "required"}.get(
        fault["type"], fault["msg"].removeprefix("Value error, ")
    )
    place = ".".join(map(str, fault["loc"]))
    return f"{place}: {said}" if place else str(said)


def tool(
    description: str, *, read_only: bool = False, destructive: bool = False
) -> Callable[[Handler], Tool]:
    """Define a tool by its handler, whose name it takes, and the types of `given` and the reply."""

    def define(handler: Handler) -> Tool:
        types = get_type_hints(handler)
        models = types["given"], types["return"]
        text = " ".join(description.split())
        return Tool(handler.__name__, text, read_only, destructive, *models, handler)

    return define
