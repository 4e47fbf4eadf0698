"""The five tools that manage processes. They need a registry, and no sandbox."""

import json
import shlex
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Literal, Self

from pydantic import Field, StrictInt, model_validator

from fumehood.agents.tools.context import ToolContext
from fumehood.agents.tools.definition import Arguments, Reply, tool
from fumehood.agents.tools.endings import EndingReply, ending_fields
from fumehood.agents.tools.excerpts import MAX_PAGE_BYTES, REPLY_CHARACTERS, shorten
from fumehood.api.process import AsyncProcess
from fumehood.base.results import STREAMS, ProcessInfo, Reason, StreamName
from fumehood.base.text import clean, decode, whole_sequences
from fumehood.policies.errors import ProcessEndedError, UsageError, WaitTimeoutError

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

    def as_text(self) -> str:
        rows = json.dumps(self.model_dump()["processes"], ensure_ascii=False)
        return rows + (f"\n[{self.omitted} more are running]" if self.omitted else "")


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
    return ProcessRows(processes=rows, omitted=len(live) - len(rows))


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


class WaitReply(EndingReply):
    def as_text(self) -> str:
        text = {
            "exited": f"exited with code {self.exit_code}",
            "signaled": f"killed by signal {self.signal}",
            "sandbox_lost": "unknown status: its sandbox was lost",
        }.get(str(self.reason), f"ended by {self.reason}, with code {self.exit_code}")
        refused = (f"blocked: {b.kind} {b.target} (see {b.setting})" for b in self.blocked)
        return "\n".join((text, *refused))


@tool(
    """Wait for a process to end, and tell how it did. Running out of time kills nothing. Get its
    output with read_process_output.""",
    read_only=True,
)
async def wait_for_process(context: ToolContext, arguments: Wait) -> WaitReply:
    process = arguments.find_visible(context)
    try:
        return WaitReply(**ending_fields(await process.wait(arguments.timeout_ms / 1000)))
    except WaitTimeoutError:
        raise WaitTimeoutError(
            f"timeout: process {process.pid} still running after {arguments.timeout_ms}ms"
        ) from None


class ReadOutput(Target):
    stream: StreamName = "stdout"
    offset: int = Field(
        default=0, description="The byte to start at. Negative counts back from the end."
    )
    limit: int = Field(
        default=REPLY_CHARACTERS, ge=16, le=MAX_PAGE_BYTES, description="Bytes to read."
    )


class Page(Reply):
    pid: int
    stream: StreamName
    output: str
    offset: int
    next_offset: int
    size: int = Field(description="Bytes written so far.")
    dropped: int = Field(description="Bytes before offset that were asked for but not kept.")
    running: bool

    def as_text(self) -> str:
        text = (f"[{self.dropped} bytes dropped]\n" if self.dropped else "") + self.output
        if self.next_offset < self.size:
            left = self.size - self.next_offset
            return f"{text}\n[{left} more bytes; read on with offset={self.next_offset}]"
        if self.running:
            return f"{text}\n[still running; read on with offset={self.next_offset}]"
        return text


@tool(
    """Read a page of a process's output, while it runs or after it has ended. The reply gives the
    offset of the next page when there is more. offset=-2000 shows the last 2000 bytes.""",
    read_only=True,
)
async def read_process_output(context: ToolContext, arguments: ReadOutput) -> Page:
    process = arguments.find_visible(context)
    # Read before the size, so that "ended" means no output is missed.
    running = process.status == "running"
    spool = process.store.spool(process.pid, arguments.stream)
    size = spool.size()
    offset = (
        max(0, size + arguments.offset) if arguments.offset < 0 else min(arguments.offset, size)
    )
    chunk = await process.read(offset, stream=arguments.stream, limit=arguments.limit)
    data = chunk.data
    # Leave a split character or escape code for the next page.
    if running or chunk.next_offset < size:
        data = data[: whole_sequences(data) or (len(data) if chunk.next_offset < size else 0)]
    return Page(
        pid=process.pid,
        stream=arguments.stream,
        output=clean(decode(data)),
        offset=chunk.offset,
        next_offset=chunk.offset + len(data),
        size=max(size, chunk.next_offset),
        dropped=chunk.dropped,
        running=running,
    )


TOOLS = (list_processes, kill_process, process_stats, wait_for_process, read_process_output)
