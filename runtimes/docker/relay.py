"""One thread carries every sandbox's stream between its engine and a plain socket.

An engine wraps what the guest writes in frames of its own, and may speak TLS.
"""

import collections
import contextlib
import os
import selectors
import socket
import ssl
import struct
import threading
from collections.abc import Callable
from typing import Any

from fumehood.runtimes.docker.causes import quoted
from fumehood.runtimes.docker.engine import Engine, retrying

_SILENCE_MILLISECONDS = 30_000  # after this, a silent remote engine's sandboxes count as lost
# Empty detachKeys stop Podman from detaching when Ctrl-P Ctrl-Q occurs in the stream.
_ATTACH = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1, "detachKeys": ""}
_HEADER = struct.Struct(">B3xI")  # the descriptor, and the length
_STDOUT = 1
_CHUNK = 1 << 16
_ERROR_TAIL_BYTES = 2000
_NOT_NOW = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Demultiplexer:
    """Splits an engine's frames into stdout and stderr. It buffers no more than a header."""

    def __init__(self) -> None:
        self.errors = b""  # the end of what the guest, or the engine, wrote to descriptor 2
        self._header = b""
        self._descriptor = self._left = 0

    def feed(self, data: bytes) -> bytes:
        output, at = [], 0
        while at < len(data):
            if self._left:
                piece = data[at : at + self._left]
                self._left -= len(piece)
                if self._descriptor == _STDOUT:
                    output.append(piece)
                else:
                    self.errors = (self.errors + piece)[-_ERROR_TAIL_BYTES:]
            else:
                piece = data[at : at + _HEADER.size - len(self._header)]
                self._header += piece
                if len(self._header) == _HEADER.size:
                    self._descriptor, self._left = _HEADER.unpack(self._header)
                    self._header = b""
            at += len(piece)
        return b"".join(output)


class _End:
    """One socket of a relay.

    It is read only while its peer has nothing to send, which bounds the memory used.
    """

    peer: "_End"

    def __init__(self, sock: socket.socket, convert: Callable[[bytes], bytes]) -> None:
        sock.setblocking(False)
        self.sock, self.convert = sock, convert
        self.waiting = memoryview(b"")
        self.watched = 0

    def wanted(self) -> int:
        reading = 0 if self.peer.waiting else selectors.EVENT_READ
        return reading | (selectors.EVENT_WRITE if self.waiting else 0)

    def receive(self) -> None:
        # A whole TLS record fits in one chunk, so no data stays buffered where select misses it.
        with contextlib.suppress(*_NOT_NOW):
            if not (data := self.sock.recv(_CHUNK)):
                raise EOFError
            self.peer.waiting = memoryview(self.convert(data))
            self.peer.flush()

    def flush(self) -> None:
        with contextlib.suppress(*_NOT_NOW):
            while self.waiting:
                self.waiting = self.waiting[self.sock.send(self.waiting) :]


class Relay:
    """One sandbox's relay. It closes the engine's connection when either side hangs up."""

    def __init__(self, attached: socket.socket, release: Callable[[], None]) -> None:
        self.stream, near = socket.socketpair()
        self.demultiplexer = Demultiplexer()
        self.release = release
        self.ends = ours, theirs = _End(near, bytes), _End(attached, self.demultiplexer.feed)
        ours.peer, theirs.peer = theirs, ours
        _the_pump().add(self)

    def stderr_tail(self) -> str:
        return quoted(self.demultiplexer.errors.decode(errors="replace"))


def attach(engine: Engine, container: str) -> Relay:
    opened: Any = retrying(lambda: engine.api.attach_socket(container, params=dict(_ATTACH)))
    # The SDK has no public way to the plain socket, or to close the response that owns it.
    sock = opened if isinstance(opened, socket.socket) else opened._sock  # noqa: SLF001
    if sock.family != socket.AF_UNIX and (option := getattr(socket, "TCP_USER_TIMEOUT", None)):
        sock.setsockopt(socket.IPPROTO_TCP, option, _SILENCE_MILLISECONDS)
    return Relay(sock, opened._response.close)  # noqa: SLF001


class _Pump:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._arrivals: collections.deque[Relay] = collections.deque()
        self._relays: set[Relay] = set()
        self._wake_reader, self._wake_writer = socket.socketpair()
        self._selector.register(self._wake_reader, selectors.EVENT_READ)
        threading.Thread(target=self._run, name="fumehood-relay", daemon=True).start()

    def add(self, relay: Relay) -> None:
        self._relays.add(relay)
        self._arrivals.append(relay)
        self._wake_writer.send(b"!")

    def close_in_child(self) -> None:
        """Close a forked child's copies of the sockets, which would keep the sandboxes alive."""
        for end in (end for relay in self._relays for end in relay.ends):
            with contextlib.suppress(OSError):
                os.close(end.sock.detach())

    def _run(self) -> None:
        while True:
            for key, events in self._selector.select():
                if key.data is None:
                    self._wake_reader.recv(4096)
                    while self._arrivals:
                        self._watch(self._arrivals.popleft())
                elif key.data[0] in self._relays:
                    self._serve(key.data[0], key.data[1], events)

    def _serve(self, relay: Relay, end: _End, events: int) -> None:
        try:
            if events & selectors.EVENT_WRITE:
                end.flush()
            if events & end.wanted() & selectors.EVENT_READ:
                end.receive()
        except (OSError, EOFError):
            self._relays.discard(relay)
        self._watch(relay)

    def _watch(self, relay: Relay) -> None:
        is_live = relay in self._relays
        for end in relay.ends:
            if (wanted := end.wanted() if is_live else 0) != end.watched:
                if end.watched:
                    self._selector.unregister(end.sock)
                if wanted:
                    self._selector.register(end.sock, wanted, (relay, end))
                end.watched = wanted
            if not is_live:
                end.sock.close()
        if not is_live:
            with contextlib.suppress(OSError, ValueError):
                relay.release()


_pump: _Pump | None = None
_starting = threading.Lock()


def _the_pump() -> _Pump:
    global _pump
    with _starting:
        _pump = _pump or _Pump()
        return _pump


def _reset_after_fork() -> None:
    global _pump, _starting
    if _pump:
        _pump.close_in_child()
    _pump, _starting = None, threading.Lock()


os.register_at_fork(after_in_child=_reset_after_fork)
