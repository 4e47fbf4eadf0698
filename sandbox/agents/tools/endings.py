"""How a command ended, as the tools report it."""

from typing import Any

from pydantic import Field

from fumehood.agents.tools.definition import Reply
from fumehood.agents.tools.excerpts import first_blocked
from fumehood.base.results import Blocked, Reason, Result, Usage


class EndingReply(Reply):
    pid: int
    ok: bool = Field(description="True only for reason 'exited' with exit code 0.")
    exit_code: int | None
    reason: Reason | None = Field(description="Why it ended; null while it runs.")
    signal: int | None = None
    timed_out: bool
    duration: float = Field(default=0, description="Seconds.")
    usage: Usage = Usage()
    blocked: list[Blocked] = Field(default=[], description="What the policy refused meanwhile.")

    def has_failed(self) -> bool:
        return not self.ok


def ending_fields(result: Result) -> dict[str, Any]:
    """The fields of an `EndingReply`."""
    return {
        **{name: getattr(result, name) for name in EndingReply.model_fields},
        "duration": round(result.duration, 3),
        "blocked": first_blocked(result),
    }
