"""Carries bytes between a socket and an exec's WebSocket.

It uses one thread and non-blocking I/O. A TLS socket is not safe to share between threads, and a
blocked write would deadlock with a guest that is writing too.
"""

import contextlib
import selectors
import socket
import ssl

from websocket import ABNF, WebSocket, WebSocketException, frame_buffer

_STDIN, _STDOUT = b"\0", b"\1"
_CHUNK = 256 << 10
_MAX_ERROR_BYTES = 2000
_SILENCE_MS = 30_000
_NOT_NOW = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Pump:
    def __init__(self, connection: WebSocket, near: socket.socket) -> None:
        assert connection.sock
        self.errors = b""  # the exec's stderr and status
        self._websocket, self._local = connection.sock, near
        self._frames = frame_buffer(self._receive, skip_utf8_validation=True)
        self._channel = b""
        self._to_pod, self._from_pod = bytearray(), bytearray()

    def run(self) -> None:
        """Carry bytes until either side ends, then close both."""
        ended = contextlib.suppress(OSError, EOFError, WebSocketException)
        with self._local, self._websocket, selectors.PollSelector() as selector:
            with ended:
                self._local.setblocking(False)
                self._websocket.setblocking(False)
                # With this timeout, an unacknowledged heartbeat reveals a dead connection.
                if option := getattr(socket, "TCP_USER_TIMEOUT", None):
                    self._websocket.setsockopt(socket.IPPROTO_TCP, option, _SILENCE_MS)
                while True:
                    self._step(selector)
            with ended:
                self._local.settimeout(1)
                self._local.sendall(self._from_pod)

    def _step(self, selector: selectors.BaseSelector) -> None:
        with contextlib.suppress(*_NOT_NOW):
            if not self._to_pod:
                if not (data := self._local.recv(_CHUNK)):
                    raise EOFError
                self._queue(_STDIN + data, ABNF.OPCODE_BINARY)
            del self._to_pod[: self._websocket.send(self._to_pod)]
        drained = self._read_frames()
        with contextlib.suppress(*_NOT_NOW):
            if self._from_pod:
                del self._from_pod[: self._local.send(self._from_pod)]
        if drained or self._from_pod:  # otherwise TLS may buffer bytes that poll cannot see
            self._sleep(selector)

    def _read_frames(self) -> bool:
        """Read frames until the buffer is full. Return whether all that had arrived was read."""
        try:
            while len(self._from_pod) < _CHUNK:
                self._take(self._frames.recv_frame())
        except _NOT_NOW:
            return True
        return False

    def _sleep(self, selector: selectors.BaseSelector) -> None:
        for side in list(selector.get_map()):
            selector.unregister(side)
        sides = (
            (self._local, self._from_pod, self._to_pod),
            (self._websocket, self._to_pod, self._from_pod),
        )
        for side, to_it, from_it in sides:
            events = selectors.EVENT_WRITE if to_it else 0
            if events := events | (0 if from_it else selectors.EVENT_READ):
                selector.register(side, events)
        selector.select()

    def _receive(self, size: int) -> bytes:
        if not (data := self._websocket.recv(size)):
            raise EOFError
        return data

    def _queue(self, data: bytes, opcode: int) -> None:
        self._to_pod += ABNF.create_frame(data, opcode).format()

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
                self._from_pod += data
            else:
                self.errors = (self.errors + data)[:_MAX_ERROR_BYTES]
