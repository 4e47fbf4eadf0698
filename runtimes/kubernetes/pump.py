"""Carries bytes between a socket and an exec's WebSocket.

One thread that never blocks: a TLS socket is not safe in two, and a blocked write that kept us
from reading would deadlock with a guest that is writing too.
"""

import contextlib
import selectors
import socket
import ssl

from websocket import ABNF, WebSocket, WebSocketException, frame_buffer

_STDIN, _STDOUT = b"\0", b"\1"
_CHUNK = 256 << 10
_MAX_COMPLAINT = 2000
_SILENCE_MS = 30_000
_NOT_NOW = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Pump:
    def __init__(self, connection: WebSocket, near: socket.socket) -> None:
        assert connection.sock
        self.errors = b""  # the exec's stderr and status
        self._far, self._near = connection.sock, near
        self._frames = frame_buffer(self._receive, skip_utf8_validation=True)
        self._channel = b""
        self._outward, self._inward = bytearray(), bytearray()

    def run(self) -> None:
        """Until either side ends; then both are closed."""
        ended = contextlib.suppress(OSError, EOFError, WebSocketException)
        with self._near, self._far, selectors.PollSelector() as selector:
            with ended:
                self._near.setblocking(False)
                self._far.setblocking(False)
                if option := getattr(socket, "TCP_USER_TIMEOUT", None):  # heartbeats then probe
                    self._far.setsockopt(socket.IPPROTO_TCP, option, _SILENCE_MS)
                while True:
                    self._step(selector)
            with ended:
                self._near.settimeout(1)
                self._near.sendall(self._inward)

    def _step(self, selector: selectors.BaseSelector) -> None:
        with contextlib.suppress(*_NOT_NOW):
            if not self._outward:
                if not (data := self._near.recv(_CHUNK)):
                    raise EOFError
                self._queue(_STDIN + data, ABNF.OPCODE_BINARY)
            del self._outward[: self._far.send(self._outward)]
        drained = self._read_frames()
        with contextlib.suppress(*_NOT_NOW):
            if self._inward:
                del self._inward[: self._near.send(self._inward)]
        if drained or self._inward:  # or TLS may hold bytes that no poll would tell of
            self._sleep(selector)

    def _read_frames(self) -> bool:
        """Whether all that had arrived was read."""
        try:
            while len(self._inward) < _CHUNK:
                self._take(self._frames.recv_frame())
        except _NOT_NOW:
            return True
        return False

    def _sleep(self, selector: selectors.BaseSelector) -> None:
        for side in list(selector.get_map()):
            selector.unregister(side)
        sides = (self._near, self._inward, self._outward), (self._far, self._outward, self._inward)
        for side, to_it, from_it in sides:
            events = selectors.EVENT_WRITE if to_it else 0
            if events := events | (0 if from_it else selectors.EVENT_READ):
                selector.register(side, events)
        selector.select()

    def _receive(self, size: int) -> bytes:
        if not (data := self._far.recv(size)):
            raise EOFError
        return data

    def _queue(self, data: bytes, opcode: int) -> None:
        self._outward += ABNF.create_frame(data, opcode).format()

    def _take(self, frame: ABNF) -> None:
        data = frame.data if isinstance(frame.data, bytes) else b""
        if frame.opcode == ABNF.OPCODE_CLOSE:
            raise EOFError
        if frame.opcode == ABNF.OPCODE_PING:
            self._queue(data, ABNF.OPCODE_PONG)
        elif frame.opcode != ABNF.OPCODE_PONG:
            if frame.opcode != ABNF.OPCODE_CONT:
                self._channel, data = data[:1], data[1:]
            if self._channel == _STDOUT:
                self._inward += data
            else:
                self.errors = (self.errors + data)[:_MAX_COMPLAINT]
