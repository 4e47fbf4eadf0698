"""What a plugin does around an agent's runs. Directives and routes are plain JSON."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from fumehood.agents.tools.excerpts import shorten
from fumehood.base.hub.blocking import run_blocking
from fumehood.policies.errors import UsageError

if TYPE_CHECKING:
    from fumehood.agents.sessions.session import AsyncSessionProcessAdmin

Directives = list[dict[str, Any]]

_ROUTES = {"stop": "cancel_run", "timer": "report_endings", "tool_result": "report_endings"}
_LONGEST_MESSAGE = 500


class Lifecycle:
    """Each hook blocks, and has an async twin whose name starts with `a`."""

    name = "fumehood-process"

    def _session(self) -> "AsyncSessionProcessAdmin":
        raise NotImplementedError

    def signal_routes(self) -> list[dict[str, Any]]:
        """The agent's signals that it wants. Pass each to `on_event`, by its kind or its action."""
        return [{"kind": kind, "action": action, "priority": 0} for kind, action in _ROUTES.items()]

    def before_run(self) -> Directives:
        """Begin a run, and tell which background processes have ended since the last hook."""
        return run_blocking(self.abefore_run())

    def on_user_message(self, message: object = None) -> Directives:
        """Tell which background processes have ended since the last hook."""
        return run_blocking(self.aon_user_message(message))

    def on_event(self, event: Mapping[str, Any]) -> Directives:
        """Act on an event whose `type` has a route. Others are passed over."""
        return run_blocking(self.aon_event(event))

    def after_run(self, *, aborted: bool = False) -> Directives:
        """End a run. If it was aborted, cancel what it started; else that goes on."""
        return run_blocking(self.aafter_run(aborted=aborted))

    async def abefore_run(self) -> Directives:
        await self._session()._party.begin_run()
        return await self._report_endings()

    async def aon_user_message(self, message: object = None) -> Directives:
        return await self._report_endings()

    async def aon_event(self, event: Mapping[str, Any]) -> Directives:
        if not isinstance(event, Mapping) or not isinstance(event.get("type"), str):
            raise UsageError(f'an event is a dict such as {{"type": "stop"}}, not {event!r:.80}')
        action = _ROUTES.get(event["type"], event["type"])
        if action not in _ROUTES.values():
            return []
        refusals = await self._cancel_run() if action == "cancel_run" else []
        return refusals + await self._report_endings()

    async def aafter_run(self, *, aborted: bool = False) -> Directives:
        refusals = await self._cancel_run() if aborted else []
        await self._session()._party.end_run()
        return refusals + await self._report_endings()

    async def _cancel_run(self) -> Directives:
        from fumehood.agents.sessions.values import CancelDeniedError

        admin, refusals = self._session(), []
        for info in await admin._party.alive_from_run():
            try:
                await admin.cancel(info.process_id, reason="its run was aborted")
            except CancelDeniedError as error:
                refusals.append(_emit("cancel_denied", info.process_id, info.status, str(error)))
        return refusals

    async def _report_endings(self) -> Directives:
        directives = []
        for outcome in await self._session().take_wakes():
            handle, how = outcome.handle, shorten(outcome.message, _LONGEST_MESSAGE)
            text = f"Background process {handle.process_id} ended ({handle.status}): {how}"
            directives.append(_emit("process_ended", handle.process_id, handle.status, text))
        return directives


def _emit(kind: str, process_id: str, status: str, text: str) -> dict[str, Any]:
    event = {"type": kind, "process_id": process_id, "status": status, "text": text}
    return {"type": "emit", "event": event}
