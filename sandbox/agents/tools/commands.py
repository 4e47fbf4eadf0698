"""The tool that runs one command."""

from typing import Any

from pydantic import Field

from fumehood.agents.tools import timeouts
from fumehood.agents.tools.context import ToolContext
from fumehood.agents.tools.definition import Arguments, tool
from fumehood.agents.tools.endings import EndingReply, ending_fields
from fumehood.agents.tools.excerpts import REPLY_CHARACTERS, excerpt
from fumehood.api.output import Delivery
from fumehood.api.process import AsyncProcess
from fumehood.base.hub.bridge import off_loop
from fumehood.base.results import Result, Status, StreamName
from fumehood.policies.errors import UsageError
from fumehood.state.registry import processes

_NOT_FOUND = 127


class RunCommand(Arguments):
    command: str = Field(min_length=1, description="A shell script; with args, a program's name.")
    args: list[str] | None = Field(
        default=None, description="Run the program with exactly these arguments, and no shell."
    )
    wait: bool = Field(
        default=True, description="False starts it in the background, with no default timeout."
    )
    timeout_secs: float = Field(
        default=timeouts.DEFAULT_SECONDS,
        ge=1,
        le=timeouts.MAX_SECONDS,
        description=f"Kill it after this long. {timeouts.DESCRIPTION}",
    )
    cwd: str | None = Field(default=None, description="Where to run; by default, the workspace.")
    env: dict[str, str] | None = Field(default=None, description="Environment variables to add.")
    stdin: str | None = Field(default=None, description="Its input; by default it has none.")
    process_id: str | None = Field(
        default=None, description="A name for it, which no running process has."
    )


class CommandReply(EndingReply):
    process_id: str
    status: Status
    stdout: str
    stderr: str
    truncated: bool = Field(
        default=False, description="Whether any output is left out of this reply."
    )
    stdout_size: int = Field(default=0, description="Bytes written, shown or not.")
    stderr_size: int = 0
    stdout_offset: int | None = Field(default=None, description="Where the part left out starts.")
    stderr_offset: int | None = None
    hint: str | None = None

    def has_failed(self) -> bool:
        return self.status != "running" and not self.ok

    def as_text(self) -> str:
        if self.status == "running":
            return self.model_dump_json(include={"pid", "process_id", "status", "hint"})
        omitted = {"process_id", "status", "usage"}
        sizes = set() if self.truncated else {"stdout_size", "stderr_size"}
        return self.model_dump_json(exclude_defaults=True, exclude=omitted | sizes)


@tool(
    """Run a command in the sandbox and return its exit code, why it ended, and its output.
    `command` is a bash script (sh where there is no bash). Files persist between calls, but the
    directory and variables do not. There is no terminal: use open_shell for interactive programs.
    For a server or a long job, set wait=false. Long output shows its head and tail, and how to
    read the rest.""",
    destructive=True,
)
async def run_command(context: ToolContext, arguments: RunCommand) -> CommandReply:
    command = arguments.command if arguments.args is None else [arguments.command, *arguments.args]
    request = context.box.client.request(
        command,
        cwd=arguments.cwd,
        env={**context.env, **(arguments.env or {})},
        stdin=arguments.stdin,
        process_id=arguments.process_id,
    )
    if arguments.process_id:
        await _free_name(context, arguments.process_id)
    if arguments.wait:
        delivery = None if context.on_output is None else Delivery(context.on_output)
        request["timeout"] = await context.timeout(timeouts.requested(arguments))
        result = await context.run(request, delivery)
    else:
        request["timeout"] = timeouts.requested(arguments)
        process = await context.spawn(request)
        if not (ending := process.info.ending) or ending.reason != "denied":
            context.memory.unreported.append(process.pid)
            return _started(process)
        result = await process.wait()
    return CommandReply(
        process_id=arguments.process_id or f"process-{result.pid}",
        status="completed" if result.ok else _failed_status(result),
        hint=_hint(arguments, result),
        **ending_fields(result),
        **_output(context, result),
    )


async def _free_name(context: ToolContext, process_id: str) -> None:
    """Take the name from a process that has ended, so that a restarted server can keep it."""
    registry = context.box.registry
    if not (earlier := processes.find(registry.store.db, registry.name, process_id)):
        return
    if earlier.status == "running":
        raise UsageError(
            f"the process_id {process_id!r} is already used by a running process; end that with "
            "kill_process, or choose another name"
        )
    await off_loop(lambda: registry.store.db.write(lambda db: processes.unname(db, earlier.pid)))


def _started(process: AsyncProcess) -> CommandReply:
    return CommandReply(
        pid=process.pid,
        process_id=process.process_id,
        status="running",
        ok=False,
        exit_code=None,
        reason=None,
        timed_out=False,
        stdout="",
        stderr="",
        hint="Use read_process_output, wait_for_process or kill_process with this pid.",
    )


def _failed_status(result: Result) -> Status:
    return "cancelled" if result.reason in ("cancelled", "restored") else "failed"


def _output(context: ToolContext, result: Result) -> dict[str, Any]:
    """Each stream gets half of a reply, and whatever the other leaves unused."""
    sizes: dict[StreamName, int] = {"stdout": result.stdout_size, "stderr": result.stderr_size}
    fields: dict[str, Any] = {"truncated": False}
    for stream, size in sizes.items():
        most = REPLY_CHARACTERS - min(sum(sizes.values()) - size, REPLY_CHARACTERS // 2)
        spool = context.box.registry.store.spool(result.pid, stream)
        text, rest = excerpt(spool, 0, size, most, f'pid={result.pid}, stream="{stream}"')
        fields |= {stream: text, f"{stream}_size": size, f"{stream}_offset": rest}
        fields["truncated"] |= rest is not None
    return fields


def _hint(arguments: RunCommand, result: Result) -> str | None:
    if result.timed_out and not any(blocked.kind == "time" for blocked in result.blocked):
        return "It was killed. Give a larger timeout_secs, or set wait=false."
    if result.exit_code == _NOT_FOUND and arguments.args is not None and " " in arguments.command:
        return "With args, command is a program's name alone. Leave args out to use the shell."
    return None


TOOLS = (run_command,)
