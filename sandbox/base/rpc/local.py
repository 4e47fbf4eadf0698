"""Carries operations to handlers on this program's own hub."""

import os
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from fumehood.base.hub.bridge import on_hub
from fumehood.base.rpc import operations
from fumehood.base.rpc.stub import Stub
from fumehood.policies.errors import SandboxClosedError

Handler = Callable[..., Coroutine[Any, Any, Any]]
Handlers = Mapping[str, Handler]


def handlers_in(*groups: object) -> Handlers:
    """The operations that these objects implement, by name."""
    return {
        name: getattr(group, name)
        for group in groups
        for kind in type(group).__bases__
        for name in operations.NAMES.intersection(vars(kind))
    }


class LocalStub(Stub):
    def __init__(self, sandbox_id: str, handlers: Handlers) -> None:
        super().__init__(sandbox_id)
        self._handlers = handlers
        self._pid = os.getpid()

    async def send(
        self, name: str, arguments: dict[str, Any], answers: list[Any], shield: bool
    ) -> None:
        if os.getpid() != self._pid:
            raise SandboxClosedError(
                "this sandbox belongs to the parent process; open a new one after a fork"
            )

        async def work() -> None:
            answers.append(await self._handlers[name](**arguments))

        await on_hub(work, shield=shield)
