"""The extension that has the tools.

synaps restarts an extension that answers with a JSON-RPC error, which would end the sandbox. So a
known method reports its failures in its result.
"""

import asyncio
from collections.abc import Callable
from importlib.metadata import version

from fumehood.agents.jsonrpc import framing
from fumehood.agents.jsonrpc.framing import Message
from fumehood.agents.servers.service import ToolService, explain, log
from fumehood.agents.servers.synaps import slash
from fumehood.agents.servers.synaps.editor import FIELD, PolicyOf, PresetEditor
from fumehood.agents.servers.synaps.installing import shortcomings
from fumehood.agents.servers.synaps.manifest import NAME, PROTOCOL
from fumehood.agents.servers.synaps.responder import Methods, Responder
from fumehood.agents.servers.synaps.rules import RulesHook, unjudged
from fumehood.agents.servers.wire import Wire
from fumehood.policies.errors import FumehoodError

CALL_SECONDS = 115.0  # synaps stops waiting after 120, and has no way to cancel


class Server:
    """Serves the tools of the service that `open_service` makes once the settings have come."""

    def __init__(self, open_service: Callable[[], ToolService], policy_of: PolicyOf) -> None:
        self._open_service, self._policy_of = open_service, policy_of
        self._service: ToolService | None = None

    async def serve(self, wire: Wire) -> None:
        def load() -> Methods:
            self._service = self._open_service()
            return _SynapsExtension(self._service, self._policy_of, wire).methods

        await Responder(wire, load).serve()

    async def close(self) -> None:
        if self._service:
            await self._service.close()


class _SynapsExtension:
    def __init__(self, service: ToolService, policy_of: PolicyOf, wire: Wire) -> None:
        self._service, self._wire = service, wire
        self._editor, self._rules = PresetEditor(service, policy_of), RulesHook(service, NAME)
        service.on_ask = self._rules.consents
        self._warnings = shortcomings(service.policy)
        for warning in self._warnings:
            log.warning(warning)
        self.methods: Methods = {
            "initialize": self._initialize,
            "tool.call": self._call,
            "hook.handle": self._hook,
            "command.invoke": self._command,
            "info.get": self._info,
            "settings.editor.open": self._editor.open,
            "settings.editor.key": self._editor.key,
            "settings.editor.commit": self._editor.commit,
        }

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
            return unjudged(explain(error))

    async def _command(self, params: Message) -> Message:
        events = await slash.invoke(self._service, params.get("args"))
        request_id = str(params.get("request_id"))[: framing.HEAD]
        warnings = ({"kind": "system", "content": text} for text in self._warnings)
        for event in (*events, *warnings, {"kind": "done"}):
            output = {"request_id": request_id, "event": event}
            await self._wire.send(framing.encode(framing.notification("command.output", output)))
        return {"ok": all(event["kind"] != "error" for event in events)}

    async def _info(self, params: Message) -> Message:
        build = {"backend": self._service.config.runtime, "version": version("fumehood")}
        features = [tool.name for tool in self._service.tools]
        return {"build": {**build, "features": features}, "capabilities": [], "models": []}
