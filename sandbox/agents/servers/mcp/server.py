"""The tools as a Model Context Protocol server, on the official SDK."""

import json
from collections.abc import AsyncIterator
from importlib.metadata import version
from typing import Any, cast

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from fumehood.agents.jsonrpc import framing
from fumehood.agents.servers.mcp.calls import Calls
from fumehood.agents.servers.service import GUIDANCE, ToolService
from fumehood.agents.servers.wire import Wire
from fumehood.agents.tools.definition import Tool


async def serve(service: ToolService, wire: Wire) -> None:
    network = service.policy.network
    has_network = network.mode == "open" or bool(network.allow or network.ask)

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_listed(tool, has_network) for tool in service.tools])

    server = Server(
        "fumehood",
        version=version("fumehood"),
        instructions=GUIDANCE,
        on_list_tools=list_tools,
        on_call_tool=Calls(service).call_tool,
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
