"""Reads synaps's requests, and answers each by its method."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping

from fumehood.agents.jsonrpc import framing
from fumehood.agents.jsonrpc.framing import Fault, Message
from fumehood.agents.servers.service import explain
from fumehood.agents.servers.synaps import variables
from fumehood.agents.servers.wire import Wire

Methods = Mapping[str, Callable[[Message], Awaitable[object]]]

# These can be slow. The rest are answered in their turn, so a later request sees their effect.
_CONCURRENT = ("tool.call", "command.invoke")


class Responder:
    """`load` is called at the first request, since only `initialize` brings the settings."""

    def __init__(self, wire: Wire, load: Callable[[], Methods]) -> None:
        self._wire, self._load = wire, load
        self._methods: Methods = {}
        self._answering: set[asyncio.Task[None]] = set()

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
        number, method, params = request["id"], request.get("method"), request.get("params")
        if not (framing.is_id(number) and isinstance(method, str)):
            number, fault = number if framing.is_id(number) else None, "give an id and a method"
            await self._send(framing.error_response(number, framing.INVALID_REQUEST, fault))
            return
        answer = self._answer(number, method, params if isinstance(params, dict) else {})
        if method in _CONCURRENT:
            answering = asyncio.create_task(answer)
            self._answering.add(answering)
            answering.add_done_callback(self._answering.discard)
        else:
            await answer

    async def _answer(self, number: int | str, method: str, params: Message) -> None:
        try:
            if not self._methods:
                variables.adopt(params.get("config") if method == "initialize" else None)
                self._methods = self._load()
            if method in self._methods:
                await self._send(framing.response(number, await self._methods[method](params)))
            else:
                fault = f"there is no method {method!r:.80}"
                await self._send(framing.error_response(number, framing.METHOD_NOT_FOUND, fault))
        except Exception as error:
            await self._send(framing.error_response(number, framing.INTERNAL_ERROR, explain(error)))

    async def _send(self, message: Message) -> None:
        await self._wire.send(framing.encode(message))
