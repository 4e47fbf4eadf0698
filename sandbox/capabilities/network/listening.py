"""Routes for a guest that is not told of connects, as under gVisor and in a pod.

A name's made-up address is on the sandbox's loopback, and the guest listens there on each of its
allowed ports before the lookup is answered.
"""

import errno
import ipaddress
from collections.abc import Collection, Iterator, Sequence

from fumehood.base.guest.network import Endpoint, Listener
from fumehood.base.guest.tunnels import Tunnel
from fumehood.capabilities.network.routes import LOOPBACK, GatewayParts, MadeUpAddresses
from fumehood.policies.hosts import ANY_PORT, Address, Destination, HostRule

MAX_NAME_PORTS = 512  # then the name that was looked up longest ago loses its ports
MAX_LOOPBACK_PORTS = 256
USUAL_PORTS = (22, 80, 443)  # these stand in for every port

_MADE_UP = ipaddress.IPv4Network("127.198.0.0/15")


class ListeningRoutes:
    limits = (
        "this sandbox cannot divert connections, so without the proxy variables HOST:* is reached "
        "only on ports 22, 80, 443 and those that its other entries name, and no address but the "
        "host's loopback, on ports that are named"
    )

    def __init__(self, parts: GatewayParts) -> None:
        self._parts, self._guest, self._access = parts, parts.guest, parts.access
        self._names = MadeUpAddresses(_MADE_UP)
        self._of_names: dict[str, dict[Endpoint, Listener]] = {}  # the last to be used comes last
        self._with_ports: list[HostRule] = []
        self._of_loopback: dict[Endpoint, Listener] = {}

    async def address_for(self, name: str) -> Address:
        for place, listener in list(self._open(name).items()):
            try:
                await self._guest.port_of(listener)
            except ConnectionError as error:
                why = f"the guest cannot listen for {name}:{place.port} ({error})"
                if listener.errno == errno.EADDRINUSE:  # that server would get the connection
                    why = f"a server in the sandbox has port {place.port}, which {name} needs"
                    why += " on this runtime; have it listen on 127.0.0.1 alone"
                self._keep(self._of_names.pop(name, {}), ())
                raise ConnectionError(why) from None
        return self._names.address_of(name)

    def follow(self, rules: Sequence[HostRule]) -> None:
        self._with_ports = [rule for rule in rules if rule.ports is not ANY_PORT]
        self._keep(self._of_loopback, list(dict.fromkeys(self._on_loopback()))[:MAX_LOOPBACK_PORTS])
        for name in list(self._of_names):
            if name in self._of_names:
                self._open(name)

    def close(self) -> None:
        """The listeners end with the guest."""

    def _on_loopback(self) -> Iterator[Endpoint]:
        for hosts, ports in self._with_ports:
            if isinstance(hosts, str):
                continue
            address = LOOPBACK if LOOPBACK in hosts else hosts[0]
            for port in ports if address.is_loopback else ():
                if self._access.may_connect(Destination(str(address), port)):
                    yield Endpoint(address, port)

    def _ports_of(self, name: str) -> list[int]:
        ports = self._access.ports_of(name)
        if ports == "any":
            named = (port for rule in self._with_ports if rule.names(name) for port in rule.ports)
            ports = {*USUAL_PORTS, *named}
        return sorted(ports)[:MAX_NAME_PORTS]

    def _open(self, name: str) -> dict[Endpoint, Listener]:
        address, ports = self._names.address_of(name), self._ports_of(name)
        own = self._of_names.pop(name, {})
        while sum(map(len, self._of_names.values())) + len(ports) > MAX_NAME_PORTS:
            self._keep(self._of_names.pop(next(iter(self._of_names))), ())
        self._keep(own, [Endpoint(address, port) for port in ports])
        if own:
            self._of_names[name] = own
        return own

    def _keep(self, listeners: dict[Endpoint, Listener], wanted: Collection[Endpoint]) -> None:
        """Make `listeners` those that are `wanted`. One that failed is tried again."""
        for place, listener in list(listeners.items()):
            if listener.errno or place not in wanted:
                self._guest.unlisten(listeners.pop(place))
        for place in wanted:
            if place not in listeners:
                listeners[place] = self._guest.listen(place, self._accept)

    def _accept(self, place: Endpoint, client: Tunnel) -> None:
        self._parts.run(self._parts.carry(client, self._names.destination(place)))
