"""The tools that run in, signal, view and close a shell."""

from pydantic import ConfigDict, Field

from fumehood.agents.tools import timeouts
from fumehood.agents.tools.context import ToolContext
from fumehood.agents.tools.definition import Arguments, Reply, tool
from fumehood.agents.tools.endings import EndingReply, ending_fields
from fumehood.agents.tools.processes import Signal
from fumehood.agents.tools.terminal import (
    MAX_INPUT_CHARACTERS,
    ShellArguments,
    Unread,
    shell_excerpt,
    state_of,
)
from fumehood.api.shell import AsyncShell
from fumehood.base.results import Captured, Ending, Result
from fumehood.base.rpc.operations import ShellStep
from fumehood.policies.errors import ShellBusyError


class Timed(Arguments):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    session_id: str | None = Field(
        default=None, description="As open_shell gave it. Omit it to use one default shell."
    )
    timeout_secs: float = Field(
        default=timeouts.DEFAULT_SECONDS,
        ge=1,
        le=timeouts.MAX_SECONDS,
        description=f"Interrupt it after this long. {timeouts.DESCRIPTION}",
    )


class ShellRun(Timed):
    command: str


class ShellSend(Timed):
    input: str = Field(min_length=1, max_length=MAX_INPUT_CHARACTERS)


class StepReply(EndingReply):
    output: str
    output_offset: int | None = None
    shell_exited: bool = False
    state_is_guess: bool = False
    hint: str | None = None

    def has_failed(self) -> bool:
        return not self.ok and self.reason != "waiting_for_input"


async def _shell_for(context: ToolContext, arguments: Timed) -> AsyncShell:
    if arguments.session_id is None:
        return await context.default_shell()
    return await context.shell(arguments.session_id)


def _hint(step: ShellStep) -> str | None:
    if step["shell_exited"]:
        return "The shell has ended. shell_run with no session_id starts a new one."
    return {
        "waiting_for_input": "Answer with shell_send, ending the line with a newline.",
        "timeout": "It was interrupted. Give a larger timeout_secs, or use run_command with "
        "wait=false.",
    }.get(step["ending"]["reason"])


def _reply(shell: AsyncShell, step: ShellStep) -> StepReply:
    """Build a step's reply from the spool. `Shell.run` would load the whole output."""
    text, rest = shell_excerpt(shell, step["start"], step["end"])
    return StepReply(
        output=text,
        output_offset=rest,
        shell_exited=step["shell_exited"],
        state_is_guess=step["is_guess"],
        hint=_hint(step),
        **ending_fields(
            Result(shell.pid, Ending.from_dict(step["ending"]), Captured(), Captured())
        ),
    )


@tool(
    """Run a command in an open shell, whose directory and variables persist. Returns its output
    and exit code, or reason waiting_for_input: then answer with shell_send. A timeout interrupts
    the command and keeps the shell.""",
    destructive=True,
)
async def shell_run(context: ToolContext, arguments: ShellRun) -> StepReply:
    shell = await _shell_for(context, arguments)
    timeout = await context.timeout(timeouts.requested(arguments))
    try:
        return _reply(shell, await shell.client.run(arguments.command, timeout))
    except ShellBusyError as error:
        raise ShellBusyError(
            f"{str(error).partition('. ')[0]}. Answer it with shell_send, where \\u0003 is Ctrl-C; "
            f"or end the shell with kill_process(pid={shell.pid}); or use run_command."
        ) from None


@tool(
    "Answer a command that is waiting for input, and return as shell_run does. Adds no newline.",
    destructive=True,
)
async def shell_send(context: ToolContext, arguments: ShellSend) -> StepReply:
    shell = await _shell_for(context, arguments)
    timeout = await context.timeout(timeouts.requested(arguments))
    return _reply(shell, await shell.client.send(arguments.input.encode(), timeout))


class ShellSignal(ShellArguments):
    signal: Signal = "SIGINT"


class MessageReply(Reply):
    message: str

    def as_text(self) -> str:
        return self.message


@tool("Signal the program in a shell's foreground. SIGINT acts like Ctrl-C.", destructive=True)
async def shell_signal(context: ToolContext, arguments: ShellSignal) -> MessageReply:
    shell = await context.shell(arguments.session_id)
    await shell.signal(arguments.signal)
    return MessageReply(
        message=f"sent {arguments.signal} to session {shell.process_id} (pid {shell.pid})"
    )


@tool("Show a shell's screen as a person sees it, for editors and pagers.", read_only=True)
async def shell_screen(context: ToolContext, arguments: ShellArguments) -> Unread:
    shell = await context.shell(arguments.session_id)
    return Unread(output=await shell.screen(), **await state_of(shell))


@tool("Close a shell, and end everything that was started in it.", destructive=True)
async def shell_close(context: ToolContext, arguments: ShellArguments) -> MessageReply:
    shell = await context.shell(arguments.session_id)
    await shell.close()
    return MessageReply(message=f"closed session {shell.process_id}")


TOOLS = (shell_run, shell_send, shell_signal, shell_screen, shell_close)
