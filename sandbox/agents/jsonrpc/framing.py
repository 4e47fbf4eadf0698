"""JSON objects on a byte stream, a line each or behind a Content-Length header. No I/O.

A decoder never raises and holds a bounded buffer. What it cannot read comes out as one `Fault`,
and the next good message is read as usual.
"""

import json
import re
from dataclasses import dataclass
from typing import Any, NoReturn

Message = dict[str, Any]

MAX_BODY = 4 * 2**20  # the most that synaps reads
MAX_HEADER = 1024
MAX_LINE = 32 * 2**20  # room for the largest write_file, with its escapes
HEAD = 4096

# JSON-RPC's error codes.
PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603

# Valid JSON has no raw line end in a string, so this never matches inside a whole body.
_LENGTH = re.compile(rb"content-length:[ \t]{0,8}([0-9]{1,20})[ \t]{0,8}\r?\n", re.IGNORECASE)
_LONGEST_LENGTH = 64
_EARLY_ID = re.compile(
    rb'\s*\{(?:\s*"(?:jsonrpc|method)"\s*:\s*"[\w./]*"\s*,)*'
    rb'\s*"id"\s*:\s*(0|[1-9][0-9]{0,18}|"[\w-]*")\s*[,}]'
)
_OTHER_HEADER = re.compile(rb"(?!content-length:)[a-z][a-z0-9-]*:.*\n", re.IGNORECASE)


@dataclass(frozen=True)
class Fault:
    """Input that is not a message. `head` is its start, which may contain the request's id."""

    reason: str
    head: bytes = b""


def parse(data: bytes | bytearray) -> Message | Fault:
    try:
        value = json.loads(data.decode(), parse_constant=_refuse)
    except (ValueError, RecursionError):
        value = None
    if isinstance(value, dict):
        return value
    return Fault("the message is not one JSON object in UTF-8", bytes(data[:HEAD]))


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


def _serialise(message: Message) -> bytes:
    """Encode as JSON. A lone surrogate becomes `?`, as a strict reader would refuse it."""
    text = json.dumps(message, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return text.encode(errors="replace")


def encode_line(message: Message) -> bytes:
    return _serialise(message) + b"\n"


def encode(message: Message) -> bytes:
    """A frame. Raises ValueError for a body that the other side would refuse."""
    body = _serialise(message)
    if len(body) > MAX_BODY:
        raise ValueError(f"the message has {len(body)} bytes, and the limit is {MAX_BODY}")
    return b"Content-Length: %d\r\n\r\n%b" % (len(body), body)


def request(id: int, method: str, params: object = None) -> Message:
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def notification(method: str, params: object) -> Message:
    return {"jsonrpc": "2.0", "method": method, "params": params}


def response(id: object, result: object) -> Message:
    return {"jsonrpc": "2.0", "id": id, "result": result}


def error_response(id: object, code: int, message: str) -> Message:
    return {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}


def is_id(value: object) -> bool:
    return type(value) is int or (isinstance(value, str) and len(value) <= HEAD)


def refusal(fault: Fault) -> Message:
    """The error that answers a fault, under the request's id if that came before its params."""
    found = _EARLY_ID.match(fault.head)
    return error_response(json.loads(found[1]) if found else None, PARSE_ERROR, fault.reason)


class LineDecoder:
    """Reads a message a line, and passes over blank lines."""

    def __init__(self, limit: int = MAX_LINE) -> None:
        self._limit = limit
        self._line = bytearray()
        self._too_long = False

    def feed(self, data: bytes) -> list[Message | Fault]:
        found: list[Message | Fault] = []
        *ended, rest = data.split(b"\n")
        for piece in ended:
            self._add(piece)
            if self._too_long:
                found.append(Fault(f"the message is over {self._limit} bytes", bytes(self._line)))
            elif self._line.strip():
                found.append(parse(self._line))
            self._line, self._too_long = bytearray(), False
        self._add(rest)
        return found

    def _add(self, piece: bytes) -> None:
        if not self._too_long:
            self._line += piece
            if len(self._line) > self._limit:
                self._too_long = True
                del self._line[min(HEAD, self._limit) :]


class Decoder:
    """Reads Content-Length frames. After a fault, even a wrong length, it finds the next header."""

    def __init__(self, limit: int = MAX_BODY) -> None:
        self._limit = limit
        self._buffer = bytearray()
        self._length: int | None = None
        self._in_body = False
        self._searched = 0
        self._is_skipping = False  # skipping input, from a fault to the next header
        self._found: list[Message | Fault] = []

    def feed(self, data: bytes) -> list[Message | Fault]:
        self._buffer += data
        while self._read_body() if self._in_body else self._read_header():
            pass
        found, self._found = self._found, []
        return found

    def _read_header(self) -> bool:
        end = self._buffer.find(b"\n") + 1
        if (end or len(self._buffer)) > MAX_HEADER:
            self._skip_to_header(Fault("the input is not a Content-Length header"))
            del self._buffer[: (end or len(self._buffer)) - _LONGEST_LENGTH]
            return True
        if not end:
            return False
        line = bytes(self._buffer[:end])
        del self._buffer[:end]
        if header := _LENGTH.search(line):
            if line[: header.start()].strip():
                self._skip_to_header(Fault("the input is not a Content-Length header"))
            self._length, self._is_skipping = int(header[1]), False
        elif not line.strip():
            self._in_body, self._searched = self._length is not None, 0
        elif not _OTHER_HEADER.fullmatch(line):
            self._skip_to_header(Fault("the input is not a Content-Length header"))
        return True

    def _read_body(self) -> bool:
        assert self._length is not None
        is_oversized = self._length > self._limit
        wanted = min(HEAD, self._limit) if is_oversized else self._length
        next_header = _LENGTH.search(self._buffer, self._searched, wanted)
        if not next_header and len(self._buffer) < wanted:
            self._searched = max(0, len(self._buffer) - _LONGEST_LENGTH)
            return False
        body = self._buffer[: next_header.start() if next_header else wanted]
        if is_oversized:
            self._skip_to_header(Fault(f"the message is over {self._limit} bytes", bytes(body)))
        elif next_header:
            self._skip_to_header(
                Fault("the message is shorter than its Content-Length", bytes(body[:HEAD]))
            )
        elif isinstance(message := parse(body), Fault):
            self._skip_to_header(message)
        else:
            self._found.append(message)
            del self._buffer[:wanted]
            self._length, self._in_body = None, False
        return True

    def _skip_to_header(self, fault: Fault) -> None:
        """Report a fault, once. Keep the buffer, since the next header may be in it."""
        if not self._is_skipping:
            self._found.append(fault)
        self._length, self._in_body, self._is_skipping = None, False, True
