"""Registers extensions, and ends their processes together."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

from fumehood.agents.extensions import hooks, manifest
from fumehood.agents.extensions.errors import ExtensionError
from fumehood.agents.extensions.given import folder_path, listed, plain
from fumehood.agents.extensions.handler import AsyncLazyExtensionHandler
from fumehood.agents.extensions.leases import TIMEOUTS, Leases
from fumehood.agents.extensions.plugin import Plugin
from fumehood.agents.extensions.shapes import Json
from fumehood.api import arguments
from fumehood.base.hub.bridge import off_loop, on_hub
from fumehood.base.settings.config import RuntimeName, SandboxConfig
from fumehood.policies.document import suggest
from fumehood.policies.errors import UsageError
from fumehood.policies.model import Policy

DEFAULT_SESSION = "default"

Path = str | os.PathLike[str]


class AsyncLeaseManager:
    """Holds at most one sandboxed process for each session and extension."""

    def __init__(
        self,
        *,
        idle_timeout: float | None = 300,
        max_leases: int = 64,
        timeouts: Mapping[str, float] | None = None,
        state_dir: Path | None = None,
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

    async def discover(self, *roots: Path) -> list[str]:
        """The folders in `roots` that hold a manifest. Of two with one name, the later wins."""
        folders = [os.path.expanduser(folder_path("a folder", root)) for root in roots]
        return await off_loop(lambda: _plugin_folders(folders))

    async def register(
        self,
        folder: Path,
        *,
        policy: Policy | Path = "restricted",
        permissions: Collection[str] | None = None,
        settings: Mapping[str, Any] | None = None,
        memory: Sequence[Json] = (),
        runtime: RuntimeName | None = None,
        image: Path | None = None,
    ) -> AsyncLazyExtensionHandler:
        """Check and pin an extension's manifest. Nothing starts.

        Given `permissions`, a manifest that asks for any other is refused.
        """
        path = folder_path("an extension's folder", folder)
        granted = None if permissions is None else listed("permissions", permissions)
        records = listed("memory", memory)
        if not isinstance(settings, Mapping | None):
            raise UsageError(f"settings must be a dict, not {type(settings).__name__}")
        chosen = {"runtime": runtime, "image": image, "state_dir": self._state_dir}
        given = {name: value for name, value in chosen.items() if value is not None}

        def load() -> Plugin:
            config = SandboxConfig(
                policy=policy, fresh_per_command=False, track_changes=False, **given
            )
            return Plugin(path, config, granted, plain(dict(settings or {})), plain(records))

        plugin = await off_loop(load)
        await on_hub(lambda: self._leases.add(plugin), shield=True)
        return AsyncLazyExtensionHandler(self._leases, plugin, DEFAULT_SESSION)

    async def dispatch(
        self, kind: str, /, *, session: str = DEFAULT_SESSION, **fields: Any
    ) -> Json:
        """Offer a hook event to each extension, in the order of registration.

        Injections are joined; any other action but `continue` ends the chain.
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
        """End that session's processes."""
        await on_hub(lambda: self._leases.end(lambda key: key[0] == session), shield=True)

    async def unload(self, id: str) -> None:
        """End an extension's processes, and let it start no more."""
        name = arguments.text("an extension's id", id)
        await on_hub(lambda: self._leases.remove(name), shield=True)

    async def close(self) -> None:
        """Unload every extension."""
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
