"""The messages between a client and a holder. No I/O, and only the standard library.

A message is a header, JSON, then the raw bytes that the JSON refers to. A connection carries one
request at a time; an empty message cancels it, and is still answered. Keepers outlive upgrades, so
VERSION changes only if an old holder could no longer understand a request.
"""

import json
import os
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fumehood.base.file_errors import file_error
from fumehood.policies import errors

VERSION = 1
HEADER = struct.Struct("<II")
CANCEL = HEADER.pack(0, 0)
MAX_MESSAGE_BYTES = 1 << 30

_BYTES = "\0bytes"  # no name or path can hold a NUL, so no caller's dict can have this key
_LONGEST_SOCKET_PATH = 100


def encode(value: Any) -> bytes:
    blobs: list[bytes] = []
    size = 0

    def refer(blob: bytes) -> dict[str, list[int]]:
        nonlocal size
        blobs.append(blob)
        size += len(blob)
        return {_BYTES: [size - len(blob), size]}

    text = json.dumps(value, default=refer).encode()
    if len(text) + size > MAX_MESSAGE_BYTES:
        raise errors.UsageError(
            f"a call to a detached sandbox carries at most {MAX_MESSAGE_BYTES} bytes; "
            "pass large input as an open file"
        )
    return b"".join([HEADER.pack(len(text), size), text, *blobs])


def body_size(header: bytes) -> int:
    size = sum(HEADER.unpack(header))
    if size > MAX_MESSAGE_BYTES:
        raise ConnectionError("a message is too long")
    return int(size)


def decode(header: bytes, body: bytes | bytearray) -> Any:
    text_size, _ = HEADER.unpack(header)
    blobs = memoryview(body)[text_size:]

    def fetch(found: dict[str, Any]) -> Any:
        return bytes(blobs[slice(*found[_BYTES])]) if _BYTES in found else found

    return json.loads(body[:text_size], object_hook=fetch)


def failure(error: BaseException) -> dict[str, Any]:
    if isinstance(error, OSError) and isinstance(error, errors.FumehoodError) and error.errno:
        return {"error": "FileError", "details": [error.errno, error.filename, error.strerror]}
    if not isinstance(error, errors.FumehoodError):
        return {"error": "FumehoodError", "message": f"the sandbox's holder failed: {error!r}"}
    known = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
    return {"error": known.__name__, "message": str(error)}


def outcome(answer: dict[str, Any]) -> Any:
    """Return the answer's value, or raise its error."""
    if "error" not in answer:
        return answer["value"]
    if answer["error"] == "FileError":
        raise file_error(*answer["details"])
    _, is_unknown, argument = answer["message"].partition("got an unexpected keyword argument ")
    if is_unknown and answer["error"] == "FumehoodError":
        name = argument.strip("\\'").partition("'")[0].rstrip("\\")
        raise errors.UsageError(
            f"this sandbox is held by an older fumehood, which does not know {name!r}; make it anew"
        )
    raise getattr(errors, answer["error"], errors.FumehoodError)(answer["message"])


def socket_path(state_dir: Path, holder: str) -> Path:
    try:  # avoid hashlib: it loads OpenSSL, which is slow
        hashes = __import__("_sha2" if sys.version_info >= (3, 12) else "_sha256")
    except ImportError:
        hashes = __import__("hashlib")
    digest: str = hashes.sha256(holder.encode()).hexdigest()
    return state_dir / "holders" / digest[:16]


def name_path(state_dir: Path, name: str) -> Path:
    """A link to the socket of a named sandbox's holder, for a client that reads no registry."""
    return state_dir / "names" / name


@contextmanager
def address(path: Path) -> Iterator[str]:
    """A name for `path` that fits a socket address, however deep the state folder is."""
    if len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH:
        yield str(path)
        return
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)
