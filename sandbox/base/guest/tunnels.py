"""TCP connections on the sandbox's loopback, carried over the guest's stream."""

import os
from collections.abc import Callable

from fumehood.base.guest.channel import ANSWER_SECONDS
from fumehood.base.hub.loop import Notifier
from fumehood.runtimes.guest import wire
from fumehood.runtimes.guest.wire import TUNNEL_WINDOW, Dialling, Event, ProtocolError, Request

# Incoming and outgoing connections get half each, so that neither can starve the other.
MAX_EACH_WAY = wire.MAX_TUNNELS // 2

_FRAME = TUNNEL_WINDOW // 2


class Tunnel:
    """One connection. Its methods raise ConnectionError once it has failed."""

    def __init__(self, number: int, send: Callable[[bytes], None]) -> None:
        self.closed = False
        self._number, self._send = number, send
        self._changed = Notifier()
        self._received = bytearray()
        self._uncredited = self._in_flight = 0
        self._connected = self._at_end = self._finished = False
        self._failure: str | None = None

    async def connected(self) -> bool:
        await self._changed.until(lambda: self._connected or self._failure, ANSWER_SECONDS)
        return self._connected

    @property
    def has_ended(self) -> bool:
        return self._at_end or self._failure is not None

    async def read(self) -> bytes:
        """Return the next data, or b"" at the end. Cancelling the call loses nothing."""
        await self._changed.until(lambda: self._received or self._at_end or self._failure)
        if not self._received and not self._at_end:
            raise ConnectionError(self._failure)
        data = bytes(self._received)
        self._received.clear()
        self._uncredited += len(data)
        if self._uncredited >= _FRAME:
            self.request(Request.WIDEN, wire.NUMBER.pack(self._uncredited))
            self._uncredited = 0
        return data

    async def write(self, data: bytes) -> None:
        for start in range(0, len(data), _FRAME):
            await self._until_in_flight(TUNNEL_WINDOW - _FRAME)
            part = data[start : start + _FRAME]
            self._in_flight += len(part)
            self.request(Request.SEND, part)

    async def finish(self) -> None:
        """End this direction, once the guest has passed on all that was written."""
        await self._until_in_flight(0)
        self._finished = True
        self.request(Request.FINISH)

    def close(self) -> None:
        """Close the connection. Unless `finish` was called first, the peer sees a reset."""
        self.request(Request.HANG_UP, detail=not self._finished)
        self.closed = True
        self.fail("the connection is closed")

    def fail(self, why: str) -> None:
        self._failure = self._failure or why
        self._changed.notify()

    def request(self, kind: Request, body: bytes = b"", detail: int = 0) -> None:
        if not self.closed:  # the tunnel's number may have been reused
            self._send(wire.encode(kind, self._number, body, detail))

    async def _until_in_flight(self, most: int) -> None:
        await self._changed.until(lambda: self._in_flight <= most or self._failure)
        if self._failure:
            raise ConnectionError(self._failure)

    def receive(self, frame: wire.Frame) -> None:
        if frame.kind == Event.RECEIVED and not self._at_end:
            self._received += frame.body
            if len(self._received) + self._uncredited > TUNNEL_WINDOW:
                raise ProtocolError("a connection's data beyond its window")
        elif frame.kind == Event.SENT:
            self._in_flight -= wire.NUMBER.unpack(frame.body)[0]
            if self._in_flight < 0:
                raise ProtocolError("more data passed on than was sent")
        elif frame.kind == Event.CONNECTED:
            self._connected = True
        elif frame.kind == Event.FINISHED:
            self._at_end = True
        elif frame.kind == Event.FAILED:
            self.fail(os.strerror(frame.detail))
        else:
            raise ProtocolError(f"a frame of kind {frame.kind} out of turn")
        self._changed.notify()


class Tunnels:
    """All of one guest's connections. Whoever gets a Tunnel must close it."""

    def __init__(self, send: Callable[[bytes], None]) -> None:
        self._send = send
        self._open: dict[int, Tunnel] = {}
        self._changed = Notifier()
        self._callers: dict[int, Callable[[Tunnel], object]] = {}  # by listener, oldest first
        self._lost = False

    def accept(self, listener: int, on_accept: Callable[[Tunnel], object]) -> None:
        """Take the connection that a listener has announced, as soon as there is room."""
        if listener in self._callers:
            raise ProtocolError("a second connection before the first was accepted")
        self._callers[listener] = on_accept
        self._accept()

    async def dial(self, port: int, as_peer: bool = False) -> Tunnel:
        """Connect to the sandbox's loopback: over IPv4, else IPv6. A peer calls its host name."""
        for how in [Dialling.AS_PEER] if as_peer else [Dialling.OVER_IPV4, Dialling.OVER_IPV6]:
            await self._changed.until(
                lambda: self._lost or self._free_slot(MAX_EACH_WAY) is not None
            )
            if self._lost or (number := self._free_slot(MAX_EACH_WAY)) is None:
                break
            tunnel = self._open[number] = Tunnel(number, self._send)
            tunnel.request(Request.DIAL, wire.NUMBER.pack(port), how)
            try:
                if await tunnel.connected():
                    return tunnel
            except BaseException:
                tunnel.close()
                raise
            tunnel.close()
        raise ConnectionError(f"nothing in the sandbox listens on port {port}")

    def receive(self, frame: wire.Frame) -> None:
        tunnel = self._open.get(frame.channel)
        if tunnel is None:
            raise ProtocolError(f"a frame for connection {frame.channel}, not open")
        if frame.kind != Event.HUNG_UP or not tunnel.closed:
            tunnel.receive(frame)
            return
        del self._open[frame.channel]
        self._accept()
        self._changed.notify()

    def lose(self) -> None:
        self._lost = True
        while self._open:
            self._open.popitem()[1].fail("the sandbox has ended")
        self._changed.notify()

    def _accept(self) -> None:
        if self._callers and (number := self._free_slot(0)) is not None:
            listener = next(iter(self._callers))
            tunnel = self._open[number] = Tunnel(number, self._send)
            tunnel.request(Request.ACCEPT, wire.NUMBER.pack(listener))
            self._callers.pop(listener)(tunnel)

    def _free_slot(self, first: int) -> int | None:
        return next((n for n in range(first, first + MAX_EACH_WAY) if n not in self._open), None)
