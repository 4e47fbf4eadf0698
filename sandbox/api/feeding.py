"""Passes a caller's open file to a process's stdin."""

import contextlib
import threading
from typing import Protocol

from fumehood.api import arguments
from fumehood.base.hub.blocking import run_blocking
from fumehood.base.rpc.operations import Holder
from fumehood.policies.errors import FumehoodError

_READ_SIZE = 256 << 10


class Readable(Protocol):
    def read(self, size: int, /) -> str | bytes: ...


def feed_from(file: Readable, holder: Holder, pid: int) -> None:
    """Copy `file` to the process's stdin, in a new thread because a read may block for ever."""
    read = getattr(file, "read1", file.read)

    async def feed() -> None:
        try:
            while data := read(_READ_SIZE):
                await holder.write(pid=pid, data=arguments.data(data))
        except (OSError, ValueError):  # the command must not mistake partial input for all of it
            await holder.cancel(pid=pid)
        await holder.close_stdin(pid=pid)

    def run() -> None:
        with contextlib.suppress(FumehoodError):
            run_blocking(feed())

    threading.Thread(target=run, name="fumehood-stdin", daemon=True).start()
