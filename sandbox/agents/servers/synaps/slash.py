"""The /fumehood command. Each action gives the events that synaps shows."""

from collections.abc import Awaitable, Callable
from typing import Any

from fumehood.agents.jsonrpc.framing import Message
from fumehood.agents.servers.service import ToolService, explain
from fumehood.policies.errors import UsageError
from fumehood.policies.escaping import printable

Events = list[Message]


async def invoke(service: ToolService, words: object) -> Events:
    name, *rest = map(str, words) if isinstance(words, list) and words else ["status"]
    if name not in ACTIONS or len(rest) != len(ACTIONS[name][1].split()):
        usage = " | ".join(f"{known} {takes}".strip() for known, (_, takes) in ACTIONS.items())
        return [{"kind": "text" if name == "help" else "error", "content": f"/fumehood {usage}"}]
    try:
        return await ACTIONS[name][0](service, *rest)
    except Exception as error:
        return [{"kind": "error", "content": explain(error)}]


async def _status(service: ToolService) -> Events:
    policy, folder = service.policy, service.config.workspace
    rows = [
        ("sandbox", service.name or "this extension's own"),
        ("policy", policy.digest),
        ("workspace", f"{folder} ({policy.filesystem.workspace})" if folder else "none"),
        ("network", " ".join([policy.network.mode, *policy.network.allow])),
        ("runtime", service.config.runtime),
    ]
    return [_table(["setting", "value"], rows)]


async def _controls(service: ToolService) -> Events:
    report = await (await service.sandbox_for()).box.aio.start()
    rows = [(c.name, "yes" if c.enforced else "NO", c.detail) for c in report]
    return [_table(["control", f"enforced by {report.runtime}", "detail"], rows)]


async def _ps(service: ToolService) -> Events:
    listed = (await _data(service, "list_processes", {}))["processes"]
    columns = ["pid", "process_id", "kind", "command"]
    return [_table(columns, [[row[column] for column in columns] for row in listed])]


async def _kill(service: ToolService, process: str) -> Events:
    target = {"pid" if process.isdecimal() else "process_id": process}
    killed = await _data(service, "kill_process", {**target, "signal": "SIGKILL"})
    return [{"kind": "text", "content": f"killed process {killed['pid']}"}]


async def _reset(service: ToolService) -> Events:
    if service.name:
        raise UsageError(f"{service.name!r} is detached; end it with `fumehood rm {service.name}`")
    await service.close()
    return [{"kind": "text", "content": "the sandbox has ended; the next call starts a new one"}]


async def _data(service: ToolService, tool: str, arguments: Message) -> Message:
    result = await (await service.sandbox_for()).plugin.acall(tool, arguments)
    if result.is_error:
        raise UsageError(result.text)
    return result.data


def _table(headers: list[str], rows: list[Any]) -> Message:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    return {"kind": "table", "headers": headers, "rows": cells}


# An action, and the arguments that it takes.
ACTIONS: dict[str, tuple[Callable[..., Awaitable[Events]], str]] = {
    "status": (_status, ""),
    "controls": (_controls, ""),
    "ps": (_ps, ""),
    "kill": (_kill, "PROCESS"),
    "reset": (_reset, ""),
}
