"""One extension process, as its lease sees it. Call its methods on the hub.

Everything that touches the process or its output runs on a separate loop, one for each process. So
neither a flood of messages nor a busy registry can hold up the hub, or another extension.
"""

import asyncio
from collections.abc import Callable
from typing import Any

from fumehood.agents.extensions.connection import STOPPED, Connection
from fumehood.agents.extensions.errors import UnsentError
from fumehood.agents.extensions.inbox import Feed, Notifications
from fumehood.agents.extensions.plugin import Plugin
from fumehood.agents.own_loop import OwnLoop
from fumehood.base.hub.loop import hub, in_background


class Child:
    def __init__(
        self, plugin: Plugin, notifications: Notifications, on_loss: Callable[[str], None]
    ) -> None:
        self.loss: str | None = None  # why the process can no longer be used
        self.is_retired = False  # no new call may begin
        self._on_loss = on_loss
        self._closing: asyncio.Task[None] | None = None
        self._connection = Connection(
            plugin, notifications, lambda cause: hub().loop.call_soon_threadsafe(self._lose, cause)
        )
        self._loop = OwnLoop("fumehood-extension")

    @property
    def pid(self) -> int | None:
        return self._connection.pid

    @property
    def log(self) -> bytes:
        return self._connection.log

    async def start(self, seconds: float) -> None:
        await self._loop.run(lambda: self._connection.start(seconds))

    async def request(
        self, method: str, params: object, seconds: float, feed: Feed | None = None
    ) -> Any:
        if self.loss or self.is_retired:
            raise UnsentError(self.loss or STOPPED)
        return await self._loop.run(lambda: self._connection.request(method, params, seconds, feed))

    async def stop(self) -> None:
        """Let a running call finish, and ask the process to exit, before killing it."""
        self.is_retired = True
        if not self.loss:
            await self._loop.run(self._connection.ask_to_exit)
        await self.kill()

    async def kill(self) -> None:
        """Kill the process, and wait until its sandbox and its thread are gone."""
        self.is_retired = True
        self._lose(STOPPED)
        assert self._closing
        await asyncio.shield(self._closing)

    def _lose(self, cause: str) -> None:
        if not self.loss:
            self.loss = cause
            self._closing = in_background(self._close())
            if not self.is_retired:
                self._on_loss(cause)

    async def _close(self) -> None:
        try:
            await self._loop.run(self._connection.close)
        finally:
            await self._loop.close()
