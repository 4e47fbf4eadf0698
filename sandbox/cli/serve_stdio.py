"""Runs a server on this program's stdin and stdout, which it keeps for the protocol alone."""

import asyncio
import contextlib
import os
import queue
import select
import signal
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

from fumehood.agents.jsonrpc.framing import Decoder, Fault, LineDecoder, Message
from fumehood.agents.servers.wire import Wire
from fumehood.cli.printing import STDERR, STDIN, STDOUT, write_all

_READ_BYTES = 256 << 10
_QUEUED_WRITES = 256
_FLUSH_SECONDS = 1.0
_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class StdioWire:
    """The protocol's stdin and stdout. Daemon threads do the I/O, so any kind of file works."""

    def __init__(self, on_broken: Callable[[], object]) -> None:
        self._loop, self._on_broken = asyncio.get_running_loop(), on_broken
        self._input, self._output = os.dup(STDIN), os.dup(STDOUT)
        # From here on, a stray print or a child's output cannot reach the host.
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), STDIN)
        os.dup2(STDERR, STDOUT)
        self._received: asyncio.Queue[bytes] = asyncio.Queue()
        self._may_read = threading.Semaphore()
        self._unsent: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._room = asyncio.Semaphore(_QUEUED_WRITES)
        self._writer = threading.Thread(target=self._write, name="fumehood-stdout", daemon=True)
        self._writer.start()
        threading.Thread(target=self._read, name="fumehood-stdin", daemon=True).start()

    async def messages(self, decoder: Decoder | LineDecoder) -> AsyncIterator[Message | Fault]:
        while data := await self._received.get():
            self._may_read.release()
            for message in decoder.feed(data):
                yield message

    async def send(self, data: bytes) -> None:
        await self._room.acquire()
        self._unsent.put(data)

    def flush(self) -> None:
        self._unsent.put(None)
        self._writer.join(_FLUSH_SECONDS)

    def _read(self) -> None:
        with contextlib.suppress(OSError):
            while self._may_read.acquire() and select.select([self._input], [], []):
                if not (data := os.read(self._input, _READ_BYTES)):
                    break
                self._on_loop(self._received.put_nowait, data)
        self._on_loop(self._received.put_nowait, b"")

    def _write(self) -> None:
        try:
            while (data := self._unsent.get()) is not None:
                write_all(self._output, data)
                self._on_loop(self._room.release)
        except OSError:
            self._on_loop(self._on_broken)

    def _on_loop(self, function: Callable[..., object], *arguments: object) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(function, *arguments)


def run(
    serve: Callable[[Wire], Coroutine[Any, Any, None]],
    close: Callable[[], Coroutine[Any, Any, None]],
) -> int:
    """Serve until the host leaves or a signal comes, then `close`. Returns the exit code."""

    async def main() -> int:
        loop = asyncio.get_running_loop()
        code = 0

        def stop(number: int = 0) -> None:
            nonlocal code
            code = code or (number and 128 + number)
            serving.cancel()

        wire = StdioWire(stop)
        serving = loop.create_task(serve(wire))
        for number in _ENDING_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:
                loop.add_signal_handler(number, stop, number)
        try:
            with contextlib.suppress(asyncio.CancelledError):
                await serving
        finally:
            await close()
            wire.flush()
        return code

    return asyncio.run(main())
