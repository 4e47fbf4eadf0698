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
OutcomeType = Literal["success", "failure", "cancelled", "abandoned"]

_TYPES: dict[Status, OutcomeType] = {
    "completed": "success",
    "failed": "failure",
    "cancelled": "cancelled",
    "abandoned": "abandoned",
}


class CancelDeniedError(FumehoodError):
    """The host's `may_cancel` refused."""


@dataclass(frozen=True)
class ProcessHandle:
    """A process's record, as of the call that gave it."""

    process_id: str
    pid: int
    status: Status
    kind: str  # "command", "tool" or "external"
    label: str | None
    definition: dict[str, Any] | None
    signals: tuple[str, ...]
    session: str  # that started it
    caused_by: dict[str, str]
    started_at: float


@dataclass(frozen=True)
class ProcessOutcome:
    """How a handle ended. `result` is a command's; `value` a tool's data or an external's."""

    handle: ProcessHandle
    type: OutcomeType
    message: str
    value: Any = None
    result: Result | None = field(default=None, repr=False)


@dataclass(frozen=True)
class CancelRequest:
    handle: ProcessHandle
    source: CancelSource
    reason: str


def unseen(process_id: object) -> UnknownProcessError:
    return UnknownProcessError(
        f"process handle `{process_id}` is not live or visible in this session"
    )


def handle_of(database: Database, info: ProcessInfo) -> ProcessHandle:
    details = handles.details(database, info.pid)
    if details is None:
        raise unseen(info.process_id)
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
        said = {
            "exited": f"exited with code {result.exit_code}",
            "signaled": f"killed by signal {result.signal}",
        }
        message = said.get(result.reason, f"ended by {result.reason}")
    return ProcessOutcome(
        handle_of(database, info),
        _TYPES[info.status],
        message,
        stored.get("value"),
        result if info.kind == "command" else None,
    )


def as_json(what: str, value: object, most: int) -> str:
    """One line of ASCII, the same for equal values."""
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


def listed(what: str, given: Any, most: int = MAX_IDS) -> list[Any]:
    if not isinstance(given, list | tuple | set | frozenset) or len(given) > most:
        raise UsageError(f"{what} must be a list of at most {most}, not {given!r:.80}")
    return list(given)
