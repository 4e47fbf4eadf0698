"""The hosts that a running sandbox may reach, as users see and change them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from fumehood.api import arguments
from fumehood.base.rpc.operations import Holder, HostsInForce
from fumehood.policies.errors import UsageError

MAX_HOSTS = 4096  # in one call


@dataclass(frozen=True)
class HostEntry:
    """One line of a sandbox's list of hosts.

    Attributes:
        host: A name, a wildcard or addresses, with any port, as in `network.allow`.
        allowed: False if it comes from `disallow`.
        is_change: False if it comes from the policy.
    """

    host: str
    allowed: bool
    is_change: bool


@dataclass(frozen=True)
class Hosts:
    """What a sandbox may reach now: its policy's hosts, with the changes made since its start.

    Attributes:
        mode: The policy's `network.mode`, except that `"none"` is `"allowlist"` while a host is
            allowed.
        entries: The entries in force, oldest first. The last one that matches a connection decides.
        ask: The policy's `network.ask`, which applies where no entry matches.
    """

    mode: Literal["none", "allowlist", "open"]
    entries: tuple[HostEntry, ...]
    ask: tuple[str, ...]

    @property
    def allowed(self) -> tuple[str, ...]:
        """The hosts of the entries that allow."""
        return tuple(entry.host for entry in self.entries if entry.allowed)

    @property
    def disallowed(self) -> tuple[str, ...]:
        """The hosts of the entries that disallow."""
        return tuple(entry.host for entry in self.entries if not entry.allowed)

    def to_dict(self) -> dict[str, Any]:
        """Convert it for JSON.

        Returns:
            Its attributes, with `allowed` and `disallowed`.
        """
        return asdict(self) | {"allowed": self.allowed, "disallowed": self.disallowed}


def hosts_from(found: HostsInForce) -> Hosts:
    entries = tuple(HostEntry(*entry) for entry in found["entries"])
    return Hosts(found["mode"], entries, tuple(found["ask"]))


def checked_hosts(hosts: Sequence[str]) -> list[str]:
    if not 1 <= len(hosts) <= MAX_HOSTS:
        raise UsageError(f'give from 1 to {MAX_HOSTS} hosts, such as "example.com"')
    return [arguments.text("each host", host) for host in hosts]


async def changes_so_far(holder: Holder) -> tuple[tuple[str, bool], ...]:
    """The value of `Settings.host_changes` that gives another sandbox the same hosts."""
    entries = hosts_from(await holder.hosts()).entries
    return tuple((entry.host, entry.allowed) for entry in entries if entry.is_change)
