"""Routes for a guest that is told of each connect, and leads the caller's socket to itself."""

import asyncio
import errno
import ipaddress
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

from fumehood.base.guest.network import Endpoint, Listener, StoppedConnect
from fumehood.base.guest.tunnels import Tunnel
from fumehood.base.hub.loop import hub
from fumehood.capabilities.network.routes import LOOPBACK, GatewayParts, MadeUpAddresses
from fumehood.policies.hosts import Address, Destination, HostRule

if TYPE_CHECKING:
    from fumehood.capabilities.network.dialer import ServerConnection

_Dialling: TypeAlias = "asyncio.Task[ServerConnection | None]"

# Reserved for benchmarks, so no host has one. Not loopback, which ssh and others trust more.
_MADE_UP = ipaddress.IPv4Network("198.18.0.0/15")
_WAIT_SECONDS = 1.0  # a stopped call takes no signal, so a slower server is awaited after it
_MAX_EARLY_DIALS = 64
_UNCLAIMED_SECONDS = 30.0


class DivertedRoutes:
    limits = ""

    def __init__(self, parts: GatewayParts) -> None:
        self._parts, self._guest, self._access = parts, parts.guest, parts.access
        self._names = MadeUpAddresses(_MADE_UP)
        self._listener: Listener | None = None
        self._watches_loopback = self._lists_localhost = False
        self._waiting = 0
        self._unclaimed: dict[_Dialling, tuple[Destination, asyncio.TimerHandle]] = {}
        self._guest.on_connect = self._on_connect

    async def address_for(self, name: str) -> Address:
        return self._names.address_of(name)

    def follow(self, rules: Sequence[HostRule]) -> None:
        hosts = [rule.hosts for rule in rules]
        self._lists_localhost = "localhost" in hosts
        networks = [each for each in hosts if not isinstance(each, str)]
        wanted = self._lists_localhost or any(map(_has_loopback, networks))
        if wanted != self._watches_loopback:
            self._watches_loopback = wanted
            self._guest.watch_loopback(wanted)

    def close(self) -> None:
        for dialling in list(self._unclaimed):
            self._give_up(dialling)

    def _destination(self, place: Endpoint) -> Destination:
        to = self._names.destination(place)
        if place.address == LOOPBACK and self._lists_localhost and not self._access.may_connect(to):
            return to._replace(host="localhost")  # the proxy then names the entry that is missing
        return to

    def _on_connect(self, call: StoppedConnect) -> None:
        to, address = self._destination(call.to), call.to.address
        if to.port and self._access.may_connect(to):
            self._parts.run(self._divert(call, to))
        elif address.is_loopback or address.is_unspecified or not to.port:
            self._guest.leave(call)  # perhaps a program waits for the sandbox's own server
        else:
            self._parts.log.record_unlisted(*to)
            self._guest.refuse(call, errno.ENETUNREACH if to.address else errno.ECONNREFUSED)

    async def _divert(self, call: StoppedConnect, to: Destination) -> None:
        """Where the caller can wait, dial first, so that connect itself fails if that does."""
        self._listener = self._listener or self._guest.listen(Endpoint(LOOPBACK, 0), self._accept)
        try:
            port = await self._guest.port_of(self._listener)
        except ConnectionError:
            return self._guest.refuse(call, errno.ENETUNREACH)
        if self._waiting + len(self._unclaimed) >= _MAX_EARLY_DIALS:
            return self._guest.divert(call, port)
        dialling = self._parts.run(self._parts.dial(to))
        if call.blocks or call.to.address.is_loopback or to.host in self._access.peers:
            self._waiting += 1
            await asyncio.wait([dialling], timeout=_WAIT_SECONDS)
            self._waiting -= 1
            if dialling.done() and not dialling.result():
                return self._guest.refuse(call, errno.ECONNREFUSED)
        timer = hub().loop.call_later(_UNCLAIMED_SECONDS, self._give_up, dialling)
        self._unclaimed[dialling] = (to, timer)
        return self._guest.divert(call, port)

    def _accept(self, place: Endpoint, client: Tunnel) -> None:
        to = self._destination(place)
        dialling = next((task for task, (to_, _) in self._unclaimed.items() if to_ == to), None)
        if dialling:
            self._unclaimed.pop(dialling)[1].cancel()
        self._parts.run(self._parts.carry(client, to, dialling))

    def _give_up(self, dialling: _Dialling) -> None:
        self._unclaimed.pop(dialling)[1].cancel()
        if not dialling.cancel() and not dialling.cancelled() and (server := dialling.result()):
            server.close()


def _has_loopback(network: ipaddress.IPv4Network | ipaddress.IPv6Network) -> bool:
    if isinstance(network, ipaddress.IPv4Network):
        return network.overlaps(ipaddress.IPv4Network("127.0.0.0/8"))
    return ipaddress.IPv6Address("::1") in network
