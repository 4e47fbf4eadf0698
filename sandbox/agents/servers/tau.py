"""The tools as a plugin of tau.

tau matches answers to requests by their order, so each request gets exactly the answer that its
type calls for, however wrong the rest of it is, and anything else gets none.
"""

import asyncio
import contextlib
import json
import re

from fumehood.agents.jsonrpc.framing import Fault, LineDecoder, Message, encode_line
from fumehood.agents.servers.live_output import LiveText
from fumehood.agents.servers.service import GUIDANCE, Caller, ToolService, explain, log
from fumehood.agents.servers.wire import Wire
from fumehood.agents.tools.definition import Tool
from fumehood.agents.tools.result import ToolResult, failure
from fumehood.base.results import Chunk

MAX_STREAMED = 2**20  # characters of one call's output

_TURN_HOOK = "before_agent_start"
_ANSWERED_AS_HOOKS = ("init", "session_start", "hook")
_UNANSWERED = ("idle", "server_response")
_OPENING = re.compile(
    rb'\s*\{\s*"type"\s*:\s*"(\w+)"(?:\s*,\s*"tool_call_id"\s*:\s*("(?:[^"\\]|\\.)*"))?'
)


async def serve(service: ToolService, wire: Wire) -> None:
    service.reports_endings = True
    await _TauPlugin(service, wire).serve()


class _TauPlugin:
    def __init__(self, service: ToolService, wire: Wire) -> None:
        self._service, self._wire = service, wire
        self._last_caller = Caller()
        self._calls: dict[asyncio.Task[ToolResult], str] = {}
        self._answering: set[asyncio.Task[None]] = set()

    async def serve(self) -> None:
        tools = [_listed(tool) for tool in self._service.tools]
        tools[0]["prompt_guidelines"] = [GUIDANCE]
        hooks = ["session_start", _TURN_HOOK]
        await self._send("register", name="fumehood", tools=tools, hooks=hooks, commands=[])
        async for request in self._wire.messages(LineDecoder()):
            if isinstance(request, Fault):
                await self._refuse(request)
            elif request.get("type") == "idle" and self._has_nothing_to_lose():
                return
            else:
                await self._take(request)

    def _has_nothing_to_lose(self) -> bool:
        """Whether the plugin may exit. Even an idle sandbox has files that would be lost."""
        return not self._answering and bool(self._service.name or not self._service.sandboxes)

    async def _take(self, request: Message) -> None:
        kind, call_id = request.get("type"), request.get("tool_call_id")
        if kind == "tool_call" and isinstance(call_id, str):
            await self._start(call_id, request)
        elif kind == "cancel_tool_call":
            for call in [call for call, known in self._calls.items() if known == call_id]:
                del self._calls[call]  # a second cancel must not interrupt the kill
                call.cancel()
        elif kind == "hook":
            await self._send("hook_result", **await self._hook(request))
        elif kind in _ANSWERED_AS_HOOKS:
            self._last_caller = self._caller(request) or self._last_caller
            await self._send("hook_result")
        elif kind not in _UNANSWERED:
            log.warning(
                f"ignored a message of type {kind!r:.60}: it is unknown, or has no tool_call_id"
            )

    async def _refuse(self, fault: Fault) -> None:
        """Answer a malformed line if its start shows its type, since tau would wait for ever."""
        log.warning(f"ignored a line: {fault.reason}")
        opening = _OPENING.match(fault.head)
        if opening and opening[1].decode() in _ANSWERED_AS_HOOKS:
            await self._send("hook_result")
        elif opening and opening[1] == b"tool_call" and opening[2]:
            with contextlib.suppress(ValueError):
                await self._finish(json.loads(opening[2]), failure(fault.reason))

    def _caller(self, request: Message) -> Caller | None:
        """A request's caller. Missing fields come from the last `init` or `session_start`."""
        session, folder = request.get("session_id"), request.get("cwd")
        if not (isinstance(session, str | None) and isinstance(folder, str | None)):
            return None
        last = self._last_caller
        if session not in (None, last.session):
            known = (
                other for other in reversed(self._service.sandboxes) if other.session == session
            )
            last = next(known, Caller(session))
        return Caller(last.session, folder or last.folder)

    async def _hook(self, request: Message) -> Message:
        """Before a turn, tell the model which of its background processes have ended."""
        data = request.get("data")
        if request.get("name") != _TURN_HOOK or not isinstance(data, dict):
            return {}
        sandboxes = [
            s for c, s in self._service.sandboxes.items() if c.session == data.get("session_id")
        ]
        try:
            directives = await sandboxes[-1].plugin.abefore_run() if sandboxes else []
        except Exception as error:
            log.warning(explain(error))
            return {}
        text = "\n".join(directive["event"]["text"] for directive in directives)
        return {"message": {"content": text}} if text else {}

    async def _start(self, call_id: str, request: Message) -> None:
        if (caller := self._caller(request)) is None:
            await self._finish(call_id, failure("session_id and cwd must be strings"))
            return
        live, streamed = LiveText(), 0

        async def stream(chunk: Chunk) -> None:
            nonlocal streamed
            if streamed < MAX_STREAMED and (text := live.feed(chunk)[: MAX_STREAMED - streamed]):
                streamed += len(text)
                if streamed == MAX_STREAMED:
                    text += "\n[... the rest is not streamed ...]\n"
                await self._send("output_delta", tool_call_id=call_id, text=text)

        call = self._service.call(request.get("name"), request.get("arguments"), stream, caller)
        self._calls[call] = call_id
        answering = asyncio.create_task(self._answer(call_id, call))
        self._answering.add(answering)
        answering.add_done_callback(self._answering.discard)

    async def _answer(self, call_id: str, call: "asyncio.Task[ToolResult]") -> None:
        await asyncio.wait([call])
        self._calls.pop(call, None)
        result = failure("The call was cancelled.") if call.cancelled() else call.result()
        await self._finish(call_id, result)

    async def _finish(self, call_id: str, result: ToolResult) -> None:
        content = [{"type": "text", "text": result.text}]
        content += [
            {"type": "image", "data": picture.base64, "mime_type": picture.media_type}
            for picture in result.pictures
        ]
        await self._send(
            "tool_result", tool_call_id=call_id, content=content, is_error=result.is_error
        )

    async def _send(self, kind: str, **fields: object) -> None:
        await self._wire.send(encode_line({"type": kind, **fields}))


def _listed(tool: Tool) -> Message:
    return {
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.input_schema,
        "prompt_snippet": tool.description.partition(". ")[0].removesuffix("."),
    }
