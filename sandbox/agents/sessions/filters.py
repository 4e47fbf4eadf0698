"""The filters of a listing of handles. All that are given must hold."""

import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, get_args

from fumehood.agents.sessions.values import ProcessHandle
from fumehood.base.results import Status
from fumehood.policies.errors import UsageError

_NUMBER = (int, float)


class _Filter(NamedTuple):
    takes: Any
    value_of: Callable[[ProcessHandle], Any]
    compare: Callable[[Any, Any], Any] = operator.eq

    def holds(self, handle: ProcessHandle, wanted: object) -> bool:
        return bool(self.compare(self.value_of(handle), wanted))


_FILTERS = {
    "status": _Filter(str, lambda h: h.status, lambda status, wanted: wanted in (status, "any")),
    "definition": _Filter(dict, lambda h: h.definition),
    "waiting": _Filter(bool, lambda h: h.status == "running" and bool(h.signals)),
    "originator_scope_id": _Filter(str, lambda h: h.session),
    "identity_kind": _Filter(str, lambda h: h.kind),
    "identity_label": _Filter(str, lambda h: h.label),
    "caused_by_occurrence_id": _Filter(str, lambda h: h.caused_by.get("occurrence_id")),
    "caused_by_subscription_id": _Filter(str, lambda h: h.caused_by.get("subscription_id")),
    "created_at_start_ms": _Filter(_NUMBER, lambda h: int(h.started_at * 1000), operator.ge),
    "created_at_end_ms": _Filter(_NUMBER, lambda h: int(h.started_at * 1000), operator.lt),
}


def check(conditions: object) -> dict[str, Any]:
    if not isinstance(conditions, Mapping):
        raise UsageError("processes.list expects a record of process filters")
    filters = {"status": "running"} | {k: v for k, v in conditions.items() if v is not None}
    if filters["status"] not in (*get_args(Status), "any"):
        raise UsageError(
            "processes.list status must be `running`, `completed`, `failed`, `cancelled`, "
            f"`abandoned`, or `any`, got `{filters['status']}`"
        )
    for name, value in filters.items():
        if name not in _FILTERS:
            raise UsageError(f"processes.list unknown filter `{name}`; use {', '.join(_FILTERS)}")
        if not isinstance(value, kind := _FILTERS[name].takes):
            wanted = "number" if kind is _NUMBER else kind.__name__
            raise UsageError(f"processes.list filter `{name}` must be a {wanted}, not {value!r}")
    return filters


def matches(handle: ProcessHandle, filters: Mapping[str, Any]) -> bool:
    return all(_FILTERS[name].holds(handle, wanted) for name, wanted in filters.items())
