"""What a plugin does around an agent's runs. Directives and routes are plain JSON."""

from collections.abc import Mapping
from typing import Any

from fumehood.agents.sessions.session import AsyncSessionProcessAdmin
from fumehood.agents.sessions.values import CancelDeniedError
from fumehood.agents.tools.excerpts import shorten
from fumehood.base.hub.blocking import run_blocking
from fumehood.policies.errors import UsageError

_ROUTES = {"stop": "cancel_run", "timer": "report_endings", "tool_result": "report_endings"}
_LONGEST_MESSAGE = 500


class Lifecycle:
    """Each hook blocks, and has an async twin whose name starts with `a`."""

    name = "fumehood-process"

    def _session(self) -> AsyncSessionProcessAdmin:
        raise NotImplementedError

    def signal_routes(self) -> list[dict[str, Any]]:
        """List the agent's events that `on_event` acts on.

        Returns:
            A `{kind, action, priority}` for each of `stop`, `timer` and `tool_result`.
        """
        return [{"kind": kind, "action": action, "priority": 0} for kind, action in _ROUTES.items()]

    def before_run(self) -> list[dict[str, Any]]:
        """Begin a run, and report the background processes that have ended.

        Returns:
            Directives for the agent, each `{"type": "emit", "event": {...}}`.
        """
        return run_blocking(self.abefore_run())

    def on_user_message(self, message: object = None) -> list[dict[str, Any]]:
        """Report the background processes that have ended.

        Args:
            message: The user's message. It is not read.

        Returns:
            Directives for the agent, each `{"type": "emit", "event": {...}}`.
        """
        return run_blocking(self.aon_user_message(message))

    def on_event(self, event: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Act on one of the agent's events.

        Args:
            event: A dict whose `type` is a kind or an action of `signal_routes`. Other types are
                ignored.

        Returns:
            Directives for the agent, each `{"type": "emit", "event": {...}}`.

        Raises:
            UsageError: The event has no `type`.
        """
        return run_blocking(self.aon_event(event))

    def after_run(self, *, aborted: bool = False) -> list[dict[str, Any]]:
        """End a run, and report the background processes that have ended.

        Args:
            aborted: Whether to cancel what the run started. Otherwise that goes on.

        Returns:
            Directives for the agent, each `{"type": "emit", "event": {...}}`.
        """
        return run_blocking(self.aafter_run(aborted=aborted))

    async def abefore_run(self) -> list[dict[str, Any]]:
        """As `before_run`, from asyncio or trio.

        Returns:
            Directives for the agent, each `{"type": "emit", "event": {...}}`.
        """
        await self._session().client.begin_run()
        return await self._report_endings()

    async def aon_user_message(self, message: object = None) -> list[dict[str, Any]]:
        """As `on_user_message`, from asyncio or trio.

        Args:
            message: The user's message. It is not read.

        Returns:
            Directives for the agent, each `{"type": "emit", "event": {...}}`.
        """
        return await self._report_endings()

    async def aon_event(self, event: Mapping[str, Any]) -> list[dict[str, Any]]:
        """As `on_event`, from asyncio or trio.

        Args:
            event: A dict whose `type` is a kind or an action of `signal_routes`. Other types are
                ignored.

        Returns:
            Directives for the agent, each `{"type": "emit", "event": {...}}`.

        Raises:
            UsageError: The event has no `type`.
        """
        if not isinstance(event, Mapping) or not isinstance(event.get("type"), str):
            raise UsageError(f'an event is a dict such as {{"type": "stop"}}, not {event!r:.80}')
        action = _ROUTES.get(event["type"], event["type"])
        if action not in _ROUTES.values():
            return []
        refusals = await self._cancel_run() if action == "cancel_run" else []
        return refusals + await self._report_endings()

    async def aafter_run(self, *, aborted: bool = False) -> list[dict[str, Any]]:
        """As `after_run`, from asyncio or trio.

        Args:
            aborted: Whether to cancel what the run started. Otherwise that goes on.

        Returns:
            Directives for the agent, each `{"type": "emit", "event": {...}}`.
        """
        refusals = await self._cancel_run() if aborted else []
        await self._session().client.end_run()
        return refusals + await self._report_endings()

    async def _cancel_run(self) -> list[dict[str, Any]]:
        admin, refusals = self._session(), []
        for info in await admin.client.alive_from_run():
            try:
                await admin.cancel(info.process_id, reason="its run was aborted")
            except CancelDeniedError as error:
                refusals.append(_emit("cancel_denied", info.process_id, info.status, str(error)))
        return refusals

    async def _report_endings(self) -> list[dict[str, Any]]:
        directives = []
        for outcome in await self._session().take_wakes():
            handle, how = outcome.handle, shorten(outcome.message, _LONGEST_MESSAGE)
            text = f"Background process {handle.process_id} ended ({handle.status}): {how}"
            directives.append(_emit("process_ended", handle.process_id, handle.status, text))
        return directives


def _emit(kind: str, process_id: str, status: str, text: str) -> dict[str, Any]:
    event = {"type": kind, "process_id": process_id, "status": status, "text": text}
    return {"type": "emit", "event": event}
