"""The hosts of `network.allow`, as `allow` and `disallow` have changed them since the start."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from fumehood.policies.hosts import DEFAULT_PORTS, Destination, HostRule, as_address

MAX_CHANGES = 4096  # of each kind: as many as `network.allow` has entries

_MOST_NAMED = 8  # changes of each kind, in a summary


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

    def __init__(self, allow: Iterable[str], changes: Iterable[tuple[str, bool]] = ()) -> None:
        """`changes` are the `saved` ones of the sandbox that this one goes on from."""
        # Those that no later one has undone, in order.
        self.changes = [HostChange.parse(entry, allowed) for entry, allowed in changes]
        listed = (HostChange.parse(entry, allowed=True) for entry in allow)
        kept = (each for each in listed if not any(c.rule.covers(each.rule) for c in self.changes))
        self._entries = [*kept, *self.changes]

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

    def in_force(self) -> list[tuple[str, bool, bool]]:
        """Each entry, oldest first, with whether it allows and whether it is a change."""
        listed = len(self._entries) - len(self.changes)
        return [(each.entry, each.allowed, at >= listed) for at, each in enumerate(self._entries)]

    def saved(self) -> tuple[tuple[str, bool], ...]:
        """The changes as plain data."""
        return tuple((change.entry, change.allowed) for change in self.changes)

    def summary(self) -> str:
        """The changes in a few words, such as "allowed a.test; disallowed b.test:*"."""
        parts = []
        for verb, allowed in (("allowed", True), ("disallowed", False)):
            if entries := [change.entry for change in self.changes if change.allowed == allowed]:
                more = f" and {len(entries) - _MOST_NAMED} more" * (len(entries) > _MOST_NAMED)
                parts.append(f"{verb} {', '.join(entries[:_MOST_NAMED])}{more}")
        return "; ".join(parts)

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


def allow_command(sandbox: str, target: str) -> str:
    """What a person types to let the sandbox with this name or id reach `target`."""
    return shlex.join(("fumehood", "allow", sandbox, target))
