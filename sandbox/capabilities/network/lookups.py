"""Answers a sandbox's name lookups, with made-up addresses. Nothing here asks a real resolver."""

import ipaddress
import time
from collections.abc import Mapping

from fumehood.base.results import Blocked
from fumehood.capabilities.network.access import HostAccess
from fumehood.capabilities.network.connection_log import ConnectionLog
from fumehood.capabilities.network.dns_messages import answer_to, question_in
from fumehood.capabilities.network.routes import Routes
from fumehood.capabilities.network.streams import ByteStream, PeekableStream
from fumehood.policies.hosts import Address
from fumehood.runtimes.guest.wire import MAX_QUERY

_ID_SIZE = 2
_SAME_LOOKUP_SECONDS = 2.0  # between the queries for a name's two kinds of address
_REMEMBERED = 64
_LOCALHOST = {4: ipaddress.ip_address("127.0.0.1"), 6: ipaddress.ip_address("::1")}


class NameServer:
    def __init__(
        self, access: HostAccess, routes: Routes, log: ConnectionLog, named: Mapping[str, str]
    ) -> None:
        """`named` are the hosts of /etc/hosts, for programs that do not read it."""
        self._named = {name: ipaddress.ip_address(address) for name, address in named.items()}
        self._access, self._routes, self._log = access, routes, log
        self._half_done: dict[tuple[str, int], float] = {}  # when each refusal's other half is due

    async def answer(self, message: bytes) -> bytes:
        """The answer to a DNS message, or no bytes if it is no query."""
        query_id, query = message[:_ID_SIZE], message[_ID_SIZE:]
        if not (question := question_in(query)):
            return b""
        name, version = question
        addresses = await self._addresses(name, version) if name else None
        address = addresses.get(version) if addresses and version else None
        return query_id + answer_to(query, addresses is not None, address)

    async def serve(self, client: ByteStream) -> None:
        """Answer over a connection, where each message follows its length. Raises OSError."""
        stream = PeekableStream(client)
        while await stream.peek():
            size = int.from_bytes(await stream.take(2))
            if size > MAX_QUERY or not (answer := await self.answer(await stream.take(size))):
                return
            await stream.write(len(answer).to_bytes(2) + answer)
        await stream.finish()

    async def _addresses(self, name: str, version: int | None) -> dict[int, Address] | None:
        """A name's addresses by IP version, or None if it is not to exist."""
        if name == "localhost" or name.endswith(".localhost") or name == "localhost.localdomain":
            return _LOCALHOST
        if address := self._named.get(name):
            return {address.version: address}
        if name.endswith((".in-addr.arpa", ".ip6.arpa")):
            return None
        if not self._access.may_look_up(name):
            if version:
                self._refuse(name, version)
            return None
        if version != 4:
            return {}
        try:
            return {4: await self._routes.address_for(name)}
        except ConnectionError as error:
            blocked = Blocked("network", str(error), "runtime")
            self._log.record(blocked, host=name, port=None, reason=str(error))
            return None

    def _refuse(self, name: str, version: int) -> None:
        """A resolver asks for both kinds of address, which makes one entry in the audit log."""
        now = time.monotonic()
        if now < self._half_done.pop((name, version), 0):
            self._log.remember(self._log.refusal_of(name))
            return
        self._half_done[name, 6 if version == 4 else 4] = now + _SAME_LOOKUP_SECONDS
        if len(self._half_done) > _REMEMBERED:
            del self._half_done[next(iter(self._half_done))]
        self._log.record_unlisted(name)
