"""The blocking forms of the lease manager and of an extension."""

from collections.abc import Mapping
from typing import Self

from fumehood.agents.extensions.handler import AsyncLazyExtensionHandler
from fumehood.agents.extensions.json_checks import JsonObject
from fumehood.agents.extensions.manager import AsyncLeaseManager
from fumehood.api.arguments import AnyPath
from fumehood.api.blocking import Blocking, blocking, blocking_as


class LazyExtensionHandler(Blocking[AsyncLazyExtensionHandler]):
    """One registered extension, in one session.

    It has no process until its first authorised use. Get one from `LeaseManager.register`.
    """

    @property
    def id(self) -> str:
        """The name in its manifest."""
        return self.aio.id

    @property
    def manifest(self) -> JsonObject:
        """What it declares, with defaults filled in and escape codes removed."""
        return self.aio.manifest

    @property
    def settings(self) -> JsonObject:
        """A copy of its settings now, to save and give to `register` another time."""
        return self.aio.settings

    @property
    def memory(self) -> list[JsonObject]:
        """A copy of its stored records, to save and give to `register` another time."""
        return self.aio.memory

    def for_session(self, session: str) -> "LazyExtensionHandler":
        """Use the same extension in another session, with a process of its own.

        Args:
            session: The session's name. The handler from `register` has `default`.

        Returns:
            A handler for that session.
        """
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
    """Runs third parties' synaps extensions, each in a sandbox.

    It holds at most one process for each session and extension, which starts at first use. `close`
    or the end of its `with` block ends them all. `AsyncLeaseManager` is the async form.

    Args:
        idle_timeout: The seconds without a call after which a process is ended. None is never.
        max_leases: The most processes at once.
        timeouts: Seconds by the protocol's method name, such as `{"tool.call": 600}`.
        state_dir: The state folder. The default is the configured one.

    Raises:
        UsageError: An argument is out of range, or `timeouts` names no method.
    """

    def __init__(
        self,
        *,
        idle_timeout: float | None = 300,
        max_leases: int = 64,
        timeouts: Mapping[str, float] | None = None,
        state_dir: AnyPath | None = None,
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
