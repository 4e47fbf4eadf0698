"""A sandbox's server, offered on the host's loopback."""

import logging
from typing import Any, Self

from fumehood.api import arguments
from fumehood.api.client import Client
from fumehood.base.hub.blocking import run_blocking
from fumehood.base.rpc.operations import ForwardOptions, Holder, OpenForward
from fumehood.base.rpc.stub import unless_closed
from fumehood.policies.errors import UsageError
from fumehood.state import live_changes

_LAST_PORT = 65535
_log = logging.getLogger("fumehood")


class Forward:
    """A port on the host's loopback that leads to a server in the sandbox, like `ssh -L`.

    It listens until it or its sandbox is closed, and can be used in `with`, or in place of the
    port's number. Get one from `SandboxContext.forward` or `forwards`.

    Attributes:
        port: The host's port.
        url: `http://127.0.0.1:PORT`.
        sandbox_port: The server's port, on the sandbox's loopback.
        all_users: Whether any local user can connect, and not only the sandbox's owner and root.
    """

    def __init__(self, holder: Holder, opened: OpenForward) -> None:
        self.port = opened["host_port"]
        self.url = f"http://127.0.0.1:{self.port}"
        self.sandbox_port, self.all_users = opened["port"], opened["all_users"]
        self._holder, self._number = holder, opened["number"]

    def close(self) -> None:
        """Stop listening, and end its connections. This may be repeated."""
        run_blocking(unless_closed(self._holder.close_forward(number=self._number)))

    def to_dict(self) -> dict[str, Any]:
        """Convert it for JSON.

        Returns:
            What `fumehood forward --json` gives for it.
        """
        ports = {"port": self.sandbox_port, "host_port": self.port}
        return ports | {"url": self.url, "all_users": self.all_users}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __index__(self) -> int:
        return self.port

    def __str__(self) -> str:
        return str(self.port)

    def __repr__(self) -> str:
        return f"<Forward: {self.url}>"


async def open_forward(
    client: Client, port: int, host_port: int, all_users: bool, with_start: bool = False
) -> Forward:
    """Forward a port. One that was given `with_start` is no change, so a pinned policy takes it."""
    arguments.count("port", port, 1, _LAST_PORT)
    arguments.count("host_port", host_port, 0, _LAST_PORT)
    if not isinstance(all_users, bool):
        raise UsageError(f"all_users must be True or False, not {all_users!r:.60}")
    # The holder checks too, but that of a detached sandbox may not know this program's ceiling.
    holder = await client.holder()
    if holder.is_remote:
        await live_changes.check_forward(client.store, holder.sandbox_id, all_users)
    options = ForwardOptions(all_users=all_users, with_start=with_start)
    if holder.is_remote and "guards_forwards" not in await holder.describe():
        if not all_users:
            _log.warning(
                "an older fumehood started this sandbox, so any local user can connect to its "
                "forwarded ports; create it anew"
            )
        options, all_users = {}, True
    host_port, number = await holder.open_forward(port=port, host_port=host_port, **options)
    opened = OpenForward(number=number, port=port, host_port=host_port, all_users=all_users)
    return Forward(holder, opened)
