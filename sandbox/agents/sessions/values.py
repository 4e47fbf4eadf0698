"""What an admin gives back, and the bounds on what it takes."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

from fumehood.base.results import ProcessInfo, Result, Status
from fumehood.policies.errors import FumehoodError, UnknownProcessError, UsageError
from fumehood.state.registry import events, handles
from fumehood.state.registry.database import Database

MAX_MESSAGE_BYTES = 64 << 10
MAX_VALUE_BYTES = 1 << 20
MAX_DEPTH = 64
MAX_IDS = 10_000

CancelSource = Literal["tool", "process", "host_api"]
"""Who asks for a cancel: a model's tool call, another process, or the host's own code."""
OutcomeType = Literal["success", "failure", "cancelled", "abandoned"]
"""How a handle ended. It is `abandoned` if the program that held it died."""

_TYPES: dict[Status, OutcomeType] = {
    "completed": "success",
    "failed": "failure",
    "cancelled": "cancelled",
    "abandoned": "abandoned",
}


class CancelDeniedError(FumehoodError):
    """The session admin's `may_cancel` refused a cancel."""


@dataclass(frozen=True)
class ProcessHandle:
    """The record of one piece of background work, as of the call that gave it.

    Attributes:
        process_id: The id that it was started with.
        pid: Its number in the registry.
        status: `running`, `completed`, `failed`, `cancelled` or `abandoned`.
        kind: `command`, `tool` or `external`.
        label: The label that it was started with, if any.
        definition: The JSON object that describes it, if any.
        signals: The names of the signals that it takes.
        session: The session that started it.
        caused_by: The `occurrence_id` and `subscription_id` that it was started with, if any.
        started_at: When it started, in seconds since the epoch.
    """

    process_id: str
    pid: int
    status: Status
    kind: str
    label: str | None
    definition: dict[str, Any] | None
    signals: tuple[str, ...]
    session: str
    caused_by: dict[str, str]
    started_at: float


@dataclass(frozen=True)
class ProcessOutcome:
    """How a handle ended.

    Attributes:
        handle: Its last record.
        type: `success`, `failure`, `cancelled` or `abandoned`.
        message: The cause in a few words, such as "exited with code 1".
        value: A tool call's data, or the value that external work was completed with.
        result: A command's result, with its output. None for other work.
    """

    handle: ProcessHandle
    type: OutcomeType
    message: str
    value: Any = None
    result: Result | None = field(default=None, repr=False)


@dataclass(frozen=True)
class CancelRequest:
    """A cancel that is put to an admin's `may_cancel`.

    Attributes:
        handle: The work that would be cancelled.
        source: Who asks: `tool`, `process` or `host_api`.
        reason: The reason that was given.
    """

    handle: ProcessHandle
    source: CancelSource
    reason: str


def not_visible(process_id: object) -> UnknownProcessError:
    return UnknownProcessError(
        f"process handle `{process_id}` is not live or visible in this session"
    )


def handle_of(database: Database, info: ProcessInfo) -> ProcessHandle:
    details = handles.details(database, info.pid)
    if details is None:
        raise not_visible(info.process_id)
    return ProcessHandle(
        info.process_id,
        info.pid,
        info.status,
        info.kind,
        details["label"],
        details["definition"],
        tuple(details["signals"]),
        details["session"],
        details["caused_by"],
        info.started_at,
    )


def outcome_of(database: Database, info: ProcessInfo, result: Result) -> ProcessOutcome:
    stored = handles.outcome(database, info.pid) or {}
    message = stored.get("message") or info.status
    if info.status == "abandoned":
        message = "the program that held it is dead, so its outcome is unknown"
    elif info.status == "cancelled":
        message = stored.get("message") or events.cancel_reason(database, info.pid) or message
    elif info.kind == "command":
        endings = {
            "exited": f"exited with code {result.exit_code}",
            "signaled": f"killed by signal {result.signal}",
        }
        message = endings.get(result.reason, f"ended by {result.reason}")
    return ProcessOutcome(
        handle_of(database, info),
        _TYPES[info.status],
        message,
        stored.get("value"),
        result if info.kind == "command" else None,
    )


def as_json(what: str, value: object, most: int) -> str:
    """Serialise to one line of ASCII JSON with sorted keys, within the size and depth limits."""
    try:
        text = json.dumps(value, sort_keys=True, allow_nan=False, separators=(",", ":"))
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"{what} must be made of JSON's types ({error})") from None
    if len(text) > most:
        raise UsageError(
            f"{what} is {len(text)} bytes as JSON, over the limit of {most}. Use a file."
        )
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        nested = [item for item in level if isinstance(item, dict | list | tuple)]
        if not nested:
            return text
        level = [v for item in nested for v in (item.values() if isinstance(item, dict) else item)]
    raise UsageError(f"{what} is nested more than {MAX_DEPTH} deep; flatten it")


def stored_outcome(value: Any, message: str | None) -> str:
    return as_json("the outcome", {"value": value, "message": message}, MAX_VALUE_BYTES)
