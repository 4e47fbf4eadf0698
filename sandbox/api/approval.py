"""The caller's `on_ask` callback, and putting a command that the policy marks `ask` to it."""

import inspect
import shlex
from collections.abc import Awaitable, Callable
from typing import Literal, Self

from fumehood.base.rpc.operations import Answer, Holder
from fumehood.policies.errors import UsageError
from fumehood.policies.escaping import printable

MAX_SHOWN_CHARACTERS = 2000
MAX_SHOWN_LINES = 20  # the rest shares the last line, so that the start stays on the screen


class AskTarget(str):
    """What `on_ask` is asked about: a `str` with `host:port`, or with the parts of a command.

    Attributes:
        kind: `host` for a host under `network.ask`, or `command` for a rule of `commands.ask`.
        is_open: Whether an answer still counts. A question about a host closes when another
            program answers it, when its time is up, and when its commands have ended.
    """

    kind: Literal["host", "command"]
    is_open: bool

    def __new__(cls, text: str, kind: Literal["host", "command"] = "command") -> Self:
        self = super().__new__(cls, text)
        self.kind, self.is_open = kind, True
        return self


Reply = bool | Answer | None
OnAsk = Callable[[str | list[str], AskTarget], Reply | Awaitable[Reply]]
"""Gets a command and what the policy asks about, and returns True, "once" or False."""


def as_script(command: str | list[str]) -> str:
    return command if isinstance(command, str) else shlex.join(command)


def excerpt(command: str | list[str], most: int = MAX_SHOWN_CHARACTERS) -> str:
    """A command on one line, for a person to read: escaped, and saying how much is left out."""
    script = as_script(command)
    rest = f" [and {len(script) - most} more characters]" if len(script) > most else ""
    return printable(script[:most]) + rest


def excerpt_lines(command: str | list[str]) -> list[str]:
    """The same, line by line. Each is marked, so that none can pass for a part of the question."""
    script = as_script(command).rstrip("\n")
    *first, last = script.split("\n", MAX_SHOWN_LINES - 1)
    if not first or len(script) > MAX_SHOWN_CHARACTERS:
        return [excerpt(command)]
    return [f"| {printable(line)}" for line in (*first, last)]


async def is_approved(holder: Holder, command: str | list[str], on_ask: OnAsk | None) -> bool:
    """Whether the command needed the person's approval, and got it."""
    if not on_ask or not (target := await holder.needs_consent(command=command)):
        return False
    outcome = on_ask(command, AskTarget(target))
    reply = await outcome if inspect.isawaitable(outcome) else outcome
    return as_answer(reply) in ("once", "sandbox")


def as_answer(reply: Reply) -> Answer | None:
    """Any other text is refused, since a typed "n" is true to Python."""
    if isinstance(reply, str) and reply not in ("once", "sandbox", "no"):
        raise UsageError(f'on_ask must return True, "once" or False, not {reply!r:.60}')
    if reply is None or isinstance(reply, str):
        return reply
    return "sandbox" if reply else "no"
