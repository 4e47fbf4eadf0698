"""The tools that show a session its handles, and cancel them."""

import json
from typing import Any, Literal

from pydantic import ConfigDict, Field, model_validator

from fumehood.agents.sessions import filters
from fumehood.agents.sessions.values import ProcessHandle
from fumehood.agents.tools.definition import Arguments, Reply, tool
from fumehood.agents.tools.excerpts import shorten
from fumehood.agents.tools.reach import Reach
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
    def _are_known(cls, given: Any) -> Any:
        filters.check(given)
        return given


class Descriptor(Reply):
    model_config = ConfigDict(extra="forbid", json_schema_serialization_defaults_required=False)

    kind: str = ""
    label: str = ""


class Definition(Reply):
    model_config = ConfigDict(extra="forbid")

    name: str


class Handle(Reply):
    model_config = Descriptor.model_config

    marker: Literal["process"] = Field(serialization_alias="__handle__")
    id: str
    process_id: str
    descriptor: Descriptor
    definition: Definition | None = None
    status: Status


class Handles(Reply):
    handles: list[Handle]
    omitted: int = Field(description="How many older ones match too.")

    def as_data(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)

    def as_text(self) -> str:
        rows = json.dumps(self.as_data()["handles"], ensure_ascii=False)
        return rows + (f"\n[{self.omitted} older ones match too]" if self.omitted else "")


def _shown(handle: ProcessHandle) -> Handle:
    name = (handle.definition or {}).get("name")
    return Handle(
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
async def list_process_handles(reach: Reach, given: Filters) -> Handles:
    found = await reach.session.list_handles_filtered(given.model_dump())
    shown = found[-_HANDLES_SHOWN:]
    return Handles(handles=list(map(_shown, shown)), omitted=len(found) - len(shown))


class Cancel(Arguments):
    process_id: str = Field(description="As list_process_handles gave it.")

    @model_validator(mode="before")
    @classmethod
    def _names_a_process(cls, given: Any) -> Any:
        if not isinstance(name := given.get("process_id"), str) or not name.strip():
            raise ValueError("cancel_process requires `process_id`")
        return given


class Cancelled(Reply):
    process_id: str
    status: Status


@tool(
    """Cancel a process that this session holds, and everything that it started. The host may
    refuse. Work that is owned elsewhere stays running until its owner ends it.""",
    destructive=True,
)
async def cancel_process(reach: Reach, given: Cancel) -> Cancelled:
    process_id = given.process_id.strip()
    handle = await reach.session.cancel(process_id, source="tool", reason="requested by tool")
    return Cancelled(process_id=handle.process_id, status=handle.status)


TOOLS = (list_process_handles, cancel_process)
