"""This program's own stdin, stdout and stderr, as a sandboxed command's."""

import errno
import os
import select
import signal
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from fumehood.cli.printing import STDERR, STDIN, STDOUT, write_all

if TYPE_CHECKING:
    from fumehood.base.results import Chunk

_BACKGROUND_POLL_SECONDS = 0.2


class OwnInput:
    """Reads stdin without `sys.stdin`'s lock, so that a blocked read cannot hold up the exit.

    If stdin is a terminal, it leaves the keys alone while a question holds the lock `terminal`.
    """

    def __init__(self, terminal: "threading.Lock | None" = None) -> None:
        self._terminal = terminal if terminal and os.isatty(STDIN) else None
        self.last_read = b""

    def read(self, size: int) -> bytes:
        # Reading the terminal from a background job would stop us, even if no input is needed.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTTIN})
        while True:
            try:
                self.last_read = self._read(size)
                return self.last_read
            except BlockingIOError:
                select.select([STDIN], [], [])
            except OSError as error:
                if error.errno == errno.EBADF:  # open for writing only, as nohup leaves it
                    return b""
                if error.errno != errno.EIO or not os.isatty(STDIN):
                    raise
                time.sleep(_BACKGROUND_POLL_SECONDS)

    def _read(self, size: int) -> bytes:
        if not self._terminal:
            return os.read(STDIN, size)
        select.select([STDIN], [], [])
        with self._terminal:
            if not select.select([STDIN], [], [], 0)[0]:  # it was for a question
                raise BlockingIOError
            return os.read(STDIN, size)


class OwnOutput:
    """Writes each chunk as it comes. A stream that fails is dropped, and `on_failure` is called.

    It waits while a question holds the lock `terminal`. So does a pipe, which may lead there too.
    """

    def __init__(self, on_failure: Callable[[], None], terminal: threading.Lock) -> None:
        self._terminal = terminal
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
            with self._terminal:
                self.is_writing = True
                write_all(descriptor, data)
        except OSError as error:
            self._open.remove(descriptor)
            self.failure = self.failure or error
            self._on_failure()
        finally:
            self.is_writing = False
