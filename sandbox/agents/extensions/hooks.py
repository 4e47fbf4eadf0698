"""Hook events: which extensions get them, with which fields, and what they may answer."""

from collections.abc import Collection
from typing import Any, NamedTuple, Self

from pydantic import ConfigDict, model_validator

from fumehood.agents.extensions.json_checks import JsonObject, Shape, canonical, cleaned, quoted
from fumehood.policies.document import suggest
from fumehood.policies.errors import UsageError

MAX_TOOL_OUTPUT = 256 << 10


class HookKind(NamedTuple):
    permission: str
    actions: tuple[str, ...] = ()


KINDS = {
    "before_tool_call": HookKind("tools.intercept", ("block", "confirm", "modify")),
    "after_tool_call": HookKind("tools.intercept", ("replace",)),
    "before_message": HookKind("privacy.llm_content", ("inject",)),
    "on_message_complete": HookKind("privacy.llm_content"),
    "on_compaction": HookKind("privacy.llm_content"),
    "on_session_start": HookKind("session.lifecycle"),
    "on_session_end": HookKind("session.lifecycle"),
}
_PAYLOADS = {
    "block": "reason",
    "confirm": "message",
    "modify": "input",
    "replace": "output",
    "inject": "content",
}
_TOOL_FIELDS = ("tool_name", "tool_runtime_name", "tool_input", "tool_output")
_CONVERSATION_FIELDS = ("message", "transcript")
_FIELDS = (*_TOOL_FIELDS, *_CONVERSATION_FIELDS, "session_id", "data")


class _Match(Shape):
    # Forbid unknown keys: ignoring a misspelt condition would widen the subscription.
    model_config = ConfigDict(extra="forbid")

    input_contains: str | None = None
    input_equals: Any = None


class Subscription(Shape):
    hook: str
    tool: str | None = None
    match: _Match | None = None

    @model_validator(mode="after")
    def _is_known(self) -> Self:
        if self.hook not in KINDS:
            raise ValueError(_unknown(self.hook))
        if self.tool is not None and not self.hook.endswith("_tool_call"):
            raise ValueError(f'{self.hook} is not about a tool; remove "tool"')
        return self

    def matches(self, event: JsonObject) -> bool:
        tools = (None, event["tool_name"], event["tool_runtime_name"])
        if event["kind"] != self.hook or self.tool not in tools:
            return False
        if not self.match:
            return True
        tool_input, equal = canonical(event["tool_input"]), self.match.input_equals
        is_equal = equal is None or canonical(equal) == tool_input
        return is_equal and (self.match.input_contains or "") in tool_input


def _unknown(kind: object) -> str:
    return f"{quoted(kind)} is not a hook. {suggest(kind, list(KINDS))}"


def event_of(kind: str, fields: JsonObject) -> JsonObject:
    if not isinstance(kind, str) or kind not in KINDS:
        raise UsageError(_unknown(kind))
    if unknown := [name for name in fields if name not in _FIELDS]:
        raise UsageError(f"a hook event has no field {unknown[0]}. {suggest(unknown[0], _FIELDS)}")
    event = {"kind": kind, **dict.fromkeys(_FIELDS), **fields}
    if isinstance(output := event["tool_output"], str):
        kept = output.encode(errors="replace")[:MAX_TOOL_OUTPUT]
        event["tool_output"] = kept.decode(errors="ignore")
    return event


def redacted(event: JsonObject, permissions: Collection[str]) -> JsonObject:
    may_read = "privacy.llm_content" in permissions
    return event if may_read else event | dict.fromkeys(_CONVERSATION_FIELDS)


def proceed() -> JsonObject:
    return {"action": "continue"}


def permitted(answer: object, kind: str, permissions: Collection[str]) -> JsonObject:
    """The action to take: the extension's own only if it is allowed and well formed."""
    action = answer.get("action") if isinstance(answer, dict) else None
    if not isinstance(answer, dict) or action not in KINDS[kind].actions:
        return proceed()
    if action == "replace" and "tools.transform_output" not in permissions:
        return proceed()
    field = _PAYLOADS[str(action)]
    value = answer.get(field)
    if action == "modify":
        if isinstance(value, dict):
            return {"action": action, field: value}
        return {"action": "block", "reason": "an extension's modify action was malformed"}
    if not isinstance(value, str):
        return proceed()
    return {"action": action, field: cleaned(value) if kind == "before_tool_call" else value}
