"""The tools that show a session its handles, and cancel them."""

import json
from typing import Any, Literal

from pydantic import ConfigDict, Field, model_validator

from fumehood.agents.sessions import filters
from fumehood.agents.sessions.tool_context import SessionToolContext
from fumehood.agents.sessions.values import ProcessHandle
from fumehood.agents.tools.definition import Arguments, Reply, tool
from fumehood.agents.tools.excerpts import shorten
from fumehood.agents.tools.groups import Group
from fumehood.base.results import Status

_HANDLES_SHOWN = 100
_LONGEST_NAME = 256


class Filters(Arguments):
    # The admin has more filters than the schema offers, and checks them all itself.
    model_config = ConfigDict(extra="allow", json_schema_extra={"additionalProperties": False})

    status: str = Field(
        default="running",
        json_schema_extra={"enum": ["running", "completed", "failed", "cancelled", "any"]},
    )
    definition: dict[str, Any] | None = Field(
        default=None, description="Only those with exactly this definition."
    )

    @model_validator(mode="before")
    @classmethod
    def _are_known(cls, arguments: Any) -> Any:
        filters.check({name: value for name, value in arguments.items() if name != "timeout_secs"})
        return arguments


class Descriptor(Reply):
    model_config = ConfigDict(extra="forbid", json_schema_serialization_defaults_required=False)

    kind: str = ""
    label: str = ""


class Definition(Reply):
    model_config = ConfigDict(extra="forbid")

    name: str


class HandleRow(Reply):
    model_config = Descriptor.model_config

    marker: Literal["process"] = Field(serialization_alias="__handle__")
    id: str
    process_id: str
    descriptor: Descriptor
    definition: Definition | None = None
    status: Status


class HandleRows(Reply):
    handles: list[HandleRow]
    omitted: int = Field(description="How many older ones match too.")

    def as_data(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)

    def as_text(self) -> str:
        rows = json.dumps(self.as_data()["handles"], ensure_ascii=False)
        return rows + (f"\n[{self.omitted} older ones match too]" if self.omitted else "")


def _shown(handle: ProcessHandle) -> HandleRow:
    name = (handle.definition or {}).get("name")
    return HandleRow(
        marker="process",
        id=handle.process_id,
        process_id=handle.process_id,
        descriptor=Descriptor(kind=handle.kind, label=handle.label or ""),
        definition=Definition(name=shorten(name, _LONGEST_NAME)) if isinstance(name, str) else None,
        status=handle.status,
    )


@tool(
    """List the processes that this session holds: by default, those that are running.
    status="any" includes those that have ended.""",
    read_only=True,
)
async def list_process_handles(context: SessionToolContext, arguments: Filters) -> HandleRows:
    conditions = arguments.model_dump(exclude={"timeout_secs"})
    found = await context.admin.list_handles_filtered(conditions)
    shown = found[-_HANDLES_SHOWN:]
    return HandleRows(handles=list(map(_shown, shown)), omitted=len(found) - len(shown))


class Cancel(Arguments):
    process_id: str = Field(description="As list_process_handles gave it.")

    @model_validator(mode="before")
    @classmethod
    def _names_a_process(cls, arguments: Any) -> Any:
        if not isinstance(name := arguments.get("process_id"), str) or not name.strip():
            raise ValueError("cancel_process requires `process_id`")
        return arguments


class Cancelled(Reply):
    process_id: str
    status: Status


@tool(
    """Cancel a process that this session holds, and everything that it started. The host may
    refuse. Work that is owned elsewhere stays running until its owner ends it.""",
    destructive=True,
)
async def cancel_process(context: SessionToolContext, arguments: Cancel) -> Cancelled:
    process_id = arguments.process_id.strip()
    handle = await context.admin.cancel(process_id, source="tool", reason="requested by tool")
    return Cancelled(process_id=handle.process_id, status=handle.status)


HANDLES_GROUP = Group((list_process_handles, cancel_process), needs_sandbox=False, is_default=False)
