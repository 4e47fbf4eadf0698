"""One guest's stream, divided into one channel for each job."""

import asyncio
import contextlib
import heapq
import math
import os
from collections.abc import Callable, Iterator
from itertools import islice

from fumehood.base.guest.channel import ANSWER_SECONDS, Channel, JobDeadline, JobListener
from fumehood.base.guest.network import GuestNetwork
from fumehood.base.guest.tunnels import Tunnels
from fumehood.base.hub.loop import hub
from fumehood.policies.errors import SandboxClosedError, UsageError
from fumehood.runtimes.guest import wire

_FRAMES_PER_TURN = 64  # then yield, so that a flood of small frames holds up no other sandbox
# Shared by all connections: each read is decoded or copied before the hub makes the next.
# It is small, so that most of a large frame is left to be read straight into its own `bytes`.
_READ_BUFFER = memoryview(bytearray(8 << 10))
_BULK_READS_PER_TURN = 8


class GuestConnection(asyncio.BufferedProtocol):
    def __init__(self, on_broken: Callable[[str | None], None]) -> None:
        """`on_broken` gets what the guest did wrong, or None if the stream just ended."""
        self.channels: dict[int, Channel] = {}
        self.tunnels = Tunnels(self.send)
        self.network = GuestNetwork(self.send, self.tunnels)
        self.jobs_started = 0
        self.on_scratch_event: Callable[[wire.Frame], None] = lambda _: None
        self.on_memory_kills: Callable[[int, list[wire.Suspect]], None] = lambda *_: None
        self._on_broken = on_broken
        self._thawed_at = -math.inf
        self._free: list[int] = []
        self._decoder = wire.Decoder()
        self._transport: asyncio.Transport | None = None
        self._unhandled = memoryview(b"")

    def open_channel(
        self, spawn: bytes, listener: JobListener, deadline: JobDeadline | None = None
    ) -> Channel:
        """Start a job. The guest ends its tree at the `deadline`, unless it has ended by then."""
        if self._transport is None:
            raise SandboxClosedError("the sandbox has ended; open a new one")
        if len(self.channels) >= wire.MAX_CHANNELS:
            raise UsageError(
                f"a sandbox runs at most {wire.MAX_CHANNELS} commands at once; "
                "kill some, or open another sandbox"
            )
        number = heapq.heappop(self._free) if self._free else len(self.channels)
        channel = Channel(number, self.send, self.abort, self._was_frozen, listener)
        self.channels[number] = channel
        request = wire.encode(wire.Request.SPAWN, number, spawn)
        self.jobs_started += 1
        self.send(request + deadline.encode(number) if deadline else request)
        return channel

    @contextlib.contextmanager
    def expecting_silence(self) -> Iterator[None]:
        """While the sandbox is frozen, a guest that does not answer is not lost."""
        self._thawed_at = math.inf
        try:
            yield
        finally:
            self._thawed_at = hub().loop.time()

    def _was_frozen(self) -> bool:
        return hub().loop.time() < self._thawed_at + ANSWER_SECONDS

    def send(self, frames: bytes) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.write(frames)

    def abort(self, fault: str | None) -> None:
        transport, self._transport = self._transport, None
        if transport:
            transport.abort()
            self.network.lose()
            self._on_broken(fault)

    def abandon_channels(self) -> None:
        """After the stream has ended, tell each channel that its processes went with it."""
        while self.channels:
            self.channels.popitem()[1].lose()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self._transport = transport

    def connection_lost(self, error: Exception | None) -> None:
        while self._unhandled and self._transport:  # its last frames may hold a command's ending
            self._handle_frames()
        self.abort(None)

    def get_buffer(self, size_hint: int) -> memoryview:
        return _READ_BUFFER

    def buffer_updated(self, length: int) -> None:
        self._handle_frames(_READ_BUFFER[:length])
        if length == len(_READ_BUFFER):
            self._read_bulk()

    def _read_bulk(self) -> None:
        """Read headers and bodies apart, which saves a copy of each body."""
        for _ in range(_BULK_READS_PER_TURN):
            if not self._transport or self._unhandled:
                return
            try:
                data = os.read(
                    self._transport.get_extra_info("socket").fileno(), self._decoder.missing
                )
            except OSError:  # nothing has come, or the transport's next read meets the fault too
                return
            if not data:
                return
            self._handle_frames(data)

    def _handle_frames(self, data: bytes | memoryview | None = None) -> None:
        try:
            for frame in islice(self._decoder.feed(data or self._unhandled), _FRAMES_PER_TURN):
                if not self._transport:
                    break
                self._receive(frame)
        except wire.ProtocolError as error:
            self.abort(f"its guest broke the protocol: {error}")
        rest = self._decoder.unread
        self._unhandled = memoryview(bytes(rest)) if data else rest
        if self._transport and self._unhandled:
            self._transport.pause_reading()
            hub().loop.call_soon(self._handle_frames)
        elif self._transport and not data:
            self._transport.resume_reading()

    def _receive(self, frame: wire.Frame) -> None:
        if frame.kind >= wire.Event.LISTENING:
            self.network.receive(frame)
        elif frame.kind == wire.Event.MEMORY_KILLS:
            self.on_memory_kills(*wire.parse_memory_kills(frame.body))
        elif frame.kind in (wire.Event.SPACE, wire.Event.WRITES):
            self.on_scratch_event(frame)
        elif channel := self.channels.get(frame.channel):
            channel.receive(frame)
            if channel.gone:
                del self.channels[frame.channel]
                heapq.heappush(self._free, frame.channel)
        else:
            raise wire.ProtocolError(f"a frame for channel {frame.channel}, not open")
