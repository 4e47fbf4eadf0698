"""Puts a command that the policy marks `ask` to the caller's callback."""

import inspect
from collections.abc import Awaitable, Callable

from fumehood.base.rpc.service import Service

OnAsk = Callable[[str | list[str], str], bool | Awaitable[bool]]


async def seek_consent(
    service: Service | None, command: str | list[str], on_ask: OnAsk | None
) -> dict[str, bool]:
    """The argument that tells the holder of an approval, if there was one."""
    target = on_ask and service and await service.call("needs_consent", command=command)
    if not (on_ask and target):
        return {}
    answer = on_ask(command, target)
    return {"approved": True} if (await answer if inspect.isawaitable(answer) else answer) else {}
