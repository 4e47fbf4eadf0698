"""The hosts of `network.allow`, as `allow` and `disallow` have changed them since the start."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from fumehood.policies.hosts import DEFAULT_PORTS, Destination, HostRule, as_address

MAX_CHANGES = 4096  # of each kind: as many as `network.allow` has entries


class HostChange(NamedTuple):
    """One `allow` or `disallow`."""

    entry: str
    allowed: bool
    rule: HostRule

    @classmethod
    def parse(cls, entry: str, allowed: bool) -> "HostChange":
        """A host that is disallowed with no port is so on every port. Raises ValueError."""
        rule = HostRule.parse(entry)
        if not allowed and rule.ports is DEFAULT_PORTS:
            is_bare_ipv6 = ":" in entry and not entry.startswith("[")
            return cls.parse(f"[{entry}]:*" if is_bare_ipv6 else f"{entry}:*", allowed)
        return cls(entry.lower(), allowed, rule)


class ChangedHosts:
    """A list in which the last entry that matches a destination decides."""

    def __init__(self, allow: Iterable[str]) -> None:
        self._entries = [HostChange.parse(entry, allowed=True) for entry in allow]
        self.changes: list[HostChange] = []  # those that no later one has undone, in order

    def verdict(self, destination: Destination) -> bool | None:
        """True if it is allowed, False if it was disallowed, and None if no entry matches."""
        host, port = destination
        named = host if (address := as_address(host)) is None else address
        for _, allowed, rule in reversed(self._entries):
            if port in rule.ports and rule.names(named):
                return allowed
        return None

    def ports_named(self, host: str) -> Iterator[Sequence[int]]:
        """The ports of each entry that matches a host, whether it allows them or not."""
        named = host if (address := as_address(host)) is None else address
        return (each.rule.ports for each in self._entries if each.rule.names(named))

    def entries(self, allowed: bool = True) -> list[str]:
        """The entries in force that allow, or those that disallow, oldest first."""
        return [each.entry for each in self._entries if each.allowed == allowed]

    def apply(self, change: HostChange) -> None:
        """Add a change, and drop the entries that it leaves without effect. Raises ValueError."""
        changes = [each for each in self.changes if not change.rule.covers(each.rule)]
        if sum(each.allowed == change.allowed for each in changes) >= MAX_CHANGES:
            raise ValueError(
                f"a sandbox takes at most {MAX_CHANGES} changes of its hosts; use a wildcard"
            )
        self.changes = [*changes, change]
        kept = (each for each in self._entries if not change.rule.covers(each.rule))
        self._entries = [*kept, change]
