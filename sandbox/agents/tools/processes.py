"""The tools that list, measure, await and kill processes. They need only a registry."""

import contextlib
import json
import shlex
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Literal, Self

from pydantic import Field, StrictInt, model_validator

from fumehood.agents.tools.context import ToolContext
from fumehood.agents.tools.definition import Arguments, Reply, tool
from fumehood.agents.tools.endings import (
    EndingReply,
    ending_fields,
    ending_text,
    last_stderr,
    with_stderr,
)
from fumehood.agents.tools.excerpts import shorten
from fumehood.agents.tools.timeouts import CallSeconds
from fumehood.api.process import AsyncProcess
from fumehood.base.results import STREAMS, ProcessInfo, Reason
from fumehood.policies.errors import ProcessEndedError, UsageError, WaitTimeoutError
from fumehood.state.registry import processes

Signal = Literal["SIGTERM", "SIGKILL", "SIGINT", "SIGHUP", "SIGSTOP", "SIGCONT"]

_PROCESSES_SHOWN = 100
_ARGUMENTS_SHOWN = 50
_LONGEST_COMMAND = 200


class Target(Arguments):
    pid: StrictInt | str | None = Field(
        default=None, description="As run_command or list_processes gave it; not a pid from ps."
    )
    process_id: str | None = Field(default=None, description="The process's name, in place of pid.")

    @model_validator(mode="after")
    def _names_a_process(self) -> Self:
        if self.pid is None and not self.process_id:
            raise ValueError("give pid or process_id")
        return self

    def find(self, get: Callable[[int | str], AsyncProcess]) -> AsyncProcess:
        found = [get(key) for key in (self.pid, self.process_id or None) if key is not None]
        if found[0].pid != found[-1].pid:
            raise UsageError("pid and process_id name different processes; give only one")
        return found[0]

    def find_visible(self, context: ToolContext) -> AsyncProcess:
        return self.find(lambda key: context.scope.get(key).aio)


class ProcessRow(Reply):
    pid: int
    process_id: str
    kind: str = Field(
        description="command, tool, external, or shell: its process_id is a session_id."
    )
    command: str
    agent: str = Field(description="'self', or a sub-agent's label.")
    cpu_pct: float | None = Field(description="Average since it started; 100 is one core.")
    mem_bytes: int | None
    state: Literal["running"]


class ProcessRows(Reply):
    processes: list[ProcessRow]
    omitted: int = Field(description="How many more are running.")
    failed: list[str] = Field(default=[], description="Background commands that failed unseen.")

    def as_text(self) -> str:
        rows = json.dumps(self.model_dump()["processes"], ensure_ascii=False)
        notes = [f"{self.omitted} more are running"] * bool(self.omitted) + self.failed
        return "\n".join((rows, *(f"[{note}]" for note in notes)))


@tool(
    """List the commands and shells that are running, yours and your sub-agents', with their CPU
    and memory use. A command that has ended is listed while children of it still run.""",
    read_only=True,
)
async def list_processes(context: ToolContext, arguments: Arguments) -> ProcessRows:
    live, rows = await context.scope.alist(), []
    for agent, info in live[:_PROCESSES_SHOWN]:
        stats = await context.scope.get(info.pid).aio.stats()
        cpu, age = stats.cpu_seconds, max(time.time() - info.started_at, 0.01)
        command = info.command if isinstance(info.command, str) else shlex.join(info.command)
        rows.append(
            ProcessRow(
                pid=info.pid,
                process_id=info.process_id,
                kind=info.kind,
                command=shorten(command, _LONGEST_COMMAND),
                agent=agent,
                cpu_pct=None if cpu is None else round(100 * cpu / age, 1),
                mem_bytes=stats.memory_bytes,
                state="running",
            )
        )
    return ProcessRows(processes=rows, omitted=len(live) - len(rows), failed=list(_failed(context)))


def _failed(context: ToolContext) -> Iterator[str]:
    """Tell once of each background command that has failed, since no row shows it any more."""
    for pid in list(context.memory.unreported):
        info = processes.find(context.scope.registry.store.db, None, pid)
        if info and not info.ending:
            continue
        _forget(context, pid)
        if info and (ending := info.ending) and info.status in ("failed", "abandoned"):
            how = ending_text(ending.reason, ending.code, ending.signal, ())
            yield f"{info.process_id!r} has ended: {how}. See read_process_output(pid={pid})"


def _forget(context: ToolContext, pid: int) -> None:
    with contextlib.suppress(ValueError):
        context.memory.unreported.remove(pid)


class Kill(Target):
    signal: Signal = "SIGTERM"


class Killed(Reply):
    pid: int
    signal: Signal

    def as_text(self) -> str:
        return f"sent {self.signal} to process {self.pid}"


@tool(
    """Signal one of your own processes and everything that it started. SIGTERM is followed by
    SIGKILL after a second, and both return once all of it is gone. Other signals may leave it
    running.""",
    destructive=True,
)
async def kill_process(context: ToolContext, arguments: Kill) -> Killed:
    process = arguments.find(lambda key: context.scope.registry.get(key).aio)
    if process.info.kind in ("tool", "external"):
        raise UsageError(f"process {process.pid} is no command; stop it with cancel_process")
    if not await process.kill(arguments.signal):
        elsewhere = " in this program, and its holder cannot be reached"
        raise ProcessEndedError(
            f"process {process.pid} is not running{elsewhere * (process.status == 'running')}"
        )
    if arguments.signal in ("SIGTERM", "SIGKILL"):
        _forget(context, process.pid)
    return Killed(pid=process.pid, signal=arguments.signal)


class StatsReply(Reply):
    pid: int
    process_id: str
    command: str
    args: list[str]
    agent: str
    started_at: str = Field(description="RFC 3339.")
    status: str = Field(description="running, exited(CODE), signaled(SIGNAL), or the reason.")
    reason: Reason | None
    cpu_usage_ns: int | None
    memory_bytes: int | None
    process_count: int | None
    has_captured_output: bool


@tool(
    """Show a process's status, and the CPU time, memory and process count of its whole tree.
    Also works after it has ended.""",
    read_only=True,
)
async def process_stats(context: ToolContext, arguments: Target) -> StatsReply:
    process = arguments.find_visible(context)
    agent = context.scope.find(process.pid)[0]
    stats, info = await process.stats(), process.info
    words = [info.command] if isinstance(info.command, str) else info.command
    command, *args = (shorten(word, _LONGEST_COMMAND) for word in words[: _ARGUMENTS_SHOWN + 1])
    if len(words) > len(args) + 1:
        args.append(f"[... {len(words) - len(args) - 1} arguments omitted ...]")
    return StatsReply(
        pid=info.pid,
        process_id=info.process_id,
        command=command,
        args=args,
        agent=agent,
        started_at=datetime.fromtimestamp(info.started_at, UTC).isoformat(timespec="milliseconds"),
        status=_status(info),
        reason=info.ending.reason if info.ending else None,
        cpu_usage_ns=None if stats.cpu_seconds is None else round(stats.cpu_seconds * 1e9),
        memory_bytes=stats.memory_bytes,
        process_count=stats.processes,
        has_captured_output=any(process.store.spool(info.pid, s).size() for s in STREAMS),
    )


def _status(info: ProcessInfo) -> str:
    if not (ending := info.ending):
        return "running"
    known = {"exited": f"exited({ending.code})", "signaled": f"signaled({ending.signal})"}
    return {**known, "sandbox_lost": "unknown"}.get(ending.reason, ending.reason)


class Wait(Target):
    timeout_ms: int = Field(default=30_000, ge=100, le=3_600_000)
    timeout_secs: CallSeconds | None = None

    @model_validator(mode="after")
    def _has_one_timeout(self) -> Self:
        if self.timeout_secs and "timeout_ms" in self.model_fields_set:
            raise ValueError("give timeout_secs or timeout_ms, not both")
        return self


class WaitReply(EndingReply):
    stderr_tail: str = Field(default="", description="The end of stderr, if it failed.")

    def as_text(self) -> str:
        text = ending_text(self.reason, self.exit_code, self.signal, self.blocked)
        return with_stderr(text, self.stderr_tail)


@tool(
    """Wait for a process to end, and tell how it did. Running out of time kills nothing. Get its
    output with read_process_output.""",
    read_only=True,
)
async def wait_for_process(context: ToolContext, arguments: Wait) -> WaitReply:
    process = arguments.find_visible(context)
    seconds = arguments.timeout_secs or arguments.timeout_ms / 1000
    try:
        result = await process.wait(seconds)
    except WaitTimeoutError:
        waited = (
            f"{seconds:g} s. Wait again, read_process_output, or kill_process."
            if arguments.timeout_secs
            else f"{arguments.timeout_ms}ms"
        )
        raise WaitTimeoutError(
            f"timeout: process {process.pid} still running after {waited}"
        ) from None
    _forget(context, process.pid)
    return WaitReply(**ending_fields(result), stderr_tail="" if result.ok else last_stderr(process))


TOOLS = (list_processes, kill_process, process_stats, wait_for_process)
