"""Registers extensions, and ends their processes together."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

from fumehood.agents.extensions import hooks, manifest
from fumehood.agents.extensions.errors import ExtensionError
from fumehood.agents.extensions.handler import AsyncLazyExtensionHandler
from fumehood.agents.extensions.json_checks import JsonObject, json_copy
from fumehood.agents.extensions.lease_table import TIMEOUTS, Leases
from fumehood.agents.extensions.plugin import Plugin
from fumehood.api import arguments
from fumehood.api.arguments import AnyPath
from fumehood.base.hub.bridge import off_loop, on_hub
from fumehood.base.settings.config import SandboxConfig
from fumehood.policies.document import suggest
from fumehood.policies.errors import UsageError
from fumehood.policies.model import Policy

DEFAULT_SESSION = "default"


class AsyncLeaseManager:
    """Runs third parties' synaps extensions, each in a sandbox, for asyncio and trio.

    It holds at most one process for each session and extension, which starts at first use. `close`
    or the end of its `async with` block ends them all. `LeaseManager` is the blocking form.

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
        if not isinstance(timeouts, Mapping | None):
            raise UsageError(f"timeouts must be a dict, not {type(timeouts).__name__}")
        for method, seconds in (timeouts or {}).items():
            if method not in TIMEOUTS:
                raise UsageError(f"{method!r} is not a method. {suggest(method, list(TIMEOUTS))}")
            if not arguments.seconds(seconds):
                raise UsageError(f"the timeout of {method} must be a number of seconds above 0")
        self._leases = Leases(
            timeouts or {},
            arguments.seconds(idle_timeout),
            arguments.count("max_leases", max_leases, 1),
        )
        self._state_dir = state_dir

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def discover(self, *roots: AnyPath) -> list[str]:
        """Find extensions' folders. Nothing is read from them, or registered.

        Args:
            *roots: Folders of extensions. One that is missing is skipped.

        Returns:
            Their subfolders that hold a manifest. Of two with one name, that of the later root
            wins.

        Raises:
            ExtensionError: A root cannot be listed.
        """
        folders = [os.path.expanduser(arguments.path(root)) for root in roots]
        return await off_loop(lambda: _plugin_folders(folders))

    async def register(
        self,
        folder: AnyPath,
        *,
        policy: Policy | AnyPath = "restricted",
        permissions: Collection[str] | None = None,
        settings: Mapping[str, Any] | None = None,
        memory: Sequence[JsonObject] = (),
        runtime: str | None = None,
        image: AnyPath | None = None,
    ) -> AsyncLazyExtensionHandler:
        """Check and pin an extension's manifest. Nothing starts.

        Args:
            folder: The folder that holds `.synaps-plugin/plugin.json`. The extension can only read
                it.
            policy: The policy of its sandbox: a preset's name, a file or a `Policy`.
            permissions: The most that its manifest may ask for. By default it gets what it asks
                for.
            settings: Values for the manifest's `config`.
            memory: The records from an earlier handler's `memory`.
            runtime: The runtime, as in `SandboxConfig`.
            image: The image, as in `SandboxConfig`.

        Returns:
            Its handler, in the session `default`.

        Raises:
            ExtensionError: The manifest is invalid or asks for too much, a required setting is
                missing, another folder's extension has its name, or the manager is closed.
            PolicyError: The policy cannot be read.
            UsageError: An argument has the wrong type.
        """
        path = arguments.path(folder)
        granted = None if permissions is None else arguments.items("permissions", permissions)
        records = arguments.items("memory", memory)
        if not isinstance(settings, Mapping | None):
            raise UsageError(f"settings must be a dict, not {type(settings).__name__}")
        chosen = {"runtime": runtime, "image": image, "state_dir": self._state_dir}
        options: dict[str, Any] = {
            name: value for name, value in chosen.items() if value is not None
        }

        def load() -> Plugin:
            config = SandboxConfig(
                policy=policy, fresh_per_command=False, track_changes=False, **options
            )
            return Plugin(
                path, config, granted, json_copy(dict(settings or {})), json_copy(records)
            )

        plugin = await off_loop(load)
        await on_hub(lambda: self._leases.add(plugin), shield=True)
        return AsyncLazyExtensionHandler(self._leases, plugin, DEFAULT_SESSION)

    async def dispatch(
        self, kind: str, /, *, session: str = DEFAULT_SESSION, **fields: Any
    ) -> JsonObject:
        """Give a hook event to each extension that subscribes, in the order of registration.

        An extension that fails is logged and skipped.

        Args:
            kind: The hook, such as `before_tool_call`.
            session: The session whose processes get it.
            **fields: Any of `tool_name`, `tool_runtime_name`, `tool_input`, `tool_output`,
                `message`, `transcript`, `session_id` and `data`.

        Returns:
            The first action other than `continue` and `inject`, which ends the chain. Otherwise all
            the injections joined, or `continue`.

        Raises:
            UsageError: The hook or a field is unknown.
        """
        hooks.event_of(kind, fields)
        injected = []
        for plugin in list(self._leases.plugins.values()):
            handler = AsyncLazyExtensionHandler(self._leases, plugin, session)
            outcome = await handler.handle(kind, **fields)
            if outcome["action"] == "inject":
                injected.append(outcome["content"])
            elif outcome["action"] != "continue":
                return outcome
        joined = {"action": "inject", "content": "\n\n".join(injected)}
        return joined if injected else hooks.proceed()

    async def end_session(self, session: str) -> None:
        """End a session's processes. A later call starts them again.

        Args:
            session: The session's name.
        """
        await on_hub(lambda: self._leases.end(lambda key: key[0] == session), shield=True)

    async def unload(self, id: str) -> None:
        """End an extension's processes, and let it start no more.

        Args:
            id: The name in its manifest. An unknown one is ignored.
        """
        name = arguments.text("an extension's id", id)
        await on_hub(lambda: self._leases.remove(name), shield=True)

    async def close(self) -> None:
        """Unload every extension. This returns when their sandboxes are gone."""
        await on_hub(self._leases.close, shield=True)


def _plugin_folders(roots: Sequence[str]) -> list[str]:
    found: dict[str, str] = {}
    for root in roots:
        try:
            names = sorted(os.listdir(root))
        except FileNotFoundError:
            continue
        except OSError as error:
            raise ExtensionError(
                f"cannot list {root!r}: {error.strerror}. Give a folder of extensions."
            ) from None
        paths = {name: os.path.join(root, name) for name in names}
        found |= {
            n: path for n, path in paths.items() if os.path.lexists(f"{path}/{manifest.PLACE}")
        }
    return list(found.values())
