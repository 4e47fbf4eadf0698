"""Passes a caller's open file to a process's stdin."""

import contextlib
import threading
from typing import Protocol

from fumehood.base.hub.blocking import run_blocking
from fumehood.base.rpc.service import Service
from fumehood.policies.errors import FumehoodError

_READ_SIZE = 256 << 10


class Readable(Protocol):
    def read(self, size: int, /) -> str | bytes: ...


def feed_from(file: Readable, service: Service, pid: int) -> None:
    """On a thread of its own, because reading the file may block for ever."""
    read = getattr(file, "read1", file.read)

    async def feed() -> None:
        try:
            while data := read(_READ_SIZE):
                from fumehood.api import arguments  # an `exec` with no input does without

                await service.call("write", pid=pid, data=arguments.data(data))
        except (OSError, ValueError):  # a part of the input must not pass for the whole
            await service.finish("cancel", pid=pid)
        await service.call("close_stdin", pid=pid)

    def run() -> None:
        with contextlib.suppress(FumehoodError):
            run_blocking(feed())

    threading.Thread(target=run, name="fumehood-stdin", daemon=True).start()
