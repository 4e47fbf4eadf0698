"""The blocking faces of the lease manager and of an extension."""

from collections.abc import Mapping
from typing import Self

from fumehood.agents.extensions.handler import AsyncLazyExtensionHandler
from fumehood.agents.extensions.manager import AsyncLeaseManager, Path
from fumehood.agents.extensions.shapes import Json
from fumehood.api.blocking import Blocking, blocking, blocking_as


class LazyExtensionHandler(Blocking[AsyncLazyExtensionHandler]):
    """An extension that has no process until its first authorised use. Get one from `register`."""

    @property
    def id(self) -> str:
        return self.aio.id

    @property
    def manifest(self) -> Json:
        return self.aio.manifest

    @property
    def settings(self) -> Json:
        return self.aio.settings

    @property
    def memory(self) -> list[Json]:
        return self.aio.memory

    def for_session(self, session: str) -> "LazyExtensionHandler":
        """The same extension, with a process of that session's own."""
        return LazyExtensionHandler(self.aio.for_session(session))

    handle = blocking(AsyncLazyExtensionHandler.handle)
    call_tool = blocking(AsyncLazyExtensionHandler.call_tool)
    provider_complete = blocking(AsyncLazyExtensionHandler.provider_complete)
    provider_stream = blocking(AsyncLazyExtensionHandler.provider_stream)
    invoke_command = blocking(AsyncLazyExtensionHandler.invoke_command)
    sidecar_spawn_args = blocking(AsyncLazyExtensionHandler.sidecar_spawn_args)
    settings_editor_open = blocking(AsyncLazyExtensionHandler.settings_editor_open)
    settings_editor_key = blocking(AsyncLazyExtensionHandler.settings_editor_key)
    settings_editor_commit = blocking(AsyncLazyExtensionHandler.settings_editor_commit)
    get_info = blocking(AsyncLazyExtensionHandler.get_info)
    notifications = blocking(AsyncLazyExtensionHandler.notifications)
    lifecycle_snapshot = blocking(AsyncLazyExtensionHandler.lifecycle_snapshot)
    health = blocking(AsyncLazyExtensionHandler.health)
    restart_count = blocking(AsyncLazyExtensionHandler.restart_count)
    shutdown = blocking(AsyncLazyExtensionHandler.shutdown)


class LeaseManager(Blocking[AsyncLeaseManager]):
    """Holds at most one sandboxed process for each session and extension."""

    def __init__(
        self,
        *,
        idle_timeout: float | None = 300,
        max_leases: int = 64,
        timeouts: Mapping[str, float] | None = None,
        state_dir: Path | None = None,
    ) -> None:
        self.aio = AsyncLeaseManager(
            idle_timeout=idle_timeout, max_leases=max_leases, timeouts=timeouts, state_dir=state_dir
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    discover = blocking(AsyncLeaseManager.discover)
    register = blocking_as(LazyExtensionHandler, AsyncLeaseManager.register)
    dispatch = blocking(AsyncLeaseManager.dispatch)
    end_session = blocking(AsyncLeaseManager.end_session)
    unload = blocking(AsyncLeaseManager.unload)
    close = blocking(AsyncLeaseManager.close)
