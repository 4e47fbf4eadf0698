"""The tools that run in, signal, view and close a shell."""

from pydantic import Field

from fumehood.agents.tools import timeouts
from fumehood.agents.tools.definition import Reply, tool
from fumehood.agents.tools.outcome import Outcome, outcome_of
from fumehood.agents.tools.processes import Signal
from fumehood.agents.tools.reach import Reach
from fumehood.agents.tools.terminal import (
    MAX_INPUT_CHARACTERS,
    Session,
    Unread,
    shell_excerpt,
    state_of,
)
from fumehood.api.shell import AsyncShell
from fumehood.base.results import Captured, Ending, Result
from fumehood.base.rpc.operations import ShellStep


class Timed(Session):
    timeout_secs: float = Field(
        default=timeouts.DEFAULT_SECONDS,
        ge=1,
        le=timeouts.MAX_SECONDS,
        description=f"Interrupt it after this long. {timeouts.DESCRIPTION}",
    )


class Run(Timed):
    command: str


class Send(Timed):
    input: str = Field(min_length=1, max_length=MAX_INPUT_CHARACTERS)


class Stepped(Outcome):
    output: str
    output_offset: int | None = None
    shell_exited: bool = False
    state_is_guess: bool = False

    def has_failed(self) -> bool:
        return not self.ok and self.reason != "waiting_for_input"


def _reply(shell: AsyncShell, told: ShellStep) -> Stepped:
    """Not through `Shell.run`, whose result holds the whole output."""
    text, rest = shell_excerpt(shell, told["start"], told["end"])
    return Stepped(
        output=text,
        output_offset=rest,
        shell_exited=told["shell_exited"],
        state_is_guess=told["is_guess"],
        **outcome_of(Result(shell.pid, Ending.from_dict(told["ending"]), Captured(), Captured())),
    )


@tool(
    """Run a command in an open shell, whose directory and variables persist. Returns its output
    and exit code, or reason waiting_for_input: then answer with shell_send. A timeout interrupts
    the command and keeps the shell.""",
    destructive=True,
)
async def shell_run(reach: Reach, given: Run) -> Stepped:
    shell = await reach.shell(given.session_id)
    return _reply(shell, await shell.client.run(given.command, await reach.timeout(given)))


@tool(
    "Answer a command that is waiting for input, and return as shell_run does. Adds no newline.",
    destructive=True,
)
async def shell_send(reach: Reach, given: Send) -> Stepped:
    shell = await reach.shell(given.session_id)
    return _reply(shell, await shell.client.send(given.input.encode(), await reach.timeout(given)))


class Interrupt(Session):
    signal: Signal = "SIGINT"


class Acted(Reply):
    message: str

    def as_text(self) -> str:
        return self.message


@tool("Signal the program in a shell's foreground. SIGINT acts like Ctrl-C.", destructive=True)
async def shell_signal(reach: Reach, given: Interrupt) -> Acted:
    shell = await reach.shell(given.session_id)
    await shell.signal(given.signal)
    return Acted(message=f"sent {given.signal} to session {shell.process_id} (pid {shell.pid})")


@tool("Show a shell's screen as a person sees it, for editors and pagers.", read_only=True)
async def shell_screen(reach: Reach, given: Session) -> Unread:
    shell = await reach.shell(given.session_id)
    return Unread(output=await shell.screen(), **await state_of(shell))


@tool("Close a shell, and end everything that was started in it.", destructive=True)
async def shell_close(reach: Reach, given: Session) -> Acted:
    shell = await reach.shell(given.session_id)
    await shell.close()
    return Acted(message=f"closed session {shell.process_id}")


TOOLS = (shell_run, shell_send, shell_signal, shell_screen, shell_close)
