"""A sandbox's server, offered on the host's loopback."""

import contextlib
from typing import TYPE_CHECKING, Self

from fumehood.api import arguments
from fumehood.base.hub.blocking import run_blocking
from fumehood.base.rpc.service import Service
from fumehood.policies.errors import SandboxClosedError

if TYPE_CHECKING:
    from fumehood.api.context import AsyncSandboxContext

_LAST_PORT = 65535


class Forward:
    """Listens on the host's `port` until it or its sandbox is closed. Usable as that number."""

    def __init__(self, service: Service, port: int, number: int) -> None:
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self._service, self._number = service, number

    def close(self) -> None:
        """Stop listening, and end its connections. May be repeated."""
        with contextlib.suppress(SandboxClosedError):
            run_blocking(self._service.finish("close_forward", number=self._number))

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


async def forward(context: "AsyncSandboxContext", port: int, host_port: int = 0) -> Forward:
    """Offer the sandbox's `port` on the host's loopback: at `host_port`, or any free port."""
    arguments.count("port", port, 1, _LAST_PORT)
    arguments.count("host_port", host_port, 0, _LAST_PORT)
    service = await context._sandboxes().shared()
    return Forward(service, *await service.call("open_forward", port=port, host_port=host_port))
