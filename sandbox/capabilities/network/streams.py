"""Byte streams of any origin, and copying between them."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Protocol

CHUNK = 128 << 10


class ByteStream(Protocol):
    """A two-way stream of bytes. Its methods raise OSError."""

    async def read(self) -> bytes:
        """The next bytes, or none at the end of the stream."""

    async def write(self, data: bytes) -> None: ...

    async def finish(self) -> None:
        """End this direction; the other stays open."""


class SocketStream:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    @property
    def has_ended(self) -> bool:
        return self._reader.at_eof() or self._writer.is_closing()

    async def read(self) -> bytes:
        return await self._reader.read(CHUNK)

    async def write(self, data: bytes) -> None:
        if self._writer.is_closing():
            raise ConnectionResetError("the connection is closed")
        self._writer.write(data)
        await self._writer.drain()

    async def finish(self) -> None:
        if self._writer.can_write_eof():
            self._writer.transport.set_write_buffer_limits(0)  # so that `close` cuts nothing off
            await self._writer.drain()
            self._writer.write_eof()
        else:  # asyncio cannot half-close a TLS connection
            self._writer.close()

    def close(self) -> None:
        self._writer.transport.abort()


class PeekableStream:
    """A stream whose next bytes can be seen before they are read."""

    def __init__(self, stream: ByteStream, ahead: bytes = b"") -> None:
        self.ahead = ahead
        self._stream = stream

    async def peek(self, least: int = 1) -> bytes:
        """Return the next bytes without consuming them: `least` or more, unless it ends first."""
        while len(self.ahead) < least and (data := await self._stream.read()):
            self.ahead += data
        return self.ahead

    async def take(self, count: int) -> bytes:
        if len(await self.peek(count)) < count:
            raise ConnectionError("the stream ended early")
        data, self.ahead = self.ahead[:count], self.ahead[count:]
        return data

    async def read(self) -> bytes:
        return await self.take(len(await self.peek()))

    async def write(self, data: bytes) -> None:
        await self._stream.write(data)

    async def finish(self) -> None:
        await self._stream.finish()


async def forever() -> None:
    await asyncio.Event().wait()


async def race(*work: Awaitable[object]) -> None:
    """Wait for the first to end, cancel the others, and raise the first one's error, if any."""
    tasks = [asyncio.ensure_future(one) for one in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in tasks:
        if task in done:
            task.result()


async def splice(
    near: ByteStream, far: ByteStream, from_far: Callable[[bytes], bytes] = bytes
) -> None:
    """Copy both ways, until both have ended or a read fails."""
    ended = asyncio.Barrier(2)

    async def copy(source: ByteStream, sink: ByteStream, convert: Callable[[bytes], bytes]) -> None:
        while True:
            data = await source.read()
            try:
                await (sink.write(convert(data)) if data else sink.finish())
            except OSError:
                # Keep copying the other way: the sink may have sent data before closing.
                break
            if not data:
                break
        await ended.wait()

    await race(copy(near, far, bytes), copy(far, near, from_far))
