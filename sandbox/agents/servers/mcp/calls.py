"""An MCP client's tool calls, with their progress and the questions that they return."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.session import ServerSession

from fumehood.agents.servers.live_output import LiveText
from fumehood.agents.servers.mcp.asking import Elicitor
from fumehood.agents.servers.mcp.held import HeldOffers
from fumehood.agents.servers.service import ToolService
from fumehood.agents.tools.result import ToolResult, failure
from fumehood.api.context import AsyncSandboxContext
from fumehood.base.results import Chunk

_PROGRESS_SECONDS = 0.2
_HEARTBEAT_SECONDS = 5.0  # clients may extend their timeout at each notification
_PROGRESS_CHARACTERS = 1000
MAX_ROUNDS = 9  # of questions in one call; the official clients give up after ten
_PAUSE_SECONDS = 900.0  # then a call whose question was never answered is cancelled


@dataclass
class _Call:
    task: "asyncio.Task[ToolResult]"
    progress: "_Progress"
    rounds: int = 0
    questions: Sequence[str] = ()  # the keys of those that it last returned


class Calls:
    """Carries out tool calls. One that returns a question goes on, and waits to be repeated."""

    def __init__(self, service: ToolService) -> None:
        self._service, self._elicitor = service, Elicitor()
        self._paused: dict[str, tuple[_Call, asyncio.TimerHandle]] = {}
        self._held = HeldOffers(self._elicitor)
        if not service.manage_only:
            service.on_ask, service.around_call = self._elicitor.on_ask, self._offering_held

    async def _offering_held(
        self, box: AsyncSandboxContext, call: Callable[[], Awaitable[ToolResult]]
    ) -> ToolResult:
        if not self._elicitor.can_ask:
            return await call()
        await self._held.before_call(box)
        result = await call()
        outcome = await self._held.after_call(box)
        return replace(result, text=f"{result.text}\n{outcome}") if outcome else result

    async def call_tool(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        self._elicitor.session = context.session
        if params.request_state is None:
            progress = _Progress()
            call = _Call(self._service.call(params.name, params.arguments, progress.take), progress)
        elif params.request_state in self._paused:
            call = self._resume(params.request_state)
            replies = params.input_responses or {}
            self._elicitor.settle({key: replies.get(key) for key in call.questions})
        else:
            return _returned(failure("this call's question has lapsed; make the call anew"))
        try:
            while not (questions := self._questions_for(call)) and not call.task.done():
                if not (await asyncio.wait([call.task], timeout=_PROGRESS_SECONDS))[0]:
                    await call.progress.report(context.session)
        except BaseException:
            call.task.cancel()  # it is its own task, so the SDK cannot also cancel the kill
            raise
        if questions:
            state = self._pause(call)
            return types.InputRequiredResult(input_requests={**questions}, request_state=state)
        is_closing = call.task.cancelled()
        return _returned(failure("the server is closing") if is_closing else call.task.result())

    def _questions_for(self, call: _Call) -> dict[str, types.ElicitRequest]:
        questions = self._elicitor.take_unsent()
        if call.rounds == MAX_ROUNDS:
            self._elicitor.settle(dict.fromkeys(questions))
            return {}
        call.questions = list(questions)
        return questions

    def _pause(self, call: _Call) -> str:
        state = secrets.token_hex(16)
        lapse = asyncio.get_running_loop().call_later(
            _PAUSE_SECONDS, lambda: self._resume(state).task.cancel()
        )
        call.rounds += 1
        self._paused[state] = (call, lapse)
        return state

    def _resume(self, state: str) -> _Call:
        call, lapse = self._paused.pop(state)
        lapse.cancel()
        return call


def _returned(result: ToolResult) -> types.CallToolResult:
    pictures = (types.ImageContent(data=p.base64, mime_type=p.media_type) for p in result.pictures)
    return types.CallToolResult(
        content=[types.TextContent(text=result.text), *pictures],
        structured_content=result.data,
        is_error=result.is_error,
    )


class _Progress:
    """Reports a call's progress: the elapsed seconds, with the newest output as the message."""

    def __init__(self) -> None:
        self._live, self._unreported = LiveText(), ""
        self._started = self._reported = time.monotonic()

    def take(self, chunk: Chunk) -> None:
        self._unreported = (self._unreported + self._live.feed(chunk))[-_PROGRESS_CHARACTERS:]

    async def report(self, session: ServerSession) -> None:
        now = time.monotonic()
        if self._unreported or now - self._reported >= _HEARTBEAT_SECONDS:
            text, self._unreported, self._reported = self._unreported, "", now
            await session.report_progress(round(now - self._started, 3), None, text or None)
