"""The tools that open a shell, type at it and read it."""

import asyncio
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import ConfigDict, Field

from fumehood.agents.own_loop import on_own_loop
from fumehood.agents.tools.context import ToolContext
from fumehood.agents.tools.definition import Arguments, Reply, tool
from fumehood.agents.tools.excerpts import REPLY_CHARACTERS, Excerpt, excerpt
from fumehood.api.shell import AsyncShell
from fumehood.capabilities.shell.keys import typed_by
from fumehood.policies.errors import WaitTimeoutError

MAX_INPUT_CHARACTERS = 1 << 16
MAX_WAIT_SECONDS = 300
REACTION_SECONDS = 0.25  # to let the shell react to input before its state is reported
TYPING_SECONDS = 10.0


class ShellArguments(Arguments):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    session_id: str = Field(description="As open_shell gave it.")


class StateReply(Reply):
    state: Literal["idle", "running", "waiting_for_input", "exited"]
    state_is_guess: bool = Field(
        default=False, description="The runtime hides what the shell is doing."
    )

    def with_state(self, text: str) -> str:
        guess = ", a guess" if self.state_is_guess else ""
        lines = text.removesuffix("\n") + "\n" if text else ""
        return f"{lines}[state: {self.state}{guess}]"


async def state_of(shell: AsyncShell, wait: float = 0) -> dict[str, Any]:
    """The fields of `StateReply`."""
    state = await shell.probe(wait)
    return {"state": str(state), "state_is_guess": state.is_guess}


async def read_position(shell: AsyncShell) -> int:
    return int((await shell.client.look())["cursor"])


def shell_excerpt(shell: AsyncShell, start: int, end: int, most: int = REPLY_CHARACTERS) -> Excerpt:
    return excerpt(shell.client.spool, start, end, most, f"pid={shell.pid}")


async def type_at(shell: AsyncShell, text: str, keys: Sequence[str] = ()) -> int:
    """Type text and keys, and return the bytes sent. Times out if the program reads nothing."""
    data = text.encode()
    typed = data + typed_by(keys)
    approved = await shell.client.approves(typed)  # outside the timeout: a person may be slow

    async def type_in_time() -> None:
        async with asyncio.timeout(TYPING_SECONDS):
            if text or not keys:
                await shell.client.holder.shell_write(pid=shell.pid, data=data, approved=approved)
            if keys:
                await shell.client.press(keys, approved)

    try:
        await on_own_loop(type_in_time)
    except TimeoutError:
        raise WaitTimeoutError(
            f"session {shell.process_id} is not reading its input, so only a part may have been "
            "sent. Wait for its command to end, or stop it."
        ) from None
    return len(typed)


class OpenShell(Arguments):
    shell: str | None = Field(
        default=None, description="bash or sh; by default bash, where there is one."
    )
    cwd: str | None = Field(default=None, description="Where to start; by default, the workspace.")


class Opened(Reply):
    session_id: str
    pid: int
    shell: str
    hint: str


@tool(
    """Open a persistent shell on a terminal, for interactive programs (a REPL, a debugger, a
    prompt) or to keep a directory and variables between commands. For one command, prefer
    run_command."""
)
async def open_shell(context: ToolContext, arguments: OpenShell) -> Opened:
    shell = await context.box.open_shell(arguments.shell, cwd=arguments.cwd, env=context.env)
    return Opened(
        session_id=shell.process_id,
        pid=shell.pid,
        shell=str(shell.client.process.info.command),
        hint="Type with shell_write, ending each line with a newline; then call shell_read.",
    )


class ShellWrite(ShellArguments):
    input: str = Field(default="", max_length=MAX_INPUT_CHARACTERS, description="Text to type.")
    keys: list[str] = Field(
        default=[],
        max_length=1000,
        description="Keys to press after it: enter, tab, escape, up, down, ctrl-c, ctrl-d, ...",
    )


class ShellWritten(StateReply):
    session_id: str
    bytes_sent: int

    def as_text(self) -> str:
        return self.with_state(f"sent {self.bytes_sent} bytes to session {self.session_id}")


@tool(
    """Type at a shell's terminal, as a person would. No newline is added: end a command or an
    answer with one. Reports the shell's state: idle, running, waiting_for_input or exited. Call
    shell_read for the output.""",
    destructive=True,
)
async def shell_write(context: ToolContext, arguments: ShellWrite) -> ShellWritten:
    shell = await context.shell(arguments.session_id)
    size = await type_at(shell, arguments.input, arguments.keys)
    state = await state_of(shell, REACTION_SECONDS)
    return ShellWritten(session_id=shell.process_id, bytes_sent=size, **state)


class ShellRead(ShellArguments):
    timeout_secs: float = Field(
        default=1,
        ge=0,
        le=MAX_WAIT_SECONDS,
        description="How long to wait while a command is running.",
    )


class Unread(StateReply):
    output: str
    output_offset: int | None = Field(default=None, description="Where the part left out starts.")

    def as_text(self) -> str:
        return self.with_state(self.output)


@tool(
    """Read what a shell has printed since it was last read, with its state. Returns as soon as
    the command ends (idle) or wants an answer (waiting_for_input). After timeout_secs it returns
    the output so far (running), and the command goes on.""",
    read_only=True,
)
async def shell_read(context: ToolContext, arguments: ShellRead) -> Unread:
    shell = await context.shell(arguments.session_id)
    start = await read_position(shell)
    await shell.read(arguments.timeout_secs)
    shell_status = shell.client.status  # the state as of this read, not a later one
    text, rest = shell_excerpt(shell, start, shell_status["cursor"])
    return Unread(
        output=text,
        output_offset=rest,
        state=shell_status["state"],
        state_is_guess=shell_status["is_guess"],
    )


TOOLS = (open_shell, shell_write, shell_read)
