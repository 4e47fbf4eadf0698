"""Which hosts a policy names, and which addresses are public. Nothing here resolves or dials."""

import ipaddress
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Network = ipaddress.IPv4Network | ipaddress.IPv6Network

DEFAULT_PORTS = (80, 443)
ANY_PORT = range(1, 65536)
MAX_NAME = 253
EVERYWHERE = ("*:*", "0.0.0.0/0:*", "[::/0]:*")  # every name and address, on every port

_LABEL = re.compile(r"[a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9_])?")
_NUMERIC = re.compile(r"[0-9]+|0x[0-9a-f]*")  # resolvers read 0x7f.1 as an address
_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.IPv6Network("2000::/3")
# Non-public ranges that `is_global` accepts in some or all Pythons. The last is Azure's agent.
_SPECIAL = tuple(
    ipaddress.ip_network(network)
    for network in ("192.0.0.0/24", "192.88.99.0/24", "2002::/16", "3fff::/20", "168.63.129.16/32")
)


class Destination(NamedTuple):
    """The host and port that a connection asks for."""

    host: str  # a lower-case name with no final dot, or an address in its usual form
    port: int

    @classmethod
    def parse(cls, authority: str, default_port: int | None = None) -> "Destination":
        """From `host:port`. Raises ValueError."""
        host, port = _split(authority)
        if port is not None:
            return cls(normal_host(host), _port(port))
        if default_port is None:
            raise ValueError("the port is missing")
        return cls(normal_host(host), default_port)

    @property
    def address(self) -> Address | None:
        return as_address(self.host)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


# True if a destination is allowed, False if it was disallowed, and None if no entry names it.
HostVerdict = Callable[[Destination], bool | None]


class HostRule(NamedTuple):
    """One entry of a list of hosts."""

    hosts: str | Network  # a name, `*.name`, `*`, or addresses
    ports: Sequence[int]

    @classmethod
    def parse(cls, entry: str) -> "HostRule":
        try:
            host, port = _split(entry)
            ports = DEFAULT_PORTS if port is None else ANY_PORT if port == "*" else (_port(port),)
            return cls(_hosts(host), ports)
        except ValueError as error:
            raise ValueError(
                f"{entry!r:.60} is not a host: {error}. Write it like "
                '"example.com", "*.example.com:8443", "10.0.0.0/8:*" or "[fd00::1]:443"'
            ) from None

    def names(self, host: str | Address) -> bool:
        """A host name matches only entries that are names, and an address only addresses."""
        if isinstance(host, str):
            return _holds(self.hosts, host)
        return not isinstance(self.hosts, str) and host in self.hosts

    def covers(self, other: "HostRule") -> bool:
        """Whether this rule matches every destination that `other` matches."""
        return _holds(self.hosts, other.hosts) and (
            self.ports is ANY_PORT or all(port in self.ports for port in other.ports)
        )

    def overlaps(self, other: "HostRule") -> bool:
        """Whether some destination matches both."""
        fewer, more = sorted((self.ports, other.ports), key=len)
        nested = _holds(self.hosts, other.hosts) or _holds(other.hosts, self.hosts)
        return nested and any(port in more for port in fewer)


class HostList:
    """The entries of `network.ask`, or the hosts of one secret."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._rules = [HostRule.parse(entry) for entry in entries]

    def __contains__(self, destination: Destination) -> bool:
        return any(destination.port in ports for ports in self.ports_named(destination.host))

    def ports_named(self, host: str) -> Iterator[Sequence[int]]:
        """The ports of each entry that matches a host."""
        named = host if (address := as_address(host)) is None else address
        return (rule.ports for rule in self._rules if rule.names(named))


def is_public(address: Address) -> bool:
    if isinstance(address, ipaddress.IPv6Address):
        if address.ipv4_mapped or address in _NAT64:
            return is_public(ipaddress.IPv4Address(int(address) & 0xFFFFFFFF))
        if address not in _GLOBAL_UNICAST:
            return False
    special = address.is_multicast or any(address in network for network in _SPECIAL)
    return address.is_global and not special


def as_address(host: str) -> Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def normal_host(host: str) -> str:
    """Return the canonical form of a name or address. Raises ValueError."""
    if "%" not in host and (address := as_address(host)) is not None:
        return str(address)
    if not host.isascii():
        raise ValueError("an international name needs its xn-- form")
    name = host.lower().removesuffix(".")
    labels = name.split(".")
    if len(name) > MAX_NAME or not all(map(_LABEL.fullmatch, labels)):
        raise ValueError("a name has only letters, digits and hyphens, between dots")
    if _NUMERIC.fullmatch(labels[-1]):
        raise ValueError("an IPv4 address is four decimal numbers")
    return name


def _holds(outer: str | Network, inner: str | Network) -> bool:
    if isinstance(outer, str) and isinstance(inner, str):
        return outer == inner or (outer.startswith("*") and inner.endswith(outer[1:]))
    if isinstance(outer, str) or isinstance(inner, str):
        return False
    return inner[0] in outer and inner[-1] in outer


def _split(authority: str) -> tuple[str, str | None]:
    if "://" in authority:
        raise ValueError("leave out the scheme and the path")
    if bracketed := re.fullmatch(r"\[([^\]]*:[^\]]*)\](?::(.*))?", authority):
        return bracketed[1], bracketed[2]
    if authority.count(":") != 1:
        return authority, None
    host, _, port = authority.partition(":")
    return host, port


def _port(text: str) -> int:
    if not re.fullmatch("[0-9]{1,5}", text) or int(text) not in ANY_PORT:
        raise ValueError("a port is a number from 1 to 65535")
    return int(text)


def _hosts(pattern: str) -> str | Network:
    if pattern == "*":
        return pattern
    if "/" in pattern:
        try:
            return ipaddress.ip_network(pattern)
        except ValueError:
            raise ValueError("only a range's first address may be followed by a slash") from None
    host = normal_host(pattern.removeprefix("*."))
    is_wildcard = pattern.startswith("*.")
    if as_address(host) is None:
        return "*." * is_wildcard + host
    if is_wildcard:
        raise ValueError("an address takes no wildcard")
    return ipaddress.ip_network(host)
