"""A client's TLS: reading the name that it asks for, and ending it here."""

import asyncio
import contextlib
import functools
import ssl
from collections.abc import Callable
from typing import TypeVar

from fumehood.network.streams import CHUNK, Lookahead, Stream

T = TypeVar("T")

HANDSHAKE = b"\x16"  # the first byte of a TLS connection
ACCESS_DENIED = b"\x15\x03\x03\x00\x02\x02\x31"  # a fatal alert
MAX_HELLO = 64 << 10

_names: dict[object, str] = {}  # from the callback to its caller


@functools.cache
def _name_reader() -> ssl.SSLContext:
    def note(connection: object, name: str | None, _: object) -> int:
        _names[connection] = name or ""
        return ssl.ALERT_DESCRIPTION_ACCESS_DENIED

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.sni_callback = note
    return context


async def server_name(client: Lookahead) -> str | None:
    """The name in its hello, which stays unread: empty if it has none, None if it is no hello."""
    incoming = ssl.MemoryBIO()
    connection = _name_reader().wrap_bio(incoming, ssl.MemoryBIO(), server_side=True)
    fed = 0
    while fed < MAX_HELLO and len(data := await client.look(fed + 1)) > fed:
        fed += incoming.write(data[fed:])
        try:
            connection.do_handshake()
        except ssl.SSLWantReadError:
            continue
        except ssl.SSLError:
            break
    return _names.pop(connection, None)


class TlsStream:
    """The server's end of a TLS connection over any stream."""

    def __init__(self, stream: Stream, context: ssl.SSLContext) -> None:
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
