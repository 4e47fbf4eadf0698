"""Puts a command that the policy marks `ask` to the caller's callback."""

import inspect
from collections.abc import Awaitable, Callable

from fumehood.base.rpc.operations import Holder

OnAsk = Callable[[str | list[str], str], bool | Awaitable[bool]]
"""Gets a command and the part of it that a `commands.ask` rule matched. True lets it run."""


async def is_approved(holder: Holder, command: str | list[str], on_ask: OnAsk | None) -> bool:
    """Whether the command needed the person's approval, and got it."""
    if not on_ask or not (target := await holder.needs_consent(command=command)):
        return False
    answer = on_ask(command, target)
    return bool(await answer if inspect.isawaitable(answer) else answer)
