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
from fumehood.agents.extensions.inbox import CommandFeed, Feed, StreamFeed
from fumehood.agents.extensions.json_checks import JsonObject, S, checked, cleaned, json_copy
from fumehood.agents.extensions.lease import Health
from fumehood.agents.extensions.lease_table import Leases
from fumehood.agents.extensions.plugin import Plugin
from fumehood.api import arguments
from fumehood.base.hub.bridge import on_hub
from fumehood.base.hub.loop import in_background
from fumehood.base.text import clean, decode
from fumehood.policies.errors import UsageError

OnEvent = Callable[[JsonObject], object]
"""Gets each event of an extension's call as it comes. In the async API it may be async."""

_PROVIDER_DEFAULTS: JsonObject = {
    "system_prompt": None,
    "tools": [],
    "temperature": None,
    "max_tokens": None,
    "thinking_budget": 0,
}
_log = logging.getLogger("fumehood.extensions")


class AsyncLazyExtensionHandler:
    """One registered extension, in one session, for asyncio and trio.

    It has no process until its first authorised use. Get one from `AsyncLeaseManager.register`.
    """

    def __init__(self, leases: Leases, plugin: Plugin, session: str) -> None:
        self._leases, self._plugin = leases, plugin
        self._key = (arguments.text("a session", session), plugin)

    def __repr__(self) -> str:
        return f"<extension {self.id} in session {self._key[0]!r}>"

    @property
    def id(self) -> str:
        """The name in its manifest."""
        return self._plugin.id

    @property
    def manifest(self) -> JsonObject:
        """What it declares, with defaults filled in and escape codes removed."""
        return dict(cleaned(self._plugin.manifest.model_dump()))

    @property
    def settings(self) -> JsonObject:
        """A copy of its settings now, to save and give to `register` another time."""
        return copy.deepcopy(self._plugin.services.settings)

    @property
    def memory(self) -> list[JsonObject]:
        """A copy of its stored records, to save and give to `register` another time."""
        return copy.deepcopy(list(self._plugin.services.memory))

    def for_session(self, session: str) -> "AsyncLazyExtensionHandler":
        """Use the same extension in another session, with a process of its own.

        Args:
            session: The session's name. The handler from `register` has `default`.

        Returns:
            A handler for that session.
        """
        return AsyncLazyExtensionHandler(self._leases, self._plugin, session)

    async def handle(self, kind: str, /, **fields: Any) -> JsonObject:
        """Give it a hook event, if one of its subscriptions matches.

        Args:
            kind: The hook, such as `before_tool_call`.
            **fields: Any of `tool_name`, `tool_runtime_name`, `tool_input`, `tool_output`,
                `message`, `transcript`, `session_id` and `data`.

        Returns:
            The action to take, such as `{"action": "block", "reason": ...}`. It is `continue` if
            the extension fails, or answers with an action that it may not take.

        Raises:
            UsageError: The hook or a field is unknown.
        """
        event, permissions = hooks.event_of(kind, json_copy(fields)), self._plugin.permissions
        if not any(subscription.matches(event) for subscription in self._plugin.extension.hooks):
            return hooks.proceed()
        try:
            answer = await self._call("hook.handle", hooks.redacted(event, permissions))
        except ExtensionError as error:
            _log.warning("%s goes on without %s", kind, error)
            return hooks.proceed()
        return hooks.permitted(answer, kind, permissions)

    async def call_tool(self, name: str, input: JsonObject | None = None) -> str:
        """Call one of its tools. The call is never sent twice, even after a crash.

        Args:
            name: The tool's name, alone or as `ID:name`.
            input: The tool's arguments.

        Returns:
            The tool's text as it came, or its answer as JSON.

        Raises:
            ExtensionError: It declares no such tool, could not start, failed, or did not answer in
                time.
        """
        name = arguments.text("a tool's name", name).removeprefix(f"{self.id}:")
        self._check_declared("tool", name, [t.name for t in self._plugin.extension.declared.tools])
        answer = await self._call("tool.call", {"name": name, "input": input or {}})
        text = answer.get("content") if isinstance(answer, dict) else answer
        return text if isinstance(text, str) else json.dumps(answer, ensure_ascii=False)

    async def provider_complete(
        self, /, provider: str, model: str, messages: Sequence[JsonObject], **options: Any
    ) -> JsonObject:
        """Ask one of its models for a whole answer.

        Args:
            provider: The id of a provider that it declares.
            model: The id of one of that provider's models.
            messages: The conversation so far.
            **options: Any of `system_prompt`, `tools`, `temperature`, `max_tokens` and
                `thinking_budget`.

        Returns:
            The answer's `content`, `stop_reason` and `usage`.

        Raises:
            ExtensionError: It declares no such provider or model, could not start, failed, or did
                not answer in time.
            UsageError: An option is unknown.
        """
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
        messages: Sequence[JsonObject],
        on_event: OnEvent,
        **options: Any,
    ) -> JsonObject:
        """Ask one of its models for an answer, and follow it as it comes.

        Args:
            provider: The id of a provider that it declares.
            model: The id of one of that provider's models.
            messages: The conversation so far.
            on_event: Called with each event of the stream.
            **options: Any of `system_prompt`, `tools`, `temperature`, `max_tokens` and
                `thinking_budget`.

        Returns:
            The answer's `content`, `stop_reason` and `usage`.

        Raises:
            ExtensionError: It declares no such provider or model, could not start, failed, or did
                not answer in time.
            UsageError: An option is unknown.
        """
        params = self._provider_params(provider, model, messages, options)
        answer = await self._follow("provider.stream", params, StreamFeed(), on_event)
        return self._checked(replies.Completion, answer).model_dump()

    async def invoke_command(
        self, command: str, args: Sequence[str] = (), on_event: OnEvent | None = None
    ) -> Any:
        """Run one of its interactive slash commands.

        Args:
            command: The command's name.
            args: The words after it.
            on_event: Called with each piece of its output. Without it, the output goes to
                `notifications`.

        Returns:
            The command's value, without escape codes.

        Raises:
            ExtensionError: It declares no such command, could not start, failed, or did not answer
                in time.
        """
        self._check_declared("command", command, self._plugin.manifest.interactive_commands)
        words = [arguments.text("each argument", word) for word in arguments.items("args", args)]
        request_id = os.urandom(8).hex()
        params = {"command": command, "args": words, "request_id": request_id}
        if on_event is None:
            return cleaned(await self._call("command.invoke", params))
        feed = CommandFeed(request_id)
        return cleaned(await self._follow("command.invoke", params, feed, on_event))

    async def sidecar_spawn_args(self) -> JsonObject:
        """Ask how it wants its sidecar started.

        Returns:
            `args` and `language`. The extension chose them, so run the sidecar in a sandbox too.

        Raises:
            ExtensionError: It could not start, failed, or did not answer in time.
        """
        answer = await self._call("sidecar.spawn_args", None)
        return self._checked(replies.SidecarArguments, answer or {}).model_dump()

    async def settings_editor_open(self, category: str, field: str) -> Any:
        """Open its editor for one setting.

        Args:
            category: The id of the settings' category.
            field: The setting's key.

        Returns:
            The extension's answer, without escape codes.

        Raises:
            ExtensionError: It could not start, failed, or did not answer in time.
        """
        return await self._edit("open", category=category, field=field)

    async def settings_editor_key(self, category: str, field: str, key: str) -> Any:
        """Pass a key press to its open settings editor.

        Args:
            category: The id of the settings' category.
            field: The setting's key.
            key: The key, such as `Down`.

        Returns:
            The extension's answer, without escape codes.

        Raises:
            ExtensionError: It could not start, failed, or did not answer in time.
        """
        return await self._edit("key", category=category, field=field, key=key)

    async def settings_editor_commit(self, category: str, field: str, value: Any) -> Any:
        """Tell its settings editor which value the user chose.

        Args:
            category: The id of the settings' category.
            field: The setting's key.
            value: The value.

        Returns:
            The extension's answer, without escape codes.

        Raises:
            ExtensionError: It could not start, failed, or did not answer in time.
        """
        return await self._edit("commit", category=category, field=field, value=value)

    async def get_info(self) -> JsonObject | None:
        """Ask its running process about itself. This never starts it.

        Returns:
            Its `build`, `capabilities` and `models`, or None if it is not running.

        Raises:
            ExtensionError: It failed, or did not answer in time.
        """

        async def ask() -> list[Any]:
            lease = self._leases.held.get(self._key)
            if not (child := lease and lease.serving):
                return []
            try:
                return [await child.request("info.get", None, self._leases.timeouts["info.get"])]
            except ExtensionError as error:
                raise ExtensionError(f"extension {self.id}: {error}") from None

        answers = await on_hub(ask)
        return self._checked(replies.Info, cleaned(answers[0])).model_dump() if answers else None

    async def notifications(self, timeout: float | None = 0) -> list[JsonObject]:
        """Take what it has announced in this session. This never starts it.

        Args:
            timeout: The most seconds to wait for there to be any. None waits without end.

        Returns:
            A `method` and its `params` for each, oldest first.
        """
        seconds = arguments.seconds(timeout)
        return await on_hub(lambda: self._leases.take_notifications(self._key, seconds))

    async def lifecycle_snapshot(self) -> JsonObject:
        """Describe its state in this session. This never starts it.

        Returns:
            `id`, `session`, `health`, `restart_count`, `pid`, `last_error`,
            `dropped_notifications`, and `log`, which is the end of its stderr.
        """

        async def look() -> JsonObject:
            lease, notifications = (
                self._leases.held.get(self._key),
                self._leases.notifications.get(self._key),
            )
            return {
                "id": self.id,
                "session": self._key[0],
                "health": lease.health if lease else "loaded",
                "restart_count": lease.restarts if lease else 0,
                "pid": lease.serving.pid if lease and lease.serving else None,
                "last_error": lease and lease.last_error,
                "log": clean(decode(lease.child.log)) if lease and lease.child else "",
                "dropped_notifications": notifications.dropped if notifications else 0,
            }

        return await on_hub(look)

    async def health(self) -> Health:
        """Tell how its process in this session is doing. This never starts it.

        Returns:
            `loaded` (no process), `running`, `degraded` (it has crashed or missed a timeout),
            `restarting`, `failed_initialize` (the next use tries again), `failed_validation` (it
            differs from its manifest) or `failed` (it stays stopped until `shutdown`).
        """
        health: Health = (await self.lifecycle_snapshot())["health"]
        return health

    async def restart_count(self) -> int:
        """Count the restarts of its process in this session.

        Returns:
            The count since it was last shut down or ended for being idle.
        """
        return int((await self.lifecycle_snapshot())["restart_count"])

    async def shutdown(self) -> None:
        """End its process in every session, and forget its failures. It stays registered."""
        await on_hub(lambda: self._leases.end(lambda key: key[1] is self._plugin), shield=True)

    async def _call(self, method: str, params: object) -> Any:
        sent = json_copy(params)
        return await on_hub(lambda: self._leases.call(self._key, method, sent))

    async def _edit(self, step: str, **params: Any) -> Any:
        return cleaned(await self._call(f"settings.editor.{step}", params))

    async def _follow(self, method: str, params: JsonObject, feed: Feed, on_event: OnEvent) -> Any:
        """Make a call on the hub, and run `on_event` for each event in the caller's context."""
        if not callable(on_event):
            raise UsageError(f"on_event must be a function of one event, not {on_event!r}")
        sent = json_copy(params)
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
        self, provider: str, model: str, messages: Sequence[JsonObject], options: JsonObject
    ) -> JsonObject:
        declared = {each.id: each.models for each in self._plugin.extension.declared.providers}
        self._check_declared("provider", provider, list(declared))
        self._check_declared("model", model, [each.id for each in declared[provider]])
        if unknown := options.keys() - _PROVIDER_DEFAULTS.keys():
            raise UsageError(
                f"{min(unknown)} is not an option; use {', '.join(_PROVIDER_DEFAULTS)}"
            )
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
