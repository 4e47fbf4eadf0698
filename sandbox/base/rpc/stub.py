"""Turns a typed call on a `Holder` into a request by name, whatever carries it."""

import contextlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar, cast

from fumehood.base.rpc import operations
from fumehood.base.rpc.operations import Holder
from fumehood.policies.errors import FumehoodError, SandboxClosedError

T = TypeVar("T")


class Stub:
    """Subclasses send the requests. This base class stands for a sandbox that is gone."""

    is_remote = False

    def __init__(self, sandbox_id: str) -> None:
        self.sandbox_id = sandbox_id

    @property
    def holder(self) -> Holder:
        """This stub, as the type checker should see it."""
        return cast(Holder, self)

    async def send(
        self, name: str, arguments: dict[str, Any], answers: list[Any], shield: bool
    ) -> None:
        """Have the operation done. Add its answer to `answers`, even if interrupted meanwhile."""
        raise SandboxClosedError("the sandbox is closed; open a new one")

    def __getattr__(self, name: str) -> Callable[..., Awaitable[Any]]:
        if name not in operations.NAMES:
            raise AttributeError(name)
        return partial(self._call, name)

    async def _call(self, name: str, /, **arguments: Any) -> Any:
        answers: list[Any] = []
        try:
            await self.send(name, arguments, answers, name in operations.UNINTERRUPTIBLE)
        except BaseException:  # the answer may have arrived just as we were interrupted
            if answers and name in operations.UNDO:
                with contextlib.suppress(FumehoodError):
                    await operations.UNDO[name](self.holder, answers[0])
            raise
        return answers[0]


NO_HOLDER = Stub("").holder


async def unless_closed(call: Awaitable[T]) -> T | None:
    """The call's answer, or None if the holder is gone."""
    try:
        return await call
    except SandboxClosedError:
        return None
