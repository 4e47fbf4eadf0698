"""Registers work and starts it: once, however many callers race."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fumehood.agents.sessions import commands, tool_calls
from fumehood.agents.sessions.client import digest
from fumehood.agents.sessions.tool_context import Admin
from fumehood.agents.sessions.values import MAX_VALUE_BYTES, as_json
from fumehood.agents.sessions.waiting import await_change, changes
from fumehood.api import arguments
from fumehood.api.arguments import PIPE, CommandLine, Environment, Folder
from fumehood.base.results import ProcessInfo
from fumehood.policies.errors import UsageError
from fumehood.state.registry import processes
from fumehood.state.registry.handles import Registration


@dataclass(frozen=True)
class WorkRequest:
    command: CommandLine | None
    tool: str | None
    arguments: Mapping[str, Any] | None
    external: bool
    cwd: Folder
    env: Environment
    timeout: float | None

    def check(self, details: dict[str, Any]) -> str:
        """Check the arguments, and return the kind of work: command, tool or external."""
        kinds = {"command": self.command, "tool": self.tool, "external": self.external or None}
        chosen = [kind for kind, value in kinds.items() if value is not None]
        if len(chosen) != 1:
            raise UsageError("start takes exactly one of a command, tool= and external=True")
        for name, value, fits in (
            ("arguments", self.arguments, ("tool",)),
            ("cwd", self.cwd, ("command",)),
            ("env", self.env, ("command",)),
            ("timeout", self.timeout, ("command",)),
            ("signals", details["signals"] or None, ("command", "external")),
            ("rerunnable", details["rerunnable"] or None, ("command", "tool")),
        ):
            if value is not None and chosen[0] not in fits:
                raise UsageError(f"{name}= is only for {' or '.join(fits)} work; leave it out")
        return chosen[0]


async def start(
    admin: Admin, process_id: str, work: WorkRequest, details: dict[str, Any]
) -> ProcessInfo:
    client, kind = admin.client, work.check(details)
    processes.check_process_id(process_id)
    request: dict[str, Any] = {"command": details["label"] or process_id}
    call = command = None
    if work.command is not None:
        stdin = PIPE if details["signals"] else None
        env = client.env | (arguments.environment(work.env) or {})
        command = client.box.client.request(
            work.command, cwd=work.cwd, env=env, process_id=process_id, stdin=stdin
        )
        command["timeout"] = arguments.seconds(work.timeout)
        request = dict(command)
    elif work.tool is not None:
        encoded = as_json("arguments", work.arguments or {}, MAX_VALUE_BYTES)
        call = tool_calls.checked_call(admin, work.tool, encoded)
        request = {"command": work.tool, "arguments": encoded, "env": client.env}
        details["definition"] = details["definition"] or {"name": work.tool}
    # The digest is stored, so it covers a fixed list of keys: a later version may add others.
    parts = (request.get(name) for name in ("command", "arguments", "cwd", "env", "timeout"))
    fingerprint = digest(kind, *parts, details)
    # A command's text is stored later by the holder, which removes any secrets first.
    shown = "" if kind == "command" else request["command"]
    registration = Registration(process_id, kind, shown, details, fingerprint)
    while True:
        client.find(process_id)  # marks it abandoned if its holder has died
        mark, (pid, is_new) = changes.mark, await client.register(registration)
        if is_new and command:
            await commands.spawn(client, pid, command)
        elif is_new:
            if call:
                tool_calls.call_in_background(client.db, pid, call)
            changes.announce()
        info = processes.find(client.db, None, pid)
        if info and (kind != "command" or info.sandbox_id or info.status != "running"):
            return info
        await await_change(mark)  # another caller is starting it, and may still fail
