"""Puts the policy's questions to the person behind an MCP client, by elicitation.

An answer comes only from the client's reply to a question, never from a tool's arguments. Up to the
protocol's 2025 versions a server sends a request for that. Later ones have no such requests: a call
returns the question as its result, and the client repeats the call with the answer.
"""

import asyncio
import contextlib
import secrets
from collections.abc import Mapping
from dataclasses import dataclass

from mcp import types
from mcp.server.session import ServerSession
from mcp.shared.exceptions import MCPError
from pydantic import ValidationError

from fumehood.api.approval import AskTarget, Reply, excerpt, excerpt_lines
from fumehood.base.timeouts import ANSWER_SECONDS

_FIELD = "answer"


@dataclass
class _Waiting:
    request: types.ElicitRequest
    reply: "asyncio.Future[object]"
    is_sent: bool = False


class Elicitor:
    def __init__(self) -> None:
        self.session: ServerSession | None = None  # of the latest call
        self._waiting: dict[str, _Waiting] = {}

    @property
    def can_ask(self) -> bool:
        offers = self.session and self.session.client_capabilities
        modes = offers.elicitation if offers else None
        return modes is not None and (modes.form is not None or modes.url is None)

    async def on_ask(self, command: str | list[str], target: AskTarget) -> Reply:
        if not self.can_ask:
            return None
        if target.kind == "command":
            script = "\n".join(excerpt_lines(command))
            question = f"Run this command?\n{script}\n\nThe policy asks about: "
            return await self.choose(question + excerpt(target), "run", "no") == "run"
        answer = await self.choose(
            f"Let the sandbox connect to {target}?\nRunning: {excerpt(command, 200)}\n\n"
            'Answer "once", "sandbox" for as long as this sandbox lives, or "no".',
            *("once", "sandbox", "no"),
        )
        return "once" if answer == "once" else answer == "sandbox"

    async def choose(self, message: str, *choices: str) -> str | None:
        """The choice that the person made. None if they declined, or gave none in time."""
        field = {"type": "string", "title": "Answer", "enum": list(choices)}
        schema = {"type": "object", "properties": {_FIELD: field}, "required": [_FIELD]}
        form = types.ElicitRequestFormParams(message=message, requested_schema=schema)
        reply = None
        with contextlib.suppress(TimeoutError, MCPError, ValidationError):
            async with asyncio.timeout(ANSWER_SECONDS):
                reply = await self._send(form)
        if not isinstance(reply, types.ElicitResult) or reply.action != "accept":
            return None
        return next((each for each in choices if each == (reply.content or {}).get(_FIELD)), None)

    async def _send(self, form: types.ElicitRequestFormParams) -> object:
        assert self.session
        if self._sends_requests:
            return await self.session.elicit_form(form.message, form.requested_schema)
        key, reply = secrets.token_hex(16), asyncio.get_running_loop().create_future()
        self._waiting[key] = _Waiting(types.ElicitRequest(params=form), reply)
        try:
            return await reply
        finally:
            del self._waiting[key]

    @property
    def _sends_requests(self) -> bool:
        return bool(self.session and self.session.protocol_version < "2026")

    def take_unsent(self) -> dict[str, types.ElicitRequest]:
        """The questions that a call is to return, by their keys."""
        unsent = {key: each for key, each in self._waiting.items() if not each.is_sent}
        for each in unsent.values():
            each.is_sent = True
        return {key: each.request for key, each in unsent.items()}

    def settle(self, replies: Mapping[str, object]) -> None:
        for key, reply in replies.items():
            if (waiting := self._waiting.get(key)) and not waiting.reply.done():
                waiting.reply.set_result(reply)
