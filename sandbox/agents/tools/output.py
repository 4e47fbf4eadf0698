"""The tool that reads a process's output. It needs a registry, and no sandbox."""

from pydantic import Field

from fumehood.agents.tools.context import ToolContext
from fumehood.agents.tools.definition import Reply, tool
from fumehood.agents.tools.endings import ending_text, last_stderr, with_stderr
from fumehood.agents.tools.excerpts import MAX_PAGE_BYTES, REPLY_CHARACTERS, first_blocked
from fumehood.agents.tools.processes import Target
from fumehood.agents.tools.timeouts import MAX_SECONDS
from fumehood.api.process import AsyncProcess
from fumehood.base.hub.bridge import sleep
from fumehood.base.results import Reason, StreamName
from fumehood.base.text import clean, decode, whole_sequences
from fumehood.base.timeouts import Deadline

_POLL_SECONDS = 0.05


class ReadOutput(Target):
    stream: StreamName = "stdout"
    offset: int = Field(
        default=0, description="The byte to start at. Negative counts back from the end."
    )
    limit: int = Field(
        default=REPLY_CHARACTERS, ge=16, le=MAX_PAGE_BYTES, description="Bytes to read."
    )
    timeout_secs: float = Field(
        default=0, ge=0, le=MAX_SECONDS, description="How long to wait for new output."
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
    exit_code: int | None = None
    reason: Reason | None = Field(default=None, description="Why it ended; null while it runs.")
    ending: str | None = Field(default=None, description="The same in words.")
    stderr_size: int = Field(default=0, description="Bytes written to stderr so far.")
    stderr_tail: str = Field(
        default="", description="The end of stderr, if it failed or has no stdout."
    )

    def as_text(self) -> str:
        text = (f"[{self.dropped} bytes dropped]\n" if self.dropped else "") + self.output
        has_failed = self.ending and (self.reason != "exited" or self.exit_code != 0)
        notes = []
        if self.next_offset < self.size:
            left = self.size - self.next_offset
            notes.append(f"[{left} more bytes; read on with offset={self.next_offset}]")
        elif self.running:
            notes.append(f"[still running; read on with offset={self.next_offset}]")
        if self.stream == "stdout" and self.stderr_size and not self.stderr_tail:
            notes.append(f'[stderr has {self.stderr_size} bytes; read it with stream="stderr"]')
        if self.running and self.stderr_tail:
            notes.append(f'[read on in stderr with stream="stderr", offset={self.stderr_size}]')
        if has_failed or (self.ending and not text):
            notes.append(f"[{self.ending}]")
        return with_stderr("\n".join(filter(None, (text, *notes))), self.stderr_tail)


@tool(
    """Read a page of a process's output, while it runs or after it has ended. The reply gives the
    offset of the next page when there is more. offset=-2000 shows the last 2000 bytes. For a
    process that failed, it adds the exit status and the end of stderr.""",
    read_only=True,
)
async def read_process_output(context: ToolContext, arguments: ReadOutput) -> Page:
    process = arguments.find_visible(context)
    await _await_output(process, arguments)
    info = process.info  # read before the size, so that "ended" means no output is missed
    running, ending = info.status == "running", info.ending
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
    adds_stderr = arguments.stream == "stdout" and (
        not size or info.status not in ("running", "completed")
    )
    return Page(
        pid=process.pid,
        stream=arguments.stream,
        output=clean(decode(data)),
        offset=chunk.offset,
        next_offset=chunk.offset + len(data),
        size=max(size, chunk.next_offset),
        dropped=chunk.dropped,
        running=running,
        exit_code=ending.code if ending else None,
        reason=ending.reason if ending else None,
        ending=ending_text(ending.reason, ending.code, ending.signal, first_blocked(ending))
        if ending
        else None,
        stderr_size=process.store.spool(process.pid, "stderr").size(),
        stderr_tail=last_stderr(process) if adds_stderr else "",
    )


async def _await_output(process: AsyncProcess, arguments: ReadOutput) -> None:
    """Wait until the reply has something to show. Many servers write only to stderr."""
    deadline = Deadline(arguments.timeout_secs)
    wanted, stderr = (process.store.spool(process.pid, s) for s in (arguments.stream, "stderr"))
    while not deadline.passed and process.status == "running":
        if wanted.size() > max(arguments.offset, 0) or (
            arguments.stream == "stdout" and not wanted.size() and stderr.size()
        ):
            return
        await sleep(_POLL_SECONDS)


TOOLS = (read_process_output,)
