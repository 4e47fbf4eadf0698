"""The HTTP and SOCKS5 proxy through which a sandbox reaches the allowed hosts."""

import asyncio
import contextlib
import functools
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import h11

from fumehood.base.hub.loop import in_worker
from fumehood.capabilities.network import socks, tls
from fumehood.capabilities.network.access import HostAccess
from fumehood.capabilities.network.connection_log import ConnectionLog
from fumehood.capabilities.network.dialer import Dialer, PeerConnection, ServerConnection
from fumehood.capabilities.network.errors import (
    BadRequestError,
    ProxyError,
    RefusedError,
    check_name,
)
from fumehood.capabilities.network.exchange import ServerLostError, exchange, request_to_server
from fumehood.capabilities.network.messages import HttpConnection, Origin, destination_in, locate
from fumehood.capabilities.network.secrets import Secret, SecretInjector
from fumehood.capabilities.network.streams import ByteStream, PeekableStream, race, splice
from fumehood.policies.hosts import DEFAULT_PORTS, Destination

if TYPE_CHECKING:
    from fumehood.capabilities.network.authority import Authority

IDLE_SECONDS = 120.0  # for a request's head to arrive

_LINGER_SECONDS = 2.0
_CACHED_CERTIFICATES = 64
_REQUEST_LINE = re.compile(rb"\s*[A-Z-]+ \S+ HTTP/")


class Proxy:
    """One sandbox's proxy: the allowlist and secrets that all its connections share."""

    def __init__(
        self,
        access: HostAccess,
        secrets: Sequence[Secret],
        authority: "Authority | None",
        log: ConnectionLog,
    ) -> None:
        self.dialer = Dialer(access, log)
        self.log = log
        self._secrets = secrets
        if authority:
            self.context_for = functools.lru_cache(_CACHED_CERTIFICATES)(authority.context_for)

    def secrets_for(self, destination: Destination) -> list[Secret]:
        return [secret for secret in self._secrets if destination in secret.hosts]

    async def dial(self, destination: Destination) -> ServerConnection | None:
        """Connect for a client that cannot be told why that failed. A refusal is recorded."""
        try:
            return await self.dialer.dial(destination)
        except ProxyError as error:
            self.record(error)
        return None

    def record(self, error: ProxyError) -> None:
        if isinstance(error, RefusedError):
            self.log.record(error.blocked, **error.destination._asdict(), reason=str(error))

    async def serve(
        self, client: ByteStream, dialled: tuple[ServerConnection, Destination] | None = None
    ) -> None:
        """Serve one connection. It ends with `client.finish()` only if no data was cut off.

        With `dialled`, the client knows of no proxy, and speaks as to that server itself.
        """
        with contextlib.suppress(OSError, h11.ProtocolError):
            with contextlib.closing(_ClientSession(self)) as session:
                peekable = PeekableStream(client)
                await (session.carry(peekable, *dialled) if dialled else session.serve(peekable))
            # Closing on unread data resets the connection, which could lose our answer.
            async with asyncio.timeout(_LINGER_SECONDS):
                while await client.read():
                    pass


class _ClientSession:
    """One client's connection, and the server connection that it is using."""

    def __init__(self, proxy: Proxy) -> None:
        self._proxy = proxy
        self._server: ServerConnection | None = None
        self._origin: Origin | None = None  # what `_server` is ready to take requests for

    def close(self) -> None:
        if self._server:
            self._server.close()
        self._server = self._origin = None

    async def serve(self, client: PeekableStream) -> None:
        async with asyncio.timeout(IDLE_SECONDS):
            is_socks = (await client.peek()).startswith(socks.VERSION)
        if not is_socks:
            return await self._serve_http(client, None)
        try:
            async with asyncio.timeout(IDLE_SECONDS):
                destination = await socks.read_request(client)
            server = await self._dial(destination)
        except ProxyError as error:
            return await self._reject(client, error, socks.reply(error))
        await client.write(socks.reply())
        return await self._serve_tunnel(client, server, destination)

    async def carry(
        self, client: PeekableStream, server: ServerConnection, to: Destination
    ) -> None:
        self._server = server
        await self._serve_tunnel(client, server, to)

    async def _serve_tunnel(
        self, client: PeekableStream, server: ServerConnection, to: Destination
    ) -> None:
        if isinstance(server, PeerConnection):
            return await splice(client, server)
        far = PeekableStream(server)
        await race(client.peek(), far.peek())
        if far.ahead or not client.ahead:  # TLS and HTTP servers never speak first
            return await splice(client, far)
        if client.ahead.startswith(tls.HANDSHAKE):
            return await self._serve_tls(client, far, to)
        is_web = to.port in DEFAULT_PORTS and to.address is None
        if _REQUEST_LINE.match(client.ahead) or (is_web and not client.ahead.startswith(b"SSH-")):
            self._origin = Origin(to, secure=False)
            return await self._serve_http(client, self._origin)
        return await splice(client, far)

    async def _serve_tls(self, client: PeekableStream, server: ByteStream, to: Destination) -> None:
        try:
            async with asyncio.timeout(IDLE_SECONDS):
                name = await tls.server_name(client)
            if name is None:
                raise RefusedError(to, "its TLS hello cannot be read, so it may name another host")
            if name:
                check_name(to, name, "the TLS hello")
        except ProxyError as error:
            return await self._reject(client, error, tls.ACCESS_DENIED)
        if not self._proxy.secrets_for(to):
            return await splice(client, server)
        opened = tls.TlsStream(client, await in_worker(self._proxy.context_for, to.host))
        async with asyncio.timeout(IDLE_SECONDS):
            await opened.handshake()
        return await self._serve_http(opened, Origin(to, secure=True))

    async def _serve_http(self, stream: ByteStream, tunnel: Origin | None) -> None:
        client = HttpConnection(stream, h11.SERVER)
        while True:
            method = None
            try:
                if not (request := await _next_request(client)):
                    break
                method = request.method
                if method == b"CONNECT" and not tunnel:
                    return await self._connect(client, request)
                await self._forward(client, request, *locate(request, tunnel))
            except ProxyError as error:
                self._proxy.record(error)
                if client.http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
                    raise ConnectionError("too late to tell the client") from None
                await client.send_error(error, method)
            if not client.next_cycle():
                break
        return await stream.finish()

    async def _connect(self, client: HttpConnection, request: h11.Request) -> None:
        destination = destination_in(request.target.decode())
        if not isinstance(await client.receive(), h11.EndOfMessage):
            raise BadRequestError("CONNECT takes no body")
        server = await self._dial(destination)
        await client.send(h11.Response(status_code=200, reason=b"Connected", headers=[]))
        await self._serve_tunnel(client.switched(), server, destination)

    async def _forward(
        self, client: HttpConnection, request: h11.Request, origin: Origin, path: bytes
    ) -> None:
        to, was_open = origin.destination, self._origin == origin
        server = self._server
        # If `_origin` is None, the server was dialled for a tunnel and TLS has not started yet.
        if not server or server.has_ended or not (was_open or self._origin is None):
            server, was_open = await self._dial(to, plain_http=not origin.secure), False
        if origin.secure and not was_open:
            await self._proxy.dialer.secure(server, to.host)
        self._origin = origin
        injector = SecretInjector(self._proxy.secrets_for(to) if origin.secure else ())
        request = request_to_server(request, origin, path, server, injector)
        if injector.used:
            self._proxy.log.record(None, **to._asdict(), secrets=sorted(injector.used))
        peer = HttpConnection(server, h11.CLIENT)
        try:
            await exchange(client, peer, request, injector)
        except ServerLostError:
            if was_open:  # the server closed an idle connection; a reset makes the client retry
                raise ConnectionResetError from None
            raise
        if not peer.next_cycle() or peer.http.trailing_data[0]:
            self.close()

    async def _dial(self, destination: Destination, plain_http: bool = False) -> ServerConnection:
        self.close()
        self._server = await self._proxy.dialer.dial(destination, plain_http=plain_http)
        return self._server

    async def _reject(self, client: ByteStream, error: ProxyError, answer: bytes) -> None:
        self._proxy.record(error)
        await client.write(answer)
        await client.finish()


async def _next_request(client: HttpConnection) -> h11.Request | None:
    try:
        async with asyncio.timeout(IDLE_SECONDS):
            event = await client.receive()
    except TimeoutError:
        return None
    except h11.RemoteProtocolError:
        raise BadRequestError("the request is not HTTP/1.1, or its head is too long") from None
    return event if isinstance(event, h11.Request) else None
