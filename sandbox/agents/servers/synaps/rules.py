"""Checks a tool call against the policy's command rules, for the `before_tool_call` hook."""

import asyncio
import time

from fumehood.agents.jsonrpc.framing import Message
from fumehood.agents.servers.service import ToolService
from fumehood.api.approval import AskTarget
from fumehood.policies.commands import judge
from fumehood.policies.model import Policy

OWN_TOOLS = ("run_command", "shell_run")
_HOST_SHELLS = ("bash", "shell_start")
_SUBAGENTS = ("subagent", "subagent_start", "subagent_resume")  # their calls reach no hook
HOST_TOOLS = (*_HOST_SHELLS, *_SUBAGENTS)
_HOOK_SECONDS = 4.0  # after 5 seconds, synaps runs the call without asking the user
_CONSENT_SECONDS = 600.0
_CONSENTS_KEPT = 64

Command = str | list[str]


def has_rules(policy: Policy) -> bool:
    return bool(policy.commands.allow or policy.commands.ask or policy.commands.deny)


def judge_host_call(policy: Policy, event: Message) -> Message:
    """The hook's answer for one of synaps's own tools, which no sandbox would stop."""
    tool = _tool_of(event)
    if tool in _SUBAGENTS and has_rules(policy):
        message = "fumehood's command rules cannot see a subagent's own shell: start one anyway?"
        return {"action": "confirm", "message": message}
    return _answer(policy, _command(event, takes_args=False) if tool in _HOST_SHELLS else None)


def unjudged(why: str) -> Message:
    return {"action": "block", "reason": f"fumehood cannot judge it: {why}"}


class RulesHook:
    """Asks the user about the extension's own tools. If synaps skips it, the sandbox refuses.

    After a `confirm`, synaps sends the call only if the user agrees, so the call's arrival counts
    as consent.
    """

    def __init__(self, service: ToolService, plugin_id: str) -> None:
        self._service = service
        self.plugin_id = plugin_id
        self._asked: dict[str, float] = {}

    async def handle(self, event: Message) -> Message:
        began, policy = time.monotonic(), self._service.policy
        if _tool_of(event) not in [f"{self.plugin_id}:{name}" for name in OWN_TOOLS]:
            return await asyncio.to_thread(judge_host_call, policy, event)
        command = _command(event, takes_args=True)
        self._asked.pop(repr(command), None)  # an earlier, unused question was declined
        answer = await asyncio.to_thread(_answer, policy, command)
        if answer["action"] == "confirm" and time.monotonic() - began < _HOOK_SECONDS:
            self._asked[repr(command)] = began
            self._asked = dict(list(self._asked.items())[-_CONSENTS_KEPT:])
        return answer

    def consents(self, command: Command, target: AskTarget) -> bool | None:
        """True once for each time that the user was asked about this very command."""
        if target.kind != "command":  # synaps cannot ask during a call
            return None
        asked = self._asked.pop(repr(command), None)
        return asked is not None and time.monotonic() - asked < _CONSENT_SECONDS


def _answer(policy: Policy, command: Command | None) -> Message:
    if not command or (verdict := judge(policy.commands, command)).decision == "allow":
        return {"action": "continue"}
    if verdict.decision == "deny":
        reason = f"fumehood's policy does not allow {verdict.target!r} ({verdict.setting})"
        return {"action": "block", "reason": reason}
    return {"action": "confirm", "message": f"fumehood's policy asks: run {verdict.target!r}?"}


def _tool_of(event: Message) -> str | None:
    if event.get("kind") != "before_tool_call":
        return None
    return str(event.get("tool_runtime_name") or event.get("tool_name"))


def _command(event: Message, takes_args: bool) -> Command | None:
    given = event.get("tool_input")
    if not isinstance(given, dict) or not isinstance(command := given.get("command"), str):
        return None
    # A stray `args` would make a script be judged as an argv.
    arguments = given.get("args") if takes_args else None
    return [command, *map(str, arguments)] if isinstance(arguments, list) else command
