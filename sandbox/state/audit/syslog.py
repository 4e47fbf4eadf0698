"""Sends the audit log's lines to one syslog server, from a thread, so that no writer waits."""

import contextlib
import json
import logging
import os
import socket
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence

from fumehood.policies.syslog_address import SyslogAddress

MAX_LINE_BYTES = 7500  # rsyslog cuts a message at 8 KiB, unless it is set up otherwise
MAX_WAITING_BYTES = 16 << 20
PATIENCE_SECONDS = 5.0  # for a connection, and for the server to take a message

_PRIORITY = 10 * 8 + 6  # authpriv.info, which servers keep from ordinary users
_PART_BYTES = 3600  # escaping can double it
_IDLE_SECONDS = 1.0  # then the thread ends, and closes its socket


class SyslogSender:
    """Lines that cannot be sent wait in memory, and go with the next one."""

    def __init__(self, address: SyslogAddress) -> None:
        self.address = address
        self._changed = threading.Condition()
        self._waiting: deque[bytes] = deque()
        self._waiting_bytes = 0
        self._added = self._sent = 0  # the numbers of the last line that was added, and was sent
        self._is_running = False
        self._failure: str | None = None

    def add(self, lines: Sequence[bytes]) -> None:
        """Queue lines. This never waits for the server."""
        with self._changed:
            self._waiting += lines
            self._waiting_bytes += sum(map(len, lines))
            self._added += len(lines)
            # The newest are kept, since the head vouches for all before it.
            while self._waiting_bytes > MAX_WAITING_BYTES and len(self._waiting) > 1:
                self._drop_oldest()
            self._wake()

    def flush(self, seconds: float) -> str | None:
        """Wait for the lines that were added so far. If they are not sent, return why."""
        with self._changed:
            wanted = self._added
            self._wake()
            if self._waiting and not self._is_running:  # no thread can start, as at Python's exit
                self._is_running = True
                self._run()
            self._changed.wait_for(lambda: self._sent >= wanted or not self._is_running, seconds)
            if self._sent >= wanted:
                return None
            return "it takes no messages" if self._is_running else self._failure

    def _wake(self) -> None:
        if self._waiting and not self._is_running:
            with contextlib.suppress(RuntimeError):
                threading.Thread(target=self._run, name="fumehood-syslog", daemon=True).start()
                self._is_running = True
        self._changed.notify_all()

    def _drop_oldest(self) -> None:
        self._waiting_bytes -= len(self._waiting.popleft())

    def _run(self) -> None:
        while True:
            sent = self._sent
            try:
                with _connected(self.address) as server:
                    while line := self._next():
                        for message in _messages(self.address, line):
                            server.sendall(message)
                        self._note_sent(line)
                return
            except OSError as error:
                if self._sent == sent:  # or else the server may just have been restarted
                    self._give_up(error.strerror or str(error))
                    return

    def _next(self) -> bytes | None:
        with self._changed:
            self._is_running = bool(self._changed.wait_for(lambda: self._waiting, _IDLE_SECONDS))
            return self._waiting[0] if self._is_running else None

    def _note_sent(self, line: bytes) -> None:
        with self._changed:
            if self._waiting[0] is line:
                self._drop_oldest()
                self._sent = self._added - len(self._waiting)
            self._failure = None
            self._changed.notify_all()

    def _give_up(self, why: str) -> None:
        if not self._failure:  # once for each outage
            log = logging.getLogger("fumehood")
            log.warning("the audit log cannot be sent to syslog at %s: %s", self.address, why)
        with self._changed:
            self._failure, self._is_running = why, False
            self._changed.notify_all()


def why_unreachable(address: SyslogAddress) -> str | None:
    """Connect, and send nothing. Over UDP this tells only whether the name resolves."""
    try:
        _connected(address).close()
    except OSError as error:
        return error.strerror or str(error)
    return None


def _connected(address: SyslogAddress) -> socket.socket:
    if address.transport == "tcp":
        return socket.create_connection((address.place, address.port), PATIENCE_SECONDS)
    family, place = socket.AF_UNIX, address.place
    if address.transport == "udp":
        found = socket.getaddrinfo(address.place, address.port, type=socket.SOCK_DGRAM)
        family, place = found[0][0], found[0][4]  # type: ignore[assignment]
    server = socket.socket(family, socket.SOCK_DGRAM)
    try:
        server.settimeout(PATIENCE_SECONDS)
        server.connect(place)
    except OSError:
        server.close()
        raise
    return server


def _messages(address: SyslogAddress, line: bytes) -> Iterator[bytes]:
    """A local daemon gets what syslog(3) would send it, and a remote one RFC 5424."""
    if address.transport == "unix":
        header = f"<{_PRIORITY}>fumehood[{os.getpid()}]: "
    else:
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        header = f"<{_PRIORITY}>1 {now} {socket.gethostname()} fumehood {os.getpid()} - - "
    for text in _parts(line.rstrip(b"\n")):
        yield header.encode("ascii", "replace") + text + b"\n" * (address.transport == "tcp")


def _parts(line: bytes) -> Iterator[bytes]:
    """A long line goes in pieces, so that padding a command cannot push it out of the record."""
    if len(line) <= MAX_LINE_BYTES:
        yield line
        return
    starts, whose = range(0, len(line), _PART_BYTES), json.loads(line)["hash"]
    for number, start in enumerate(starts, 1):
        text = line[start : start + _PART_BYTES].decode()  # a line is ASCII
        part = {"part": number, "parts": len(starts), "of": whose, "text": text}
        yield json.dumps(part, separators=(",", ":")).encode()
