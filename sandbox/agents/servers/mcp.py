"""The tools as a Model Context Protocol server, on the official SDK."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from importlib.metadata import version
from typing import Any, cast

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from fumehood.agents.jsonrpc import framing
from fumehood.agents.servers.live_output import LiveText
from fumehood.agents.servers.service import GUIDANCE, ToolService
from fumehood.agents.servers.wire import Wire
from fumehood.agents.tools.definition import Tool
from fumehood.agents.tools.result import failure
from fumehood.base.results import Chunk

_PROGRESS_SECONDS = 0.2
_HEARTBEAT_SECONDS = 5.0  # clients may extend their timeout at each notification
_PROGRESS_CHARACTERS = 1000


async def serve(service: ToolService, wire: Wire) -> None:
    network = service.policy.network
    has_network = network.mode == "open" or (network.mode == "allowlist" and bool(network.allow))

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_listed(tool, has_network) for tool in service.tools])

    async def call_tool(
        context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        progress = _Progress(context)
        call = service.call(params.name, params.arguments, progress.take)
        try:
            while not (await asyncio.wait([call], timeout=_PROGRESS_SECONDS))[0]:
                await progress.report()
        finally:
            call.cancel()  # the call is its own task, so the SDK cannot also cancel the kill
        result = failure("the server is closing") if call.cancelled() else call.result()
        return types.CallToolResult(
            content=[types.TextContent(text=result.text)],
            structured_content=result.data,
            is_error=result.is_error,
        )

    server = Server(
        "fumehood",
        version=version("fumehood"),
        instructions=GUIDANCE,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    lines = cast(Any, _Lines(wire))
    async with stdio_server(lines, lines) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def _listed(tool: Tool, has_network: bool) -> types.Tool:
    return types.Tool(
        name=tool.name,
        title=tool.name.replace("_", " ").capitalize(),
        description=tool.description,
        input_schema=tool.input_schema,
        output_schema=tool.output_schema,
        annotations=types.ToolAnnotations(
            read_only_hint=tool.read_only,
            destructive_hint=tool.destructive,
            open_world_hint=has_network and not tool.read_only,
        ),
    )


class _Progress:
    """Reports a call's progress: the elapsed seconds, with the newest output as the message."""

    def __init__(self, context: ServerRequestContext[Any]) -> None:
        self._session = context.session
        self._live, self._unreported = LiveText(), ""
        self._started = self._reported = time.monotonic()

    def take(self, chunk: Chunk) -> None:
        self._unreported = (self._unreported + self._live.feed(chunk))[-_PROGRESS_CHARACTERS:]

    async def report(self) -> None:
        now = time.monotonic()
        if self._unreported or now - self._reported >= _HEARTBEAT_SECONDS:
            text, self._unreported, self._reported = self._unreported, "", now
            await self._session.report_progress(round(now - self._started, 3), None, text or None)


class _Lines:
    """Replaces the SDK's stdio, which reads lines of any length and cannot be interrupted."""

    def __init__(self, wire: Wire) -> None:
        self._wire = wire

    async def __aiter__(self) -> AsyncIterator[str]:
        async for message in self._wire.messages(framing.LineDecoder()):
            if isinstance(message, framing.Fault):
                await self._wire.send(framing.encode_line(framing.refusal(message)))
            else:
                yield json.dumps(message)

    async def write(self, line: str) -> None:
        await self._wire.send(line.encode())

    async def flush(self) -> None:
        """The wire has no buffer of its own to empty."""
