"""The hook that checks a tool call against the policy's command rules."""

import asyncio
import time

from fumehood.agents.jsonrpc.framing import Message
from fumehood.agents.servers.service import ToolService
from fumehood.api.approval import AskTarget
from fumehood.policies.commands import judge

_HOST_TOOLS = ("bash", "shell_start")
_OWN_TOOLS = ("run_command", "shell_run")
_HOOK_SECONDS = 4.0  # after 5 seconds, synaps runs the call without asking the user
_CONSENT_SECONDS = 600.0
_CONSENTS_KEPT = 64

Command = str | list[str]


class RulesHook:
    """Judges tool calls.

    After a `confirm`, synaps sends the call only if the user agrees, so the call's arrival counts
    as consent.
    """

    def __init__(self, service: ToolService, plugin_id: str) -> None:
        self._service = service
        self.plugin_id = plugin_id
        self._asked: dict[str, float] = {}

    async def handle(self, event: Message) -> Message:
        began = time.monotonic()
        tool = str(event.get("tool_runtime_name") or event.get("tool_name"))
        is_own = tool in (f"{self.plugin_id}:{name}" for name in _OWN_TOOLS)
        is_judged = is_own or tool in _HOST_TOOLS
        command = _command(event.get("tool_input"), is_own) if is_judged else None
        if event.get("kind") != "before_tool_call" or not command:
            return {"action": "continue"}
        self._asked.pop(repr(command), None)  # an earlier, unused question was declined
        verdict = await asyncio.to_thread(judge, self._service.policy.commands, command)
        if verdict.decision == "allow":
            return {"action": "continue"}
        if verdict.decision == "deny":
            reason = f"fumehood's policy does not allow {verdict.target!r} ({verdict.setting})"
            return {"action": "block", "reason": reason}
        if is_own and time.monotonic() - began < _HOOK_SECONDS:
            self._asked[repr(command)] = began
            self._asked = dict(list(self._asked.items())[-_CONSENTS_KEPT:])
        return {"action": "confirm", "message": f"fumehood's policy asks: run {verdict.target!r}?"}

    def consents(self, command: Command, target: AskTarget) -> bool | None:
        """True once for each time that the user was asked about this very command."""
        if target.kind != "command":  # synaps cannot ask during a call
            return None
        asked = self._asked.pop(repr(command), None)
        return asked is not None and time.monotonic() - asked < _CONSENT_SECONDS


def _command(tool_input: object, takes_args: bool) -> Command | None:
    if not isinstance(tool_input, dict) or not isinstance(
        command := tool_input.get("command"), str
    ):
        return None
    arguments = (
        tool_input.get("args") if takes_args else None
    )  # a stray `args` would make a script be judged as an argv
    return [command, *map(str, arguments)] if isinstance(arguments, list) else command
