"""Keeps a server open for each state folder in which this program holds a sandbox."""

import os
from pathlib import Path
from typing import Any

from fumehood.base.rpc.server import Server
from fumehood.holder.catalogue import find_operation
from fumehood.holder.sandbox import HeldSandbox, held
from fumehood.policies.errors import SandboxClosedError

_servers: dict[Path, Server] = {}


def offer(sandbox: HeldSandbox) -> None:
    folder = sandbox.store.path
    if folder not in _servers:
        _servers[folder] = Server(folder, _perform)
    server = _servers[folder]
    server.users.add(sandbox.id)

    def withdraw() -> None:
        server.users.discard(sandbox.id)
        if not server.users:
            _servers.pop(folder).close()

    sandbox.on_end.append(withdraw)


def server_of(sandbox: HeldSandbox) -> Server:
    return _servers[sandbox.store.path]


async def _perform(sandbox_id: str, operation: str, arguments: dict[str, Any]) -> Any:
    if sandbox_id not in held:
        raise SandboxClosedError("the sandbox is closed; open a new one")
    return await find_operation(operation)(held[sandbox_id], **arguments)


def _disown_all() -> None:
    while _servers:
        _servers.popitem()[1].disown()


os.register_at_fork(after_in_child=_disown_all)
