"""Registers work and starts it: once, however many callers race."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fumehood.agents.sessions import work
from fumehood.agents.sessions.party import digest
from fumehood.agents.sessions.values import MAX_VALUE_BYTES, as_json
from fumehood.agents.sessions.waiting import await_change, changes
from fumehood.api import arguments
from fumehood.api.arguments import PIPE, CommandLine, Environment, Folder
from fumehood.api.output import Delivery, OnOutput
from fumehood.api.process import AsyncProcess
from fumehood.base.results import ProcessInfo, Result
from fumehood.base.rpc.operations import CommandRequest
from fumehood.policies.errors import UsageError
from fumehood.state.registry import processes
from fumehood.state.registry.handles import Registration

if TYPE_CHECKING:
    from fumehood.agents.sessions.session import AsyncSessionProcessAdmin as Admin
    from fumehood.api.context import AsyncSandboxContext


@dataclass(frozen=True)
class Asked:
    command: CommandLine | None
    tool: str | None
    arguments: Mapping[str, Any] | None
    external: bool
    cwd: Folder
    env: Environment
    timeout: float | None

    def check(self, details: dict[str, Any]) -> str:
        """Which kind of work it is."""
        kinds = {"command": self.command, "tool": self.tool, "external": self.external or None}
        chosen = [kind for kind, given in kinds.items() if given is not None]
        if len(chosen) != 1:
            raise UsageError("start takes exactly one of a command, tool= and external=True")
        for name, given, fits in (
            ("arguments", self.arguments, ("tool",)),
            ("cwd", self.cwd, ("command",)),
            ("env", self.env, ("command",)),
            ("timeout", self.timeout, ("command",)),
            ("signals", details["signals"] or None, ("command", "external")),
            ("rerunnable", details["rerunnable"] or None, ("command", "tool")),
        ):
            if given is not None and chosen[0] not in fits:
                raise UsageError(f"{name}= is only for {' or '.join(fits)} work; leave it out")
        return chosen[0]


async def start(
    admin: "Admin", process_id: str, asked: Asked, details: dict[str, Any]
) -> ProcessInfo:
    party, kind = admin._party, asked.check(details)
    processes.check_process_id(process_id)
    request: dict[str, Any] = {"command": details["label"] or process_id}
    call = command = None
    if asked.command is not None:
        stdin = PIPE if details["signals"] else None
        command = _request(admin, asked.command, asked.cwd, asked.env, process_id, stdin)
        command["timeout"] = arguments.seconds(asked.timeout)
        request = dict(command)
    elif asked.tool is not None:
        given = as_json("arguments", asked.arguments or {}, MAX_VALUE_BYTES)
        call = _tool_call(admin, asked.tool, given)
        request = {"command": asked.tool, "arguments": given, "env": admin._env}
        details["definition"] = details["definition"] or {"name": asked.tool}
    # Stored, so it names its parts: a request may gain others in a later version.
    parts = (request.get(name) for name in ("command", "arguments", "cwd", "env", "timeout"))
    fingerprint = digest(kind, *parts, details)
    # The holder fills a command in, with any secret taken out.
    shown = "" if kind == "command" else request["command"]
    registration = Registration(process_id, kind, shown, details, fingerprint)
    while True:
        party.find(process_id)  # marks it abandoned if its holder has died
        mark, (pid, is_new) = changes.mark, await party.register(registration)
        if is_new and command:
            await work.relay_events(await work.spawn(_box(admin).client, party, pid, command))
        elif is_new:
            if call:
                work.call_in_background(party.db, pid, call)
            changes.announce()
        info = processes.find(party.db, None, pid)
        if info and (kind != "command" or info.sandbox_id or info.status != "running"):
            return info
        await await_change(mark)  # another caller is starting it, and may yet fail to


async def spawn(admin: "Admin", command: CommandLine, **options: Any) -> AsyncProcess:
    """As the context's `spawn`, but the process is a handle."""
    process = await _launch(admin, _request(admin, command, **options), None, wake=True)
    await work.relay_events(process)
    return process


async def run(
    admin: "Admin",
    command: CommandLine,
    timeout: float | None,
    on_output: OnOutput | None,
    **options: Any,
) -> Result:
    """As the context's `run_command`. Its caller sees it end, so nobody is woken."""
    request = _request(admin, command, **options)
    request.update({"timeout": timeout, "bounded": True})
    process = await _launch(admin, request, on_output, wake=False)
    return await work.run_to_end(_box(admin).client, process)


async def _launch(
    admin: "Admin", request: CommandRequest, on_output: OnOutput | None, wake: bool
) -> AsyncProcess:
    party, delivery = admin._party, None if on_output is None else Delivery(on_output)
    details = party.describe(definition={"name": "run_command"})
    asked = Registration(request["process_id"], "command", "", details, wake=wake)
    pid, _ = await party.register(asked)
    return await work.spawn(_box(admin).client, party, pid, request, delivery)


def _request(
    admin: "Admin",
    command: CommandLine,
    cwd: Folder,
    env: Environment,
    process_id: str | None,
    stdin: arguments.Input,
) -> CommandRequest:
    merged = admin._env | (arguments.environment(env) or {})
    return _box(admin).client.request(
        command, cwd=cwd, env=merged, process_id=process_id, stdin=stdin
    )


def _box(admin: "Admin") -> "AsyncSandboxContext":
    if not admin._box:
        raise UsageError("this admin has only a registry; make it from a sandbox to run anything")
    return admin._box


def _tool_call(admin: "Admin", name: str, given: str) -> work.ToolCall:
    from fumehood.agents.tools.groups import GROUPS
    from fumehood.agents.tools.plugin import ProcessPlugin

    plugin = ProcessPlugin.with_context(_box(admin), groups=GROUPS, admin=admin)
    if not isinstance(name, str) or name not in plugin._tools:
        raise UsageError(f"{name!r} is not a tool; choose from {', '.join(plugin._tools)}")
    plugin._tools[name]._parse(given)
    return lambda: plugin.acall(name, given)
