"""This program's own stdin, stdout and stderr, as a sandboxed command's."""

import errno
import os
import select
import signal
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from fumehood.cli.printing import STDERR, STDIN, STDOUT, write_all

if TYPE_CHECKING:
    from fumehood.base.results import Chunk

_BACKGROUND_POLL_SECONDS = 0.2


class OwnInput:
    """Reads stdin without `sys.stdin`'s lock, so that a blocked read cannot hold up the exit."""

    def read(self, size: int) -> bytes:
        # Reading the terminal from a background job would stop us, even if no input is needed.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTTIN})
        while True:
            try:
                return os.read(STDIN, size)
            except BlockingIOError:
                select.select([STDIN], [], [])
            except OSError as error:
                if error.errno == errno.EBADF:  # open for writing only, as nohup leaves it
                    return b""
                if error.errno != errno.EIO or not os.isatty(STDIN):
                    raise
                time.sleep(_BACKGROUND_POLL_SECONDS)


class OwnOutput:
    """Writes each chunk as it comes. A stream that fails is dropped, and `on_failure` is called."""

    def __init__(self, on_failure: Callable[[], None]) -> None:
        self.failure: OSError | None = None
        self.is_writing = False
        self.is_mid_line = False
        self._on_failure = on_failure
        self._open = {STDOUT, STDERR}

    def write(self, chunk: "Chunk") -> None:
        self.put(STDOUT if chunk.stream == "stdout" else STDERR, chunk.data)

    def put(self, descriptor: int, data: bytes) -> None:
        if descriptor not in self._open:
            return
        if descriptor == STDOUT:
            self.is_mid_line = not data.endswith(b"\n")
        try:
            self.is_writing = True
            write_all(descriptor, data)
        except OSError as error:
            self._open.remove(descriptor)
            self.failure = self.failure or error
            self._on_failure()
        finally:
            self.is_writing = False
