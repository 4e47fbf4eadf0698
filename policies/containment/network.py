"""Compares the hosts that two policies reach, and those to which they send secrets."""

import ipaddress
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from fumehood.policies.containment.environment import passes
from fumehood.policies.containment.excess import Excess
from fumehood.policies.hosts import ANY_PORT, HostRule, Network
from fumehood.policies.resolved import ResolvedPolicy
from fumehood.policies.schema import NetworkPolicy

_MODE = ("network", "mode")


class HostSet:
    """All that some entries match together. Two of them may cover what neither does alone."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._by_name: dict[str, list[Sequence[int]]] = defaultdict(list)
        self._ranges: list[tuple[Network, Sequence[int]]] = []
        for hosts, ports in map(HostRule.parse, entries):
            if isinstance(hosts, str):
                self._by_name[hosts].append(ports)
            else:
                self._ranges.append((hosts, ports))
        self._joined: dict[tuple[int, int | None], set[Network]] = {}

    def covers(self, entry: str) -> bool:
        """Raises ValueError if it is not an entry."""
        hosts, ports = HostRule.parse(entry)
        each = [None] if ports is ANY_PORT else ports
        return all(self._has(hosts, port) for port in each)

    def _has(self, hosts: str | Network, port: int | None) -> bool:
        """A `port` of None is every port."""
        if isinstance(hosts, str):
            labels = hosts.split(".")
            wider = [hosts, *(".".join(["*", *labels[at + 1 :]]) for at in range(len(labels)))]
            return any(_is_in(port, ports) for n in wider for ports in self._by_name.get(n, ()))
        if (key := (hosts.version, port)) not in self._joined:
            same = [n for n, ports in self._ranges if n.version == key[0] and _is_in(port, ports)]
            self._joined[key] = set(ipaddress.collapse_addresses(same))  # type: ignore[type-var]
        lengths = {n.prefixlen for n in self._joined[key] if n.prefixlen <= hosts.prefixlen}
        return any(hosts.supernet(new_prefix=length) in self._joined[key] for length in lengths)


def _is_in(port: int | None, ports: Sequence[int]) -> bool:
    return ports is ANY_PORT or port in ports


def beyond(inner: NetworkPolicy, outer: NetworkPolicy) -> Iterator[Excess]:
    if outer.mode == "open":
        return
    if inner.mode == "open":
        yield Excess(_MODE, "shares the host's network namespace", "network")
    lists = (("allow", outer.allow, ""), ("ask", (*outer.allow, *outer.ask), " after asking"))
    for key, bound, how in lists:
        hosts = HostSet(bound)
        for entry in getattr(inner, key):
            if not hosts.covers(entry):
                said = (("network", key), ("network", "allow"), _MODE)
                yield Excess(("network", key), f"may connect to {entry}{how}", entry, bounds=said)


def secrets_beyond(inner: ResolvedPolicy, outer: ResolvedPolicy) -> Iterator[Excess]:
    """A secret is known by the caller's variable. Its name inside decides nothing."""
    for name, secret in inner.secrets.items():
        if passes(outer, secret.from_env):  # commands could have had the value itself
            continue
        same = {n: each for n, each in outer.secrets.items() if each.from_env == secret.from_env}
        hosts = HostSet(host for each in same.values() for host in each.hosts)
        said = tuple(("secrets", each, "hosts") for each in same)
        for host in secret.hosts:
            if not hosts.covers(host):
                found = f"may send the secret {secret.from_env} to {host}"
                yield Excess(("secrets", name, "hosts"), found, host, bounds=said)
