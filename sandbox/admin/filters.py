"""The filters of a listing of handles. All that are given must hold."""

import operator
from collections.abc import Callable, Mapping
from typing import Any, get_args

from fumehood.admin.values import ProcessHandle
from fumehood.policies.errors import UsageError
from fumehood.results import Status

_NUMBER = (int, float)
_Filter = tuple[Any, Callable[[ProcessHandle], Any], Callable[[Any, Any], Any]]

# The type that a filter takes, what it looks at, and how it compares.
_FILTERS: dict[str, _Filter] = {
    "status": (str, lambda h: h.status, lambda status, wanted: wanted in (status, "any")),
    "definition": (dict, lambda h: h.definition, operator.eq),
    "waiting": (bool, lambda h: h.status == "running" and bool(h.signals), operator.eq),
    "originator_scope_id": (str, lambda h: h.session, operator.eq),
    "identity_kind": (str, lambda h: h.kind, operator.eq),
    "identity_label": (str, lambda h: h.label, operator.eq),
    "caused_by_occurrence_id": (str, lambda h: h.caused_by.get("occurrence_id"), operator.eq),
    "caused_by_subscription_id": (str, lambda h: h.caused_by.get("subscription_id"), operator.eq),
    "created_at_start_ms": (_NUMBER, lambda h: int(h.started_at * 1000), operator.ge),
    "created_at_end_ms": (_NUMBER, lambda h: int(h.started_at * 1000), operator.lt),
}


def check(given: object) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise UsageError("processes.list expects a record of process filters")
    filters = {"status": "running"} | {k: v for k, v in given.items() if v is not None}
    if filters["status"] not in (*get_args(Status), "any"):
        raise UsageError(
            "processes.list status must be `running`, `completed`, `failed`, `cancelled`, "
            f"`abandoned`, or `any`, got `{filters['status']}`"
        )
    for name, value in filters.items():
        if name not in _FILTERS:
            raise UsageError(f"processes.list unknown filter `{name}`; use {', '.join(_FILTERS)}")
        if not isinstance(value, kind := _FILTERS[name][0]):
            wanted = "number" if kind is _NUMBER else kind.__name__
            raise UsageError(f"processes.list filter `{name}` must be a {wanted}, not {value!r}")
    return filters


def matches(handle: ProcessHandle, filters: Mapping[str, Any]) -> bool:
    return all(_FILTERS[k][2](_FILTERS[k][1](handle), wanted) for k, wanted in filters.items())
