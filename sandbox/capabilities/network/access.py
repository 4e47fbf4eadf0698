"""Decides which hosts one sandbox may reach, from its policy, later changes and a person's answers.

It lives on the hub, and a restore hands it to the new container. Nothing here looks a name up.
"""

import asyncio
import weakref
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from typing import Literal, Protocol

from fumehood.base.hub.loop import Notifier
from fumehood.base.rpc.operations import Answer
from fumehood.base.settings import ceilings
from fumehood.capabilities.network.errors import RefusedError
from fumehood.capabilities.network.streams import race
from fumehood.policies.declared import Peer
from fumehood.policies.host_changes import ChangedHosts, HostChange, allow_command
from fumehood.policies.hosts import ANY_PORT, Address, Destination, HostList, is_public
from fumehood.policies.schema import NetworkPolicy
from fumehood.state.audit.recorder import Audit


class Connection(Protocol):
    def cut(self) -> None:
        """End the connection, so that its client sees a reset."""


class HostAccess:
    """The only place where `network.allow`, `allow`, `disallow` and `network.ask` meet.

    Attributes:
        ask: Puts a destination under `network.ask` to a person, once for each waiting connection.
            It is cancelled if the connection ends, or a change decides the matter first.
        on_change: Called after each `allow` and `disallow`, and each answer "sandbox".
    """

    def __init__(
        self,
        network: NetworkPolicy,
        audit: Audit,
        changes: Iterable[tuple[str, bool]] = (),
        changeable_as: str | None = None,
        peers: Mapping[str, Peer] = {},
    ) -> None:
        """`changeable_as` is the sandbox's name for `fumehood allow`, unless that would refuse."""
        self.ask: Callable[[Destination], Awaitable[Answer]] | None = None
        self.on_change: list[Callable[[], None]] = []
        self.hosts = ChangedHosts(network.allow, changes)
        self.peers = peers  # the other services of its project, which it may always reach
        self._changeable_as = changeable_as
        self._asked = HostList(network.ask)
        self._audit = audit
        self._changed = Notifier()
        self._open = weakref.WeakKeyDictionary[Connection, Sequence[Destination]]()

    def may_look_up(self, name: str) -> bool:
        """Whether a host, in its normal form, is allowed or under `network.ask` on any port."""
        return bool(self.ports_of(name))

    def ports_of(self, name: str) -> Collection[int] | Literal["any"]:
        """The ports on which a host may be reached or asked for. `decide` has the last word."""
        if name in self.peers:
            return self.peers[name].ports or "any"
        named = [*self.hosts.ports_named(name), *self._asked.ports_named(name)]
        ports = {port for each in named if each is not ANY_PORT for port in each}
        # Every port that no entry names fares the same, so one of them speaks for all.
        other = next((port for port in ANY_PORT if port not in ports), None)
        if other and self.may_connect(Destination(name, other)):
            return "any"
        return {port for port in ports if self.may_connect(Destination(name, port))}

    def may_connect(self, destination: Destination) -> bool:
        """Whether a destination is allowed, or is one to ask about."""
        verdict = destination.host in self.peers or self.hosts.verdict(destination)
        return destination in self._asked if verdict is None else verdict

    async def decide(self, destination: Destination) -> None:
        """Raise RefusedError unless the connection may go ahead. Call it before any lookup."""
        if why := await self._why_refused(destination):
            raise RefusedError(destination, why + self.fix_for(destination))

    async def dialable(self, destination: Destination, found: Sequence[Address]) -> list[Address]:
        """Which of the addresses of an allowed destination may be dialled. Raises RefusedError.

        If any is not public, each needs its own entry, or its own question.
        """
        own = {address: Destination(str(address), destination.port) for address in found}
        if refused := self._first_disallowed(list(own.values())):
            raise RefusedError(
                destination, f"it leads to {refused}, which is disallowed", str(refused)
            )
        if destination.address is not None or all(map(is_public, found)):
            return list(found)
        if listed := [address for address in found if self.hosts.verdict(own[address])]:
            return listed
        private = next(address for address in found if not is_public(address))
        first = next((address for address in found if self.may_connect(own[address])), private)
        if not await self._why_refused(own[first]):
            return [first]
        why = f"{destination.host} has an address that is not public; list {own[first]}"
        why += f" in network.allow too{self.fix_for(own[first])}"
        raise RefusedError(destination, why, str(own[first]))

    def fix_for(self, destination: Destination) -> str:
        """The end of a refusal's message, which says how a person allows the destination."""
        if not self._changeable_as:
            return ""
        command = allow_command(self._changeable_as, str(destination))
        return f"; outside the sandbox, its owner can run `{command}`"

    def watch(self, connection: Connection, *destinations: Destination) -> None:
        """Cut a connection when one of these is disallowed. Raises RefusedError if one is."""
        if refused := self._first_disallowed(destinations):
            connection.cut()
            raise RefusedError(refused, _disallowed(refused))
        self._open[connection] = destinations

    def allow(self, entry: str) -> None:
        """Allow what an entry of `network.allow` would. Raises ValueError."""
        self.change(HostChange.parse(entry, allowed=True))

    def disallow(self, entry: str) -> None:
        """Refuse an entry's hosts unasked, and cut their connections. Raises ValueError."""
        self.change(HostChange.parse(entry, allowed=False))

    def change(self, change: HostChange) -> None:
        self.hosts.apply(change)
        self._audit("host_allowed" if change.allowed else "host_disallowed", host=change.entry)
        for connection, destinations in list(self._open.items()):
            if not change.allowed and self._first_disallowed(destinations):
                connection.cut()
        self._changed.notify()
        for callback in list(self.on_change):
            callback()

    def _first_disallowed(self, destinations: Sequence[Destination]) -> Destination | None:
        return next((each for each in destinations if self.hosts.verdict(each) is False), None)

    async def _why_refused(self, destination: Destination) -> str | None:
        verdict = self.hosts.verdict(destination)
        if verdict is None and destination in self._asked:
            if why := await ceilings.if_bound(lambda: _above_ceiling(destination)):
                return f"{destination} is under network.ask, but {why}"
            answer = await self._answer(destination)
            verdict = self.hosts.verdict(destination)  # a change made meanwhile wins
            if verdict is None and answer == "no":
                return f"{destination} is under network.ask, and nobody approved it"
            if verdict is None and answer == "sandbox":
                try:
                    self.allow(str(destination))
                except ValueError as full:
                    return str(full)
            verdict = verdict is not False
        if verdict is None:
            return f"{destination} is not listed in network.allow"
        return None if verdict else _disallowed(destination)

    async def _answer(self, destination: Destination) -> Answer:
        if not self.ask:
            return "no"
        asking = asyncio.ensure_future(self.ask(destination))
        await race(asking, self._changed.until(lambda: self.hosts.verdict(destination) is not None))
        return "no" if asking.cancelled() else asking.result()


def _above_ceiling(destination: Destination) -> str | None:
    return ceilings.why_refused(lambda ceiling: ceiling.hosts_beyond([str(destination)]))


def _disallowed(destination: Destination) -> str:
    return f"{destination} was disallowed while the sandbox ran"
