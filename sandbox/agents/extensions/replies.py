"""The shapes of what an extension answers and announces."""

from typing import Annotated, Any, Literal

from pydantic import Field

from fumehood.agents.extensions.json_checks import Filled, JsonObject, Shape, at_most, checked


class Completion(Shape):
    content: list[JsonObject]
    stop_reason: str | None = None
    usage: JsonObject | None = None


class Info(Shape):
    build: JsonObject | None = None
    capabilities: list[JsonObject] = Field(default=[], max_length=256)
    models: list[JsonObject] = Field(default=[], max_length=1024)


class SidecarArguments(Shape):
    args: list[Annotated[str, at_most(4096)]] = Field(default=[], max_length=256)
    language: Annotated[str, at_most(64)] | None = None


class _TextEvent(Shape):
    content: str


class _Table(Shape):
    headers: list[str]
    rows: list[list[str]]


class _Delta(Shape):
    delta: str


class _ToolUse(Shape):
    id: Filled
    name: Filled
    input: JsonObject = Field(default={})


class _Failure(Shape):
    message: str


class _Task(Shape):
    id: Filled


class _TaskStart(_Task):
    label: str
    kind: Literal["generic", "download", "rebuild"] = "generic"


class _TaskUpdate(_Task):
    current: int | None = None
    total: int | None = None
    message: str | None = None


class _TaskLog(_Task):
    line: str


class _TaskDone(_Task):
    error: str | None = None


class _Row(Shape):
    label: str
    marker: str | None = None
    selectable: bool = True
    data: Any = None


class _Render(Shape):
    rows: list[_Row]
    cursor: int | None = None
    footer: str | None = None


class _Commit(Shape):
    value: Any


class _Close(Shape):
    reason: str | None = None


_OUTPUT: dict[str, type[Shape]] = {
    "text": _TextEvent,
    "system": _TextEvent,
    "error": _TextEvent,
    "table": _Table,
    "done": Shape,
}
_STREAM: dict[str, type[Shape]] = {
    "text": _Delta,
    "thinking": _Delta,
    "tool_use": _ToolUse,
    "usage": Shape,
    "error": _Failure,
    "done": Shape,
}
_NOTIFICATIONS: dict[str, type[Shape]] = {
    "task.start": _TaskStart,
    "task.update": _TaskUpdate,
    "task.log": _TaskLog,
    "task.done": _TaskDone,
    "settings.editor.render": _Render,
    "settings.editor.commit": _Commit,
    "settings.editor.close": _Close,
}


def command_event(params: JsonObject) -> JsonObject | None:
    return _event(params.get("event"), "kind", _OUTPUT)


def stream_event(params: JsonObject) -> JsonObject | None:
    return _event(params.get("event", params), "type", _STREAM)


def _event(event: object, tag: str, shapes: dict[str, type[Shape]]) -> JsonObject | None:
    """Validate an event. Return None for a kind that this version does not know."""
    if not isinstance(event, dict) or not (shape := shapes.get(str(event.get(tag)))):
        return None
    return event | checked(shape, event, "an event is invalid").model_dump()


def notification(method: str, params: JsonObject) -> JsonObject:
    shape = _NOTIFICATIONS.get(method)
    return checked(shape, params, f"{method} is invalid").model_dump() if shape else params
