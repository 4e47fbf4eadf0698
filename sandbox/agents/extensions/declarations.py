"""Tools and providers, as a manifest declares them and as a process registers them."""

from collections.abc import Collection, Sequence
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from fumehood.agents.extensions.errors import ExtensionError, MismatchError
from fumehood.agents.extensions.json_checks import (
    Filled,
    JsonObject,
    Name,
    Shape,
    at_most,
    canonical,
    checked,
)

PROTOCOL = 1

_Label = Annotated[Filled, at_most(256)]
_Description = Annotated[Filled, at_most(1024)]
_Schema = Annotated[JsonObject, at_most(64 << 10)]


class DeclaredTool(Shape):
    name: Name
    description: _Description
    input_schema: _Schema


class DeclaredModel(Shape):
    id: Name
    display_name: _Label | None = None
    capabilities: Annotated[Any, at_most(64 << 10)] = None
    context_window: int | None = None


class DeclaredProvider(Shape):
    id: Name
    display_name: _Label
    description: _Description
    models: list[DeclaredModel] = Field(min_length=1, max_length=64)
    config_schema: _Schema | None = None


class Declarations(Shape):
    tools: list[DeclaredTool] = Field(default=[], max_length=256)
    providers: list[DeclaredProvider] = Field(default=[], max_length=16)

    @model_validator(mode="after")
    def _names_are_unique(self) -> Self:
        if len(self.listing()) < len(self.tools) + len(self.providers):
            raise ValueError("two tools, or two providers, have the same name")
        return self

    def listing(self) -> dict[str, str]:
        named: list[tuple[str, Shape]] = [(f"the tool {tool.name}", tool) for tool in self.tools]
        named += [(f"the provider {provider.id}", provider) for provider in self.providers]
        return {name: canonical(item.model_dump()) for name, item in named}


class _Capability(Shape):
    kind: _Label
    name: _Label
    permissions: list[Name] = Field(default=[], max_length=64)


class _Registered(Declarations):
    capabilities: list[_Capability] = Field(default=[], max_length=256)


class _InitializeResult(Shape):
    protocol_version: int
    capabilities: _Registered | None = None


def check_initialize_result(
    answer: object, declared: Declarations, permissions: Collection[str]
) -> None:
    """Raise MismatchError unless the answer to `initialize` is exactly what was declared."""
    try:
        result = checked(_InitializeResult, answer, "its answer to initialize is invalid")
    except ExtensionError as error:
        raise MismatchError(str(error)) from None
    registered = result.capabilities or _Registered()
    faults = _differences(declared.listing(), registered.listing())
    if result.protocol_version != PROTOCOL:
        faults = [f"speaks another protocol than version {PROTOCOL}"]
    needed = {name for capability in registered.capabilities for name in capability.permissions}
    faults = [*faults, *(f"claims the permission {p}" for p in sorted(needed - {*permissions}))]
    if faults:
        raise MismatchError(
            f"it differs from its manifest: it {'; '.join(faults[:5])}. "
            "extension.deferred and extension.permissions must declare just what it registers."
        )


def _differences(declared: dict[str, str], live: dict[str, str]) -> Sequence[str]:
    return [
        f"{'adds' if name not in declared else 'changes' if name in live else 'lacks'} {name}"
        for name in declared | live
        if declared.get(name) != live.get(name)
    ]
