"""The table of registered extensions and their leases. On the hub."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from fumehood.agents.extensions.errors import ExtensionError
from fumehood.agents.extensions.inbox import Feed, Notifications
from fumehood.agents.extensions.json_checks import JsonObject
from fumehood.agents.extensions.lease import Lease
from fumehood.agents.extensions.plugin import Plugin

TIMEOUTS: Mapping[str, float] = {
    "initialize": 10,
    "hook.handle": 5,
    "tool.call": 120,
    "command.invoke": 30,
    "info.get": 5,
    "provider.complete": 30,
    "provider.stream": 30,
    "sidecar.spawn_args": 5,
    "settings.editor.open": 5,
    "settings.editor.key": 5,
    "settings.editor.commit": 5,
}

Key = tuple[str, Plugin]  # the session, and the extension


class Leases:
    def __init__(self, timeouts: Mapping[str, float], idle_timeout: float | None, most: int):
        self.plugins: dict[str, Plugin] = {}
        self.held: dict[Key, Lease] = {}
        self.notifications: defaultdict[Key, Notifications] = defaultdict(Notifications)
        self.timeouts = {**TIMEOUTS, **timeouts}
        self._idle_timeout, self._most = idle_timeout, most
        self._endings: set[asyncio.Task[None]] = set()
        self._is_closed = False

    async def add(self, plugin: Plugin) -> None:
        if self._is_closed:
            raise ExtensionError("the lease manager is closed; open a new one")
        old = self.plugins.get(plugin.id)
        if old and old.folder != plugin.folder:
            raise ExtensionError(
                f"another folder's extension is named {plugin.id}. Unload that one first."
            )
        self.plugins[plugin.id] = plugin
        await self.end(lambda key: key[1] is old)

    async def remove(self, name: str) -> None:
        plugin = self.plugins.pop(name, None)
        await self.end(lambda key: key[1] is plugin)

    async def close(self) -> None:
        self._is_closed = True
        self.plugins = {}
        await self.end(lambda key: True)

    async def call(self, key: Key, method: str, params: object, feed: Feed | None = None) -> Any:
        try:
            return await self._acquire(key).call(method, params, feed)
        except ExtensionError as error:
            raise ExtensionError(f"extension {key[1].id}: {error}") from None

    async def take_notifications(self, key: Key, timeout: float | None) -> list[JsonObject]:
        is_registered = self.plugins.get(key[1].id) is key[1]
        return await self.notifications[key].take(timeout) if is_registered else []

    def _acquire(self, key: Key) -> Lease:
        plugin = key[1]
        if self.plugins.get(plugin.id) is not plugin:
            raise ExtensionError("it was unloaded, or its manager closed. Register it again.")
        if key not in self.held:
            if sum(not lease.has_failed for lease in self.held.values()) >= self._most:
                raise ExtensionError(
                    f"all {self._most} leases are in use. End a session, or raise max_leases."
                )
            self.held[key] = Lease(
                plugin,
                self.notifications[key],
                self.timeouts,
                self._idle_timeout,
                lambda: self._end(key),
            )
        return self.held[key]

    def _end(self, key: Key) -> None:
        ending = self.held.pop(key).end()
        self._endings.add(ending)
        ending.add_done_callback(self._endings.discard)

    async def end(self, is_chosen: Callable[[Key], bool]) -> None:
        """End the chosen leases, and wait until their sandboxes are gone."""
        for key in list(filter(is_chosen, self.held)):
            self._end(key)
        for key in list(filter(is_chosen, self.notifications)):
            self.notifications.pop(key).end()
        await asyncio.gather(*self._endings)
