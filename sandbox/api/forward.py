"""A sandbox's server, offered on the host's loopback."""

from typing import Self

from fumehood.base.hub.blocking import run_blocking
from fumehood.base.rpc.operations import Holder
from fumehood.base.rpc.stub import unless_closed


class Forward:
    """A port on the host's loopback that leads to a server in the sandbox, like `ssh -L`.

    It listens until it or its sandbox is closed, and can be used in `with`, or in place of the
    port's number. Get one from `SandboxContext.forward`.

    Attributes:
        port: The host's port.
        url: `http://127.0.0.1:PORT`.
    """

    def __init__(self, holder: Holder, port: int, number: int) -> None:
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self._holder, self._number = holder, number

    def close(self) -> None:
        """Stop listening, and end its connections. This may be repeated."""
        run_blocking(unless_closed(self._holder.close_forward(number=self._number)))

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
