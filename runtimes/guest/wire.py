"""The frames between host and guest: bytes in, events out, no I/O. `src/wire.h` is the same table.

Whatever the guest sends is hostile: every size is bounded before anything is buffered.
"""

import math
import struct
from collections.abc import Iterator, Sequence
from enum import IntEnum, IntFlag
from typing import NamedTuple

from fumehood.policies.errors import FumehoodError
from fumehood.policies.spec import User

MAX_REQUEST = 4 << 20
MAX_OUTPUT = 512 << 10
MAX_CHANNELS = 8192
OUTPUT_WINDOW = 4 << 20
INPUT_WINDOW = 1 << 20
MAX_SUSPECTS = 64
MAX_TUNNELS = 512
TUNNEL_WINDOW = 256 << 10
MAX_LISTENERS = 1024
MAX_QUERY = 1232
QUERY_WINDOW = 64

HEADER = struct.Struct("<IHHI")
NUMBER = struct.Struct("<I")
ENTRY = struct.Struct("<QQqqHHHH")
ENDPOINT = struct.Struct("<16sH")
_SPAWN = struct.Struct("<HHHHIIIII")
_READY = struct.Struct("<16sI")
_USAGE = struct.Struct("<QQQQ")
_EXITED = struct.Struct("<IHHQ")
_DEADLINE = struct.Struct("<QQ")
_COUNT = struct.Struct("<Q")
_SUSPECT = struct.Struct("<IIQQ")
_TERMINAL = struct.Struct("<QQ")
_SPACE_WATCH = struct.Struct("<7Q")
_JOB_WRITES = struct.Struct("<QQQ")


class ProtocolError(FumehoodError):
    """The guest broke the protocol."""


class Request(IntEnum):
    HELLO = 1
    PING = 2
    SPAWN = 3
    INPUT = 4
    CLOSE_INPUT = 5
    CREDIT = 6
    SIGNAL = 7
    STOP = 8
    MEASURE = 9
    RESIZE = 10
    PROBE = 11
    BEGIN_STEP = 12
    DEADLINE = 13
    WATCH_SPACE = 14  # this and the next are of the whole sandbox
    SURVEY_WRITES = 15
    # From here on, the channel is the number of a tunnel, a listener or a connect, not a job's.
    LISTEN = 32
    ACCEPT = 33
    DIAL = 34
    SEND = 35
    WIDEN = 36
    FINISH = 37
    HANG_UP = 38
    UNLISTEN = 39
    ANSWER = 40
    ROUTE = 41
    WATCH_LOOPBACK = 42


class Event(IntEnum):
    READY = 64
    OUTPUT = 65
    INPUT_TAKEN = 66
    EXITED = 67
    GONE = 68
    USAGE = 69
    TERMINAL = 70
    MEMORY_KILLS = 71  # of the whole sandbox
    STEP_TIMED_OUT = 72
    SPACE = 73  # this and the next are of the whole sandbox
    WRITES = 74
    # From here on, the channel is the number of a tunnel, a listener or a connect, not a job's.
    LISTENING = 96
    CALLING = 97
    CONNECTED = 98
    RECEIVED = 99
    SENT = 100
    FINISHED = 101
    FAILED = 102
    HUNG_UP = 103
    QUERY = 104
    CONNECTING = 105


class Dialling(IntEnum):
    OVER_IPV4 = 0
    OVER_IPV6 = 1
    AS_PEER = 2


class Stream(IntEnum):
    STDIN = 0
    STDOUT = 1
    STDERR = 2
    CONTROL = 3
    SCRIPT = 4


class Target(IntEnum):
    WHOLE_TREE = 0
    FOREGROUND = 1
    CURRENT_STEP = 2
    FIRST_PROCESS = 3


class SpawnFlag(IntEnum):
    WITH_STDIN = 1
    WITH_TERMINAL = 2
    FILE_OPERATION = 4
    AS_USER = 8
    KEEPS_RIGHTS = 16
    HOLDS_OTHERS = 32


class SpaceFact(IntFlag):
    SURVEY_IS_DUE = 1
    MEMORY_IS_FULL = 2


class TerminalFact(IntFlag):
    IS_GUESS = 1
    READER_BLOCKED = 2
    INPUT_UNREAD = 4
    SHELL_IN_FRONT = 8
    ECHOES = 16
    READS_LINES = 32
    ALL_ASLEEP = 64
    NO_JOB_CONTROL = 128


# The minimum and maximum size of each event's body.
_BODY_SIZES: dict[int, tuple[int, int]] = {
    Event.READY: (_READY.size, _READY.size + 4096),
    Event.OUTPUT: (1, MAX_OUTPUT),
    Event.INPUT_TAKEN: (NUMBER.size, NUMBER.size),
    Event.EXITED: (_EXITED.size + _USAGE.size, _EXITED.size + _USAGE.size),
    Event.GONE: (0, 0),
    Event.USAGE: (_USAGE.size, _USAGE.size),
    Event.TERMINAL: (_TERMINAL.size, _TERMINAL.size),
    Event.MEMORY_KILLS: (_COUNT.size, _COUNT.size + MAX_SUSPECTS * _SUSPECT.size),
    Event.STEP_TIMED_OUT: (NUMBER.size, NUMBER.size),
    Event.SPACE: (0, 0),
    Event.WRITES: (_COUNT.size, _COUNT.size + MAX_CHANNELS * _JOB_WRITES.size),
    Event.LISTENING: (NUMBER.size, NUMBER.size),
    Event.CALLING: (ENDPOINT.size, ENDPOINT.size),
    Event.CONNECTED: (0, 0),
    Event.RECEIVED: (1, TUNNEL_WINDOW),
    Event.SENT: (NUMBER.size, NUMBER.size),
    Event.FINISHED: (0, 0),
    Event.FAILED: (0, 0),
    Event.HUNG_UP: (0, 0),
    Event.QUERY: (ENDPOINT.size, ENDPOINT.size + MAX_QUERY),
    Event.CONNECTING: (ENDPOINT.size, ENDPOINT.size),
}


class Frame(NamedTuple):
    kind: int
    detail: int
    channel: int
    body: bytes


class GuestFacts(NamedTuple):
    build_id: str
    shell: str  # bash, else sh, else empty
    subreapers: bool
    tags: bool
    sees_syscalls: bool
    counts_memory_kills: bool
    diverts: bool  # it is told of each connect, and can lead it to a port of its own


class TreeUsage(NamedTuple):
    cpu_us: int
    memory: int
    peak_memory: int
    processes: int


class Exit(NamedTuple):
    code: int  # as a shell reports it
    signal: int | None
    was_stopped: bool  # a STOP arrived while the first process still ran
    has_leftovers: bool
    timed_out: bool  # the guest stopped it at its deadline
    start_errno: int
    duration: float
    usage: TreeUsage


class Suspect(NamedTuple):
    """A job that lost a process at the time of a memory kill."""

    channel: int
    in_older_step: bool
    seen: int
    touched: int


class SpaceWatch(NamedTuple):
    """When the guest is to say that a survey of scratch is due. `src/wire.h` explains each."""

    room: int
    slack: int
    stale_ms: int
    bytes_per_file: int
    floor_bytes: int
    floor_files: int
    floor_share: int

    def encode(self, folders: Sequence[bytes] = ()) -> bytes:
        body = _SPACE_WATCH.pack(*self) + b"".join(folder + b"\0" for folder in folders)
        return encode(Request.WATCH_SPACE, 0, body)


class JobWrites(NamedTuple):
    written: int = 0
    open_bytes: int = 0
    activity: int = 0


class Terminal(NamedTuple):
    facts: TerminalFact
    reader_stack: int


def encode(kind: Request, channel: int = 0, body: bytes = b"", detail: int = 0) -> bytes:
    return HEADER.pack(len(body), kind, detail, channel) + body


def hello_body(
    heartbeat_ms: int, process_limit: int, path: bytes, cpus: tuple[int, int] = (0, 0)
) -> bytes:
    """`cpus` is the `(first, count)` of the CPUs to run on; see runtimes/affinity.py."""
    return b"".join(map(NUMBER.pack, (heartbeat_ms, process_limit, *cpus))) + path


def spawn_body(
    cwd: bytes,
    argv: Sequence[bytes],
    env: Sequence[bytes],
    flags: int = 0,
    size: tuple[int, int] = (0, 0),
    shell_fd: int = 0,
    user: User | None = None,
) -> bytes:
    """With no `user`, the job has the guest's own ids."""
    uid, gid, groups = (user.uid, user.gid, user.groups) if user else (0, 0, ())
    flags |= SpawnFlag.AS_USER if user else 0
    fixed = _SPAWN.pack(flags, shell_fd, *size, len(argv), len(env), uid, gid, len(groups))
    return fixed + b"".join(map(NUMBER.pack, groups)) + b"\0".join((cwd, *argv, *env, b""))


def deadline_body(seconds: float | None, grace: float) -> bytes:
    """With `seconds` None, the request cancels the deadline."""
    after_ms = 0 if seconds is None else max(1, math.ceil(min(seconds, 1e12) * 1000))
    return _DEADLINE.pack(after_ms, int(grace * 1000))


def parse_ready(body: bytes) -> GuestFacts:
    build_id, abilities = _READY.unpack_from(body)
    shell = body[_READY.size :].decode(errors="replace")
    has = (bool(abilities & bit) for bit in (1, 2, 4, 8, 16))
    return GuestFacts(build_id.decode(errors="replace"), shell, *has)


def parse_usage(body: bytes) -> TreeUsage:
    # Clear the top bit, so that even a forged value fits the registry's signed integers.
    return TreeUsage(*[value & (1 << 63) - 1 for value in _USAGE.unpack(body)])


def parse_exit(body: bytes) -> Exit:
    status, flags, start_errno, duration_us = _EXITED.unpack_from(body)
    signal = status & 0x7F or None
    code = 128 + signal if signal else status >> 8 & 0xFF
    usage = parse_usage(body[_EXITED.size :])
    stopped, leftovers, timed_out = bool(flags & 1), bool(flags & 2), bool(flags & 4)
    return Exit(code, signal, stopped, leftovers, timed_out, start_errno, duration_us / 1e6, usage)


def parse_memory_kills(body: bytes) -> tuple[int, list[Suspect]]:
    """Return the sandbox's total of memory kills, and the jobs that the new kills may have hit."""
    if (len(body) - _COUNT.size) % _SUSPECT.size:
        raise ProtocolError("a report of memory kills that is cut short")
    fields = _SUSPECT.iter_unpack(body[_COUNT.size :])
    suspects = [Suspect(channel, bool(older), *sizes) for channel, older, *sizes in fields]
    return _COUNT.unpack_from(body)[0], suspects


def parse_writes(body: bytes) -> tuple[int, list[JobWrites]]:
    """Return the size of the deleted files that are open, and each channel's figures."""
    if (len(body) - _COUNT.size) % _JOB_WRITES.size:
        raise ProtocolError("a report of writes that is cut short")
    jobs = [JobWrites(*fields) for fields in _JOB_WRITES.iter_unpack(body[_COUNT.size :])]
    return _COUNT.unpack_from(body)[0], jobs


def parse_terminal(body: bytes) -> Terminal:
    facts, reader_stack = _TERMINAL.unpack(body)
    return Terminal(TerminalFact(facts & 0xFF), reader_stack)


class Decoder:
    """Splits the guest's bytes into frames, however they are chunked.

    An OUTPUT frame that arrives in pieces is yielded as one frame a piece, to avoid copying it.
    """

    def __init__(self) -> None:
        self._partial = b""  # part of a header, or of a body
        self._header: tuple[int, int, int] | None = None
        self._missing = HEADER.size
        self.unread = memoryview(b"")  # the rest of the data, for a caller that stops early

    @property
    def missing(self) -> int:
        """How many bytes would complete the header or the body that is being read."""
        return self._missing

    def feed(self, data: bytes | memoryview) -> Iterator[Frame]:
        self.unread = memoryview(data)
        while rest := self.unread:
            is_whole = len(data) == len(rest) <= self._missing  # then `bytes` need not copy it
            piece = bytes(data if is_whole else rest[: self._missing])
            self.unread = rest[self._missing :]
            self._missing -= len(piece)
            if self._missing and not (self._header and self._header[0] == Event.OUTPUT):
                self._partial += piece
                return
            piece, self._partial = self._partial + piece, b""
            if self._header is None:
                self._header, self._missing = _parse_header(piece)
                if self._missing:
                    continue
                piece = b""
            frame = Frame(*self._header, piece)
            if not self._missing:
                self._header, self._missing = None, HEADER.size
            yield frame


def _parse_header(header: bytes) -> tuple[tuple[int, int, int], int]:
    length, kind, detail, channel = HEADER.unpack(header)
    least, most = _BODY_SIZES.get(kind, (1, 0))
    if not least <= length <= most or channel >= MAX_CHANNELS:
        raise ProtocolError(f"bad frame (kind {kind}, channel {channel}, {length} bytes)")
    return (kind, detail, channel), length
