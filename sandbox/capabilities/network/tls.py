"""Reads the server name (SNI) from a client's TLS hello, and terminates TLS in the proxy."""

import asyncio
import contextlib
import ssl
from collections.abc import Callable
from typing import TypeVar

from fumehood.capabilities.network.streams import CHUNK, ByteStream, PeekableStream

T = TypeVar("T")

HANDSHAKE = b"\x16"  # the first byte of a TLS connection
ACCESS_DENIED = b"\x15\x03\x03\x00\x02\x02\x31"  # a fatal alert
MAX_HELLO = 64 << 10

_CLIENT_HELLO = b"\x01"
_SERVER_NAME = b"\x00\x00"


async def server_name(client: PeekableStream) -> str | None:
    """Peek at the server name in a ClientHello: empty if there is none, None if it is invalid.

    Not left to `ssl`, which prints a traceback of its own for a name that is not ASCII.
    """
    message, at = b"", 0
    while len(message) < 4 + int.from_bytes(message[1:4]):  # it may be spread over many records
        header = (await client.peek(at + 5))[at : at + 5]
        end = at + 5 + int.from_bytes(header[3:])
        if header[:1] != HANDSHAKE or end > MAX_HELLO or len(await client.peek(end)) < end:
            return None
        message, at = message + client.ahead[at + 5 : end], end
    try:
        return _name_in(_field(message[1:], 3)[0]) if message[:1] == _CLIENT_HELLO else None
    except ValueError:
        return None


def _name_in(hello: bytes) -> str:
    rest = hello[34:]  # after the version and the random
    for size in (1, 2, 1):  # the session, the ciphers and the compression methods
        rest = _field(rest, size)[1]
    extensions, found = _field(rest, 2)[0] if rest else b"", ""
    while extensions:
        kind, (content, extensions) = extensions[:2], _field(extensions[2:], 2)
        if kind == _SERVER_NAME:
            name, others = _field(_field(content, 2)[0][1:], 2)
            if found or others or not name:
                raise ValueError("not exactly one name")
            found = name.decode("ascii")
    return found


def _field(data: bytes, size: int) -> tuple[bytes, bytes]:
    """A field whose length is in its first `size` bytes, and what follows it."""
    end = size + int.from_bytes(data[:size])
    if end > len(data):
        raise ValueError("cut short")
    return data[size:end], data[end:]


class TlsStream:
    """The server's end of a TLS connection over any stream."""

    def __init__(self, stream: ByteStream, context: ssl.SSLContext) -> None:
        self._stream = stream
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        self._sending = asyncio.Lock()

    async def handshake(self) -> None:
        await self._drive(self._tls.do_handshake)

    async def read(self) -> bytes:
        try:
            return await self._drive(lambda: self._tls.read(CHUNK))
        except (ssl.SSLEOFError, ssl.SSLZeroReturnError):
            return b""

    async def write(self, data: bytes) -> None:
        if data:
            await self._drive(lambda: self._tls.write(data))

    async def finish(self) -> None:
        with contextlib.suppress(ssl.SSLError):
            self._tls.unwrap()
        await self._flush()
        await self._stream.finish()

    async def _drive(self, step: Callable[[], T]) -> T:
        while True:
            try:
                return step()
            except ssl.SSLWantReadError:
                pass
            finally:
                await self._flush()
            if data := await self._stream.read():
                self._incoming.write(data)
            else:
                self._incoming.write_eof()

    async def _flush(self) -> None:
        if self._outgoing.pending:
            async with self._sending:
                await self._stream.write(self._outgoing.read())
