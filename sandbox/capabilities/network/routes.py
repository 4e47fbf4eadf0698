"""How a program that knows of no proxy reaches an allowed host: what the two ways have in common.

Each allowed name gets a made-up address. `diverted.py` leads connections there to the proxy where
the guest is told of each connect, and `listening.py` where it is not.
"""

import ipaddress
from collections.abc import Callable, Coroutine, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from fumehood.base.guest.network import Endpoint, GuestNetwork
from fumehood.capabilities.network.access import HostAccess
from fumehood.capabilities.network.connection_log import ConnectionLog
from fumehood.policies.hosts import Address, Destination, HostRule

if TYPE_CHECKING:
    import asyncio

    from fumehood.base.guest.tunnels import Tunnel
    from fumehood.capabilities.network.dialer import ServerConnection
    from fumehood.capabilities.network.proxy import Proxy

MAX_NAMES = 16384  # then the one that was looked up longest ago loses its address

LOOPBACK = ipaddress.IPv4Address("127.0.0.1")


class Routes(Protocol):
    limits: str  # what does not work this way, for the enforcement report

    async def address_for(self, name: str) -> Address:
        """An address that leads to an allowed name. Raises ConnectionError if none can."""

    def follow(self, rules: Sequence[HostRule]) -> None:
        """Take the entries that allow or ask now, before the guest starts another command."""

    def close(self) -> None:
        """Give up what the sandbox's end does not end by itself."""


class GatewayParts(NamedTuple):
    """What a sandbox's gateway gives to its routes."""

    guest: GuestNetwork
    access: HostAccess
    log: ConnectionLog
    proxy: Callable[[], Coroutine[Any, Any, "Proxy"]]  # loads it at the first call
    run: Callable[[Coroutine[Any, Any, Any]], "asyncio.Task[Any]"]  # until the sandbox ends

    async def dial(self, to: Destination) -> "ServerConnection | None":
        return await (await self.proxy()).dial(to)

    async def carry(
        self, client: "Tunnel", to: Destination, dialling: "asyncio.Task[Any] | None" = None
    ) -> None:
        """Serve a connection. Its client sees a reset if the server cannot be had."""
        try:
            if server := await (dialling or self.dial(to)):
                await (await self.proxy()).serve(client, (server, to))
        finally:
            client.close()


class MadeUpAddresses:
    """Gives names the addresses of a range in turn, so that one is long unused before its reuse."""

    def __init__(self, addresses: ipaddress.IPv4Network) -> None:
        self._range = addresses
        self._given = 0
        self._by_name: dict[str, Address] = {}  # the last to be used comes last
        self._by_address: dict[Address, str] = {}

    def address_of(self, name: str) -> Address:
        if (address := self._by_name.pop(name, None)) is None:
            if len(self._by_name) >= MAX_NAMES:
                del self._by_address[self._by_name.pop(next(iter(self._by_name)))]
            while address is None or address in self._by_address:
                address = self._range[1 + self._given % (self._range.num_addresses - 2)]
                self._given += 1
            self._by_address[address] = name
        self._by_name[name] = address
        return address

    def destination(self, place: Endpoint) -> Destination:
        """Where a connection to `place` is meant to go."""
        return Destination(self._by_address.get(place.address) or str(place.address), place.port)
