"""What the guest does for the network besides tunnels: its ports, lookups and stopped connects."""

import ipaddress
import os
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from fumehood.base.guest.channel import ANSWER_SECONDS
from fumehood.base.guest.tunnels import Tunnel, Tunnels
from fumehood.base.hub.loop import Notifier
from fumehood.policies.hosts import Address
from fumehood.runtimes.guest import wire
from fumehood.runtimes.guest.wire import ENDPOINT, Event, ProtocolError, Request

_IPV4_PREFIX = bytes(10) + b"\xff\xff"


class Endpoint(NamedTuple):
    """An address and a port, as programs in the sandbox see them."""

    address: Address
    port: int

    @classmethod
    def parse(cls, body: bytes) -> "Endpoint":
        packed, port = ENDPOINT.unpack_from(body)
        if packed.startswith(_IPV4_PREFIX):
            return cls(ipaddress.IPv4Address(packed[len(_IPV4_PREFIX) :]), port)
        return cls(ipaddress.IPv6Address(packed), port)

    def encode(self) -> bytes:
        prefix = _IPV4_PREFIX if self.address.version == 4 else b""
        return ENDPOINT.pack(prefix + self.address.packed, self.port)


OnAccept = Callable[[Endpoint, Tunnel], object]  # gets the endpoint that the caller asked for
Reply = Callable[[bytes], None]  # takes the answer to a DNS query, or no bytes for none


class Listener:
    """A port on which the guest listens, or has been asked to."""

    def __init__(self, number: int, on_accept: OnAccept) -> None:
        self.number, self.on_accept = number, on_accept
        self.port = 0
        self.errno: int | None = None  # 0 once it listens


class StoppedConnect(NamedTuple):
    """A program's call of connect, which waits until `GuestNetwork` is told what to do with it."""

    number: int
    to: Endpoint
    blocks: bool  # the socket is a blocking one, so its program expects to wait


class GuestNetwork:
    """Its user sets `on_query` and `on_connect`, and must answer each of their calls once."""

    def __init__(self, send: Callable[[bytes], None], tunnels: Tunnels) -> None:
        self.on_query: Callable[[bytes, Reply], object] = lambda _, reply: reply(b"")
        self.on_connect: Callable[[StoppedConnect], None] = self.leave
        self._send, self._tunnels = send, tunnels
        self._listeners: dict[int, Listener] = {}
        self._closed: dict[int, Listener] = {}  # a caller may have been announced meanwhile
        self._next_number = 0
        self._queries = 0
        self._connects: set[int] = set()
        self._changed = Notifier()
        self._lost = False

    def listen(self, place: Endpoint, on_accept: OnAccept, for_lookups: bool = False) -> Listener:
        """Have the guest listen before it starts any later command. Port 0 is any free one.

        `for_lookups` asks for DNS datagrams, or for connections where the sandbox has none.
        """
        assert len(self._listeners) < wire.MAX_LISTENERS
        while self._next_number in self._listeners:
            self._next_number = (self._next_number + 1) % wire.MAX_LISTENERS
        listener = self._listeners[self._next_number] = Listener(self._next_number, on_accept)
        self._send(wire.encode(Request.LISTEN, listener.number, place.encode(), for_lookups))
        return listener

    async def port_of(self, listener: Listener) -> int:
        """Wait until the guest listens. Raises ConnectionError if it cannot."""
        await self._changed.until(lambda: listener.errno is not None or self._lost, ANSWER_SECONDS)
        if listener.errno is None:
            raise ConnectionError("the sandbox did not answer")
        if listener.errno:
            raise ConnectionError(os.strerror(listener.errno))
        return listener.port

    def unlisten(self, listener: Listener) -> None:
        self._closed[listener.number] = listener
        self._send(wire.encode(Request.UNLISTEN, listener.number))
        if listener.errno is not None:
            del self._listeners[listener.number]

    def watch_loopback(self, wanted: bool) -> None:
        """Whether `on_connect` also hears of loopback addresses at which nothing listens."""
        self._send(wire.encode(Request.WATCH_LOOPBACK, detail=wanted))

    def divert(self, call: StoppedConnect, port: int) -> None:
        """Connect the caller to a listener on 127.0.0.1, which is told where it meant to go."""
        self._route(call, port, 0)

    def refuse(self, call: StoppedConnect, errno: int) -> None:
        self._route(call, 0, errno)

    def leave(self, call: StoppedConnect) -> None:
        """Let the sandbox's kernel make the call."""
        self._route(call, 0, 0)

    def receive(self, frame: wire.Frame) -> None:
        if frame.kind == Event.QUERY:
            self._take_query(frame.body)
        elif frame.kind == Event.CONNECTING:
            if frame.channel in self._connects:
                raise ProtocolError("a second connect under one number")
            self._connects.add(frame.channel)
            to = Endpoint.parse(frame.body)
            self.on_connect(StoppedConnect(frame.channel, to, bool(frame.detail)))
        elif frame.kind == Event.LISTENING:
            self._take_listening(frame)
        elif frame.kind != Event.CALLING:
            self._tunnels.receive(frame)
        elif listener := self._listeners.get(frame.channel) or self._closed.get(frame.channel):
            to = Endpoint.parse(frame.body)
            self._tunnels.accept(frame.channel, partial(listener.on_accept, to))
        else:
            raise ProtocolError(f"a connection to listener {frame.channel}, not open")

    def lose(self) -> None:
        self._lost = True
        self._tunnels.lose()
        self._changed.notify()

    def _route(self, call: StoppedConnect, port: int, errno: int) -> None:
        self._connects.remove(call.number)
        self._send(wire.encode(Request.ROUTE, call.number, wire.NUMBER.pack(port), errno))

    def _take_listening(self, frame: wire.Frame) -> None:
        listener = self._listeners.get(frame.channel)
        if not listener or listener.errno is not None:
            raise ProtocolError(f"news of listener {frame.channel}, which was not asked for")
        listener.errno, listener.port = frame.detail, wire.NUMBER.unpack(frame.body)[0] & 0xFFFF
        if self._closed.get(frame.channel) is listener:
            del self._listeners[frame.channel]
        self._changed.notify()

    def _take_query(self, body: bytes) -> None:
        def answer(message: bytes) -> None:
            self._queries -= 1
            self._send(wire.encode(Request.ANSWER, 0, body[: ENDPOINT.size] + message))

        self._queries += 1
        if self._queries > wire.QUERY_WINDOW:
            raise ProtocolError("more lookups than may wait at once")
        self.on_query(body[ENDPOINT.size :], answer)
