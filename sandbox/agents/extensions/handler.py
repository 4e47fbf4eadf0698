"""What a host calls: one extension, in one session."""

import asyncio
import copy
import inspect
import json
import logging
import os
from collections.abc import Callable, Sequence
from typing import Any

from fumehood.agents.extensions import hooks, replies
from fumehood.agents.extensions.errors import ExtensionError
from fumehood.agents.extensions.given import listed, plain
from fumehood.agents.extensions.inbox import CommandFeed, Feed, StreamFeed
from fumehood.agents.extensions.lease import Health
from fumehood.agents.extensions.leases import Leases
from fumehood.agents.extensions.plugin import Plugin
from fumehood.agents.extensions.shapes import Json, S, checked, cleaned
from fumehood.api import arguments
from fumehood.base.hub.bridge import on_hub
from fumehood.base.hub.loop import in_background
from fumehood.base.text import clean, decode
from fumehood.policies.errors import UsageError

OnEvent = Callable[[Json], object]

_PROVIDER_DEFAULTS: Json = {
    "system_prompt": None,
    "tools": [],
    "temperature": None,
    "max_tokens": None,
    "thinking_budget": 0,
}
_log = logging.getLogger("fumehood.extensions")


class AsyncLazyExtensionHandler:
    """An extension that has no process until its first authorised use. Get one from `register`."""

    def __init__(self, leases: Leases, plugin: Plugin, session: str) -> None:
        self._leases, self._plugin = leases, plugin
        self._key = (arguments.text("a session", session), plugin)

    def __repr__(self) -> str:
        return f"<extension {self.id} in session {self._key[0]!r}>"

    @property
    def id(self) -> str:
        return self._plugin.id

    @property
    def manifest(self) -> Json:
        """What it declares, with defaults filled in and escape codes removed."""
        return dict(cleaned(self._plugin.manifest.model_dump()))

    @property
    def settings(self) -> Json:
        """Its settings now, to save and give to `register` another time."""
        return copy.deepcopy(self._plugin.services.settings)

    @property
    def memory(self) -> list[Json]:
        """What it has asked to have remembered, to save and give to `register` another time."""
        return copy.deepcopy(list(self._plugin.services.memory))

    def for_session(self, session: str) -> "AsyncLazyExtensionHandler":
        """The same extension, with a process of that session's own."""
        return AsyncLazyExtensionHandler(self._leases, self._plugin, session)

    async def handle(self, kind: str, /, **fields: Any) -> Json:
        """Offer it a hook event, and get the action to take. If it fails, that is `continue`."""
        event, permissions = hooks.event_of(kind, plain(fields)), self._plugin.permissions
        if not any(subscription.hears(event) for subscription in self._plugin.extension.hooks):
            return hooks.proceed()
        try:
            answer = await self._call("hook.handle", hooks.as_told(event, permissions))
        except ExtensionError as error:
            _log.warning("%s goes on without %s", kind, error)
            return hooks.proceed()
        return hooks.permitted(answer, kind, permissions)

    async def call_tool(self, name: str, input: Json | None = None) -> str:
        """Call a declared tool, by its name or as `ID:name`. It is never sent twice."""
        name = arguments.text("a tool's name", name).removeprefix(f"{self.id}:")
        self._check_declared("tool", name, [t.name for t in self._plugin.extension.offer.tools])
        answer = await self._call("tool.call", {"name": name, "input": input or {}})
        text = answer.get("content") if isinstance(answer, dict) else answer
        return text if isinstance(text, str) else json.dumps(answer, ensure_ascii=False)

    async def provider_complete(
        self, /, provider: str, model: str, messages: Sequence[Json], **options: Any
    ) -> Json:
        """Ask a declared model for `content`, `stop_reason` and `usage`."""
        params = self._provider_params(provider, model, messages, options)
        answer = self._checked(replies.Completion, await self._call("provider.complete", params))
        if not answer.content:
            raise ExtensionError(f"extension {self.id}: its provider returned no content")
        return answer.model_dump()

    async def provider_stream(
        self,
        /,
        provider: str,
        model: str,
        messages: Sequence[Json],
        on_event: OnEvent,
        **options: Any,
    ) -> Json:
        """As `provider_complete`, calling `on_event` with each event as it comes."""
        params = self._provider_params(provider, model, messages, options)
        answer = await self._follow("provider.stream", params, StreamFeed(), on_event)
        return self._checked(replies.Completion, answer).model_dump()

    async def invoke_command(
        self, command: str, args: Sequence[str] = (), on_event: OnEvent | None = None
    ) -> Any:
        """Run a declared slash command. Its output goes to `on_event`, or to `notifications`."""
        self._check_declared("command", command, self._plugin.manifest.interactive_commands)
        words = [arguments.text("each argument", word) for word in listed("args", args)]
        request_id = os.urandom(8).hex()
        params = {"command": command, "args": words, "request_id": request_id}
        if on_event is None:
            return cleaned(await self._call("command.invoke", params))
        feed = CommandFeed(request_id)
        return cleaned(await self._follow("command.invoke", params, feed, on_event))

    async def sidecar_spawn_args(self) -> Json:
        """The `args` and `language` that it wants for its sidecar, which you must sandbox too."""
        answer = await self._call("sidecar.spawn_args", None)
        return self._checked(replies.SidecarArguments, answer or {}).model_dump()

    async def settings_editor_open(self, category: str, field: str) -> Any:
        return await self._edit("open", category=category, field=field)

    async def settings_editor_key(self, category: str, field: str, key: str) -> Any:
        return await self._edit("key", category=category, field=field, key=key)

    async def settings_editor_commit(self, category: str, field: str, value: Any) -> Any:
        return await self._edit("commit", category=category, field=field, value=value)

    async def get_info(self) -> Json | None:
        """Its `build`, `capabilities` and `models`; None if it is not running. Never starts it."""

        async def ask() -> Json | None:
            lease = self._leases.held.get(self._key)
            if not (child := lease and lease.serving):
                return None
            try:
                answer = await child.request("info.get", None, self._leases.timeouts["info.get"])
            except ExtensionError as error:
                raise ExtensionError(f"extension {self.id}: {error}") from None
            return self._checked(replies.Info, cleaned(answer)).model_dump()

        return await on_hub(ask)

    async def notifications(self, timeout: float | None = 0) -> list[Json]:
        """Take what it has announced, waiting up to `timeout` for there to be any."""
        seconds = arguments.seconds(timeout)
        return await on_hub(lambda: self._leases.take_notices(self._key, seconds))

    async def lifecycle_snapshot(self) -> Json:
        """Its health, restart count, process and last error, all of one moment."""

        async def look() -> Json:
            lease, notices = self._leases.held.get(self._key), self._leases.notices.get(self._key)
            return {
                "id": self.id,
                "session": self._key[0],
                "health": lease.health if lease else "loaded",
                "restart_count": lease.restarts if lease else 0,
                "pid": lease.serving.pid if lease and lease.serving else None,
                "last_error": lease and lease.last_error,
                "log": clean(decode(lease.child.log)) if lease and lease.child else "",
                "dropped_notifications": notices.dropped if notices else 0,
            }

        return await on_hub(look)

    async def health(self) -> Health:
        health: Health = (await self.lifecycle_snapshot())["health"]
        return health

    async def restart_count(self) -> int:
        return int((await self.lifecycle_snapshot())["restart_count"])

    async def shutdown(self) -> None:
        """End its process in every session, and forget its failures. It stays registered."""
        await on_hub(lambda: self._leases.end(lambda key: key[1] is self._plugin), shield=True)

    async def _call(self, method: str, params: object) -> Any:
        sent = plain(params)
        return await on_hub(lambda: self._leases.call(self._key, method, sent))

    async def _edit(self, step: str, **params: Any) -> Any:
        return cleaned(await self._call(f"settings.editor.{step}", params))

    async def _follow(self, method: str, params: Json, feed: Feed, on_event: OnEvent) -> Any:
        """The call runs on the hub, and `on_event` where the caller is."""
        if not callable(on_event):
            raise UsageError(f"on_event must be a function of one event, not {on_event!r}")
        sent = plain(params)
        calls: list[asyncio.Task[Any]] = []

        async def begin() -> None:
            calls.append(in_background(self._leases.call(self._key, method, sent, feed)))
            calls[0].add_done_callback(lambda _: feed.end())

        async def abandon() -> None:
            for call in calls:
                call.cancel()
            await asyncio.gather(*calls, return_exceptions=True)

        try:
            await on_hub(begin)
            while events := await on_hub(feed.take):
                for event in events:
                    if inspect.isawaitable(outcome := on_event(event)):
                        await outcome
        except BaseException:
            await on_hub(abandon, shield=True)
            raise
        return calls[0].result()

    def _provider_params(
        self, provider: str, model: str, messages: Sequence[Json], options: Json
    ) -> Json:
        declared = {each.id: each.models for each in self._plugin.extension.offer.providers}
        self._check_declared("provider", provider, list(declared))
        self._check_declared("model", model, [each.id for each in declared[provider]])
        if odd := options.keys() - _PROVIDER_DEFAULTS.keys():
            raise UsageError(f"{min(odd)} is not an option; use {', '.join(_PROVIDER_DEFAULTS)}")
        names = {"provider_id": provider, "model_id": model}
        names["model"] = f"{self.id}:{provider}:{model}"
        return {**names, "messages": messages, **_PROVIDER_DEFAULTS, **options}

    def _check_declared(self, what: str, name: str, declared: Sequence[str]) -> None:
        if name not in declared:
            raise ExtensionError(
                f"extension {self.id}: its manifest declares no {what} {name!r:.80}. "
                f"It declares: {', '.join(declared[:20]) or 'none'}."
            )

    def _checked(self, shape: type[S], answer: object) -> S:
        return checked(shape, answer, f"extension {self.id}: its answer is invalid")
