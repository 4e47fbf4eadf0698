"""The tool that offers a sandbox's server on the host's loopback."""

import contextlib
import re

from pydantic import Field

from fumehood.agents.tools.context import ToolContext
from fumehood.agents.tools.definition import Arguments, Reply, tool
from fumehood.agents.tools.timeouts import MAX_SECONDS
from fumehood.api.files import AsyncFiles
from fumehood.base.file_errors import FileError
from fumehood.base.hub.bridge import sleep
from fumehood.base.timeouts import Deadline

_POLL_SECONDS = 0.1
_TABLE_BYTES = 1 << 20  # Linux lists the listening sockets first
_LISTENING = re.compile(rb":([0-9A-F]{4}) 0+:0000 0A ")


class ForwardPort(Arguments):
    port: int = Field(ge=1, le=65535, description="The server's port in the sandbox.")
    timeout_secs: float = Field(
        default=5, ge=0, le=MAX_SECONDS, description="How long to wait for it to listen."
    )


class Forwarded(Reply):
    port: int
    url: str = Field(description="On the user's machine.")
    listening: bool | None = Field(description="Null if the sandbox does not show that.")
    hint: str

    def as_text(self) -> str:
        return f"port {self.port} is at {self.url} on the user's machine. {self.hint}"


@tool(
    """Let the user open a server of the sandbox: waits until the port listens, and gives a URL on
    their machine. Your own commands reach it at localhost without this."""
)
async def forward_port(context: ToolContext, arguments: ForwardPort) -> Forwarded:
    box, port = context.box, arguments.port
    earlier = [forward for forward in await box.forwards() if forward.sandbox_port == port]
    forward = earlier[0] if earlier else await box.forward(port)
    deadline = Deadline(arguments.timeout_secs)
    while (listening := await _is_listening(box.files, port)) is False and not deadline.passed:
        await sleep(_POLL_SECONDS)
    hint = (
        "Nothing listens on that port yet. Start the server with run_command and wait=false, or "
        "see why it stopped with read_process_output. The URL works once it listens."
        if listening is False
        else f"Your own commands reach it at http://localhost:{port}."
    )
    return Forwarded(port=port, url=forward.url, listening=listening, hint=hint)


async def _is_listening(files: AsyncFiles, port: int) -> bool | None:
    """Ask the kernel's tables. A trial connection would use up a debugger's only one."""
    tables = []
    for name in ("tcp", "tcp6"):
        with contextlib.suppress(FileError):
            tables.append(await files.read_bytes(f"/proc/self/net/{name}", limit=_TABLE_BYTES))
    return b"%04X" % port in _LISTENING.findall(b"".join(tables)) if tables else None
