"""Connects to a destination that is allowed, at the very address that was checked."""

import asyncio
import contextlib
import os
import ssl
from collections.abc import Iterator, Sequence

import h11

from fumehood.base.guest.tunnels import Tunnel
from fumehood.base.hub.loop import in_worker
from fumehood.capabilities.network import peers
from fumehood.capabilities.network.access import HostAccess
from fumehood.capabilities.network.connection_log import ConnectionLog
from fumehood.capabilities.network.errors import ProxyError
from fumehood.capabilities.network.streams import CHUNK, SocketStream
from fumehood.capabilities.network.upstream import Upstream, Upstreams
from fumehood.policies.hosts import Address, Destination, as_address, is_public
from fumehood.runtimes.host.names import resolve

CONNECT_SECONDS = 30.0

_NEXT_ADDRESS_SECONDS = 4.0  # the connect timeout while there are more addresses to try
_MAX_LOOKUPS = 4  # at once in a sandbox: each takes a thread


class ServerConnection(SocketStream):
    """A connection to a destination or, if `relay` is set, to a proxy that takes whole URLs."""

    relay: Upstream | None = None

    def cut(self) -> None:
        # With a plain close, the client would take what it has so far for the whole.
        self._reader.set_exception(ConnectionAbortedError("the host was disallowed"))
        self.close()

    async def secure(self, context: ssl.SSLContext, name: str) -> None:
        try:
            await self._writer.start_tls(
                context, server_hostname=name, ssl_handshake_timeout=CONNECT_SECONDS
            )
        except ssl.SSLCertVerificationError as error:
            raise ProxyError(
                f"the host does not trust the certificate of {name} ({error.verify_message}); "
                "name its authority in SSL_CERT_FILE on the host"
            ) from None
        except OSError:
            raise ProxyError(f"the TLS handshake with {name} failed") from None

    async def open_tunnel(self, destination: Destination, upstream: Upstream) -> None:
        target, http = str(destination).encode(), h11.Connection(h11.CLIENT)
        headers = [(b"Host", target), *upstream.headers]
        await self.write(http.send(h11.Request(method="CONNECT", target=target, headers=headers)))
        try:
            http.receive_data(await self._reader.readuntil(b"\r\n\r\n"))
            status = getattr(http.next_event(), "status_code", 0)
        except (EOFError, asyncio.LimitOverrunError, h11.ProtocolError):
            raise ProxyError("the host's upstream proxy did not answer in HTTP") from None
        if status // 100 != 2:
            raise ProxyError(f"the host's upstream proxy answered {status} for {destination}")


class PeerConnection(ServerConnection):
    """A connection to another service of the same project."""

    def __init__(self, tunnel: Tunnel) -> None:
        self._tunnel = tunnel

    @property
    def has_ended(self) -> bool:
        return self._tunnel.has_ended

    async def read(self) -> bytes:
        return await self._tunnel.read()

    async def write(self, data: bytes) -> None:
        await self._tunnel.write(data)

    async def finish(self) -> None:
        await self._tunnel.finish()

    def close(self) -> None:
        self._tunnel.close()

    async def secure(self, context: ssl.SSLContext, name: str) -> None:
        raise ProxyError(f"{name} is a service, so ask the proxy for a tunnel to it")


class Dialer:
    def __init__(self, access: HostAccess, log: ConnectionLog) -> None:
        self._access = access
        self._log = log
        self._upstreams = Upstreams()
        self._lookups = asyncio.Semaphore(_MAX_LOOKUPS)
        self._trust: ssl.SSLContext | None = None

    async def dial(self, destination: Destination, *, plain_http: bool = False) -> ServerConnection:
        host, port = destination
        if peer := self._access.peers.get(host):
            with _as_proxy_error(str(destination)):
                tunnel = await peers.dial(peer.key, port)
            self._log.record(None, host=host, port=port, service=True)
            return PeerConnection(tunnel)
        await self._access.decide(destination)  # before any lookup, which could carry data out
        upstream = self._upstreams.choose("http" if plain_http else "https", destination)
        found = await self._resolve(host)
        if not found and not upstream:
            raise ProxyError(f"the host cannot resolve {host}")
        addresses = await self._access.dialable(destination, found)
        facts = {"addresses": [str(address) for address in addresses], "upstream": bool(upstream)}
        self._log.record(None, host=host, port=port, **facts)
        if upstream:
            with _as_proxy_error("the host's upstream proxy"):
                server = await self._through(upstream, destination, plain_http)
        else:
            with _as_proxy_error(str(destination)):
                server = await _connect(addresses, port)
        private = (Destination(str(each), port) for each in addresses if not is_public(each))
        self._access.watch(server, destination, *private)
        return server

    async def secure(self, server: ServerConnection, name: str) -> None:
        """Start TLS, and verify the server against the host's trusted authorities."""
        self._trust = self._trust or await in_worker(ssl.create_default_context)
        await server.secure(self._trust, name)

    async def _through(
        self, upstream: Upstream, destination: Destination, plain: bool
    ) -> ServerConnection:
        server = await _connect(await self._resolve(upstream.host), upstream.port)
        try:
            if upstream.secure:
                await self.secure(server, upstream.host)
            if plain:
                server.relay = upstream
            else:
                async with asyncio.timeout(CONNECT_SECONDS):
                    await server.open_tunnel(destination, upstream)
        except BaseException:
            server.close()
            raise
        return server

    async def _resolve(self, host: str) -> list[Address]:
        if (address := as_address(host)) is not None:
            return [address]
        async with self._lookups:
            return await in_worker(resolve, host)


async def _connect(addresses: Sequence[Address], port: int) -> ServerConnection:
    failure = OSError("its name does not resolve")
    for address in addresses:
        timeout = CONNECT_SECONDS if address == addresses[-1] else _NEXT_ADDRESS_SECONDS
        try:
            async with asyncio.timeout(timeout):
                return ServerConnection(
                    *await asyncio.open_connection(str(address), port, limit=CHUNK)
                )
        except OSError as error:
            failure = error
    raise failure


@contextlib.contextmanager
def _as_proxy_error(peer: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        why = os.strerror(error.errno) if error.errno else str(error) or "it did not answer in time"
        raise ProxyError(f"cannot connect to {peer}: {why}") from None
