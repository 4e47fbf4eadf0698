"""How a command ended, as the tools report it."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field

from fumehood.agents.tools.definition import Reply
from fumehood.agents.tools.excerpts import excerpt, first_blocked
from fumehood.api.process import AsyncProcess
from fumehood.base.results import Blocked, Reason, Result, Usage

_STDERR_BYTES = 4000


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


def ending_text(
    reason: Reason | None, code: int | None, signal: int | None, blocked: Sequence[Blocked]
) -> str:
    text = {
        "exited": f"exited with code {code}",
        "signaled": f"killed by signal {signal}",
        "sandbox_lost": "unknown status: its sandbox was lost",
    }.get(str(reason), f"ended by {reason}, with code {code}")
    return "\n".join((text, *(f"blocked: {b.kind} {b.target} (see {b.setting})" for b in blocked)))


def last_stderr(process: AsyncProcess) -> str:
    """The end of its stderr, where a crash is explained."""
    spool = process.store.spool(process.pid, "stderr")
    size = spool.size()
    start, source = max(0, size - _STDERR_BYTES), f'pid={process.pid}, stream="stderr"'
    before = f"[... the start is at read_process_output({source}) ...]\n" if start else ""
    return before + excerpt(spool, start, size, _STDERR_BYTES, source).text if size else ""


def with_stderr(text: str, stderr: str) -> str:
    return f"{text}\n[stderr]\n{stderr}" if stderr else text
