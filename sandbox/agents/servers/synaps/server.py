"""Answers synaps's requests.

synaps restarts an extension that answers with a JSON-RPC error, which would end the sandbox. So a
known method reports its failures in its result.
"""

import asyncio
from collections.abc import Awaitable, Callable
from importlib.metadata import version

from fumehood.agents.jsonrpc import framing
from fumehood.agents.jsonrpc.framing import Fault, Message
from fumehood.agents.servers.service import ToolService, explain, log
from fumehood.agents.servers.synaps import slash
from fumehood.agents.servers.synaps.editor import FIELD, PolicyOf, PresetEditor
from fumehood.agents.servers.synaps.manifest import NAME, PROTOCOL
from fumehood.agents.servers.synaps.rules import RulesHook
from fumehood.agents.servers.wire import Wire
from fumehood.policies.errors import FumehoodError

CALL_SECONDS = 115.0  # synaps stops waiting after 120, and has no way to cancel

# These can be slow. The rest are answered in their turn, so a later request sees their effect.
_CONCURRENT = ("tool.call", "command.invoke")


async def serve(service: ToolService, policy_of: PolicyOf, wire: Wire) -> None:
    await _SynapsExtension(service, policy_of, wire).serve()


class _SynapsExtension:
    def __init__(self, service: ToolService, policy_of: PolicyOf, wire: Wire) -> None:
        self._service, self._wire = service, wire
        self._editor, self._rules = PresetEditor(service, policy_of), RulesHook(service, NAME)
        service.on_ask = self._rules.consents
        self._answering: set[asyncio.Task[None]] = set()
        self._methods: dict[str, Callable[[Message], Awaitable[object]]] = {
            "initialize": self._initialize,
            "tool.call": self._call,
            "hook.handle": self._hook,
            "command.invoke": self._command,
            "info.get": self._info,
            "settings.editor.open": self._editor.open,
            "settings.editor.key": self._editor.key,
            "settings.editor.commit": self._editor.commit,
        }

    async def serve(self) -> None:
        # synaps limits what it reads, not what it sends.
        async for request in self._wire.messages(framing.Decoder(framing.MAX_LINE)):
            if isinstance(request, Fault):
                await self._send(framing.refusal(request))
            elif request.get("method") == "shutdown":
                if framing.is_id(request.get("id")):
                    await self._send(framing.response(request["id"], None))
                return
            elif "id" in request and not request.keys() & {"result", "error"}:
                await self._take(request)

    async def _take(self, request: Message) -> None:
        number, method = request["id"], request.get("method")
        if not (framing.is_id(number) and isinstance(method, str)):
            number, fault = number if framing.is_id(number) else None, "give an id and a method"
            await self._send(framing.error_response(number, framing.INVALID_REQUEST, fault))
        elif method not in self._methods:
            fault = f"there is no method {method!r:.80}"
            await self._send(framing.error_response(number, framing.METHOD_NOT_FOUND, fault))
        elif method in _CONCURRENT:
            answering = asyncio.create_task(self._answer(request))
            self._answering.add(answering)
            answering.add_done_callback(self._answering.discard)
        else:
            await self._answer(request)

    async def _answer(self, request: Message) -> None:
        number, params = request["id"], request.get("params")
        try:
            result = await self._methods[request["method"]](
                params if isinstance(params, dict) else {}
            )
            await self._send(framing.response(number, result))
        except Exception as error:
            await self._send(framing.error_response(number, framing.INTERNAL_ERROR, explain(error)))

    async def _initialize(self, params: Message) -> Message:
        self._rules.plugin_id = str(params.get("plugin_id") or NAME)
        if isinstance(config := params.get("config"), dict) and config.get(FIELD):
            try:
                await self._editor.choose(config[FIELD])
            except FumehoodError as error:
                log.warning(f"the saved preset is not used: {error}")
        tools = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.input_schema}
            for tool in self._service.tools
        ]
        return {"protocol_version": PROTOCOL, "capabilities": {"tools": tools}}

    async def _call(self, params: Message) -> Message:
        """Call a tool. synaps reads no error flag, so an error's text starts with "Error:"."""
        call = self._service.call(params.get("name"), params.get("input"))
        _, late = await asyncio.wait([call], timeout=CALL_SECONDS)
        if late:
            call.cancel()
            await asyncio.wait([call])
        if not call.cancelled():
            result = call.result()
            return {"content": f"Error: {result.text}" if result.is_error else result.text}
        why = f"synaps allows {CALL_SECONDS:g} s. Start a long command with wait=false"
        return {
            "content": f"Error: the call was cancelled: {why if late else 'its sandbox ended'}."
        }

    async def _hook(self, event: Message) -> Message:
        try:
            return await self._rules.handle(event)
        except Exception as error:  # on an error response, synaps would run the call
            return {"action": "block", "reason": f"fumehood cannot judge it: {explain(error)}"}

    async def _command(self, params: Message) -> Message:
        events = await slash.invoke(self._service, params.get("args"))
        request_id = str(params.get("request_id"))[: framing.HEAD]
        for event in (*events, {"kind": "done"}):
            output = {"request_id": request_id, "event": event}
            await self._send(framing.notification("command.output", output))
        return {"ok": all(event["kind"] != "error" for event in events)}

    async def _info(self, params: Message) -> Message:
        build = {"backend": self._service.config.runtime, "version": version("fumehood")}
        features = [tool.name for tool in self._service.tools]
        return {"build": {**build, "features": features}, "capabilities": [], "models": []}

    async def _send(self, message: Message) -> None:
        await self._wire.send(framing.encode(message))
