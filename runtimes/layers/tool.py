"""Runs the layer tool, the C program in src/, and exchanges requests and replies with it."""

import contextlib
import enum
import errno
import os
import select
import socket
import struct
import subprocess
import sys
import threading
import weakref
from array import array
from collections.abc import Iterator, Sequence
from typing import Self

from fumehood.policies.errors import StateError
from fumehood.runtimes.guest.binaries import program_path
from fumehood.runtimes.launcher import NO_FORK, Step, words
from fumehood.runtimes.layers.layout import stop_if_cancelled

HAS_TOOL = sys.platform == "linux"
MAX_PATH_BYTES = 2**16
IS_UPPER, IS_LIVE, MAY_LINK = 1, 2, 4
_NO_MARKS, _TOO_LONG, _TOO_MANY = 1000, 1001, 1002
_LOOK_MILLISECONDS = 100
_HEADER = struct.Struct("<IIQ")


class Operation(enum.IntEnum):
    LIST = 0
    DESCRIBE = 1
    OPEN = 2
    BUILD = 3
    REMOVE = 4
    MEASURE = 5


class NoMarksError(Exception):
    """The store's file system cannot hold whiteouts or opaque folders."""


class ToolEndedError(StateError):
    """The tool could not start, or was killed."""


class Tool:
    """One run of the tool, after the launcher's `steps`. It starts at the first request."""

    def __init__(self, steps: Sequence[Step] = ()) -> None:
        self.steps = steps
        self._lock = threading.RLock()
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            if self._running:
                self._running = None
                self._end()

    def call(self, operation: Operation, folders: list[int], body: bytes, flags: int = 0) -> bytes:
        return self._exchange(operation, folders, body, flags)[0]

    def open(self, folder: int, path: str) -> int:
        """A descriptor for reading a path below `folder`, through no link."""
        reply, descriptors = self._exchange(Operation.OPEN, [folder], os.fsencode(path), 0)
        if not descriptors:
            number = int.from_bytes(reply, "little")
            raise OSError(number, os.strerror(number), path)
        return descriptors[0]

    def open_trusted(self, folder: int, path: str) -> int:
        """As `open`, for a path that is known to have no link. The tool starts only if it must."""
        try:
            return os.open(path, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=folder)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.ENAMETOOLONG):
                raise
        return self.open(folder, path)

    def _exchange(
        self, operation: Operation, folders: list[int], body: bytes, flags: int
    ) -> tuple[bytes, list[int]]:
        with self._lock, contextlib.ExitStack() as on_failure:
            # It may have been killed while idle. A forked child, too, sees it as ended.
            if self._running and self._running[0].poll() is not None:
                self.close()
            process, stream = self._running = self._running or self._start()
            on_failure.callback(self.close)
            try:
                header = _HEADER.pack(operation, flags, len(body))
                rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", folders))
                stream.sendmsg([header], [rights], socket.MSG_NOSIGNAL)
                if body:
                    stream.sendall(body, socket.MSG_NOSIGNAL)
                if operation != Operation.REMOVE:  # which cleans up after a cancellation
                    _wait_unless_cancelled(stream)
                header, descriptors = _receive_header(stream)
                error, _, length = _HEADER.unpack(header)
                reply = _receive(stream, length)
            except (ConnectionError, EOFError):
                process.kill()
                cause = os.fsdecode(process.communicate()[1]).strip() or "it was killed"
                if cause.startswith(("own-ids ", "userns ")):
                    cause = "it needs a user namespace here, which this host refuses"
                raise ToolEndedError(
                    f"the program that copies layers failed ({cause}). Run `fumehood doctor`."
                ) from None
            if error:
                raise _error(error, os.fsdecode(reply))
            on_failure.pop_all()
            return reply, descriptors

    def _start(self) -> tuple["subprocess.Popen[bytes]", socket.socket]:
        argv = [str(program_path("layers"))]
        if self.steps:
            argv = [str(program_path("launcher")), *words([*self.steps, ("exec", *argv)])]
        with NO_FORK, contextlib.ExitStack() as on_failure:
            stream, theirs = socket.socketpair()
            on_failure.enter_context(stream).setblocking(True)
            with theirs:
                theirs.setblocking(True)  # whatever socket.setdefaulttimeout says
                end = theirs.fileno()
                process = subprocess.Popen(
                    argv, 0, None, end, end, subprocess.PIPE, env={}, start_new_session=True
                )
            on_failure.pop_all()
        self._end = weakref.finalize(self, _end, process, stream, os.getpid())
        self._end.atexit = (
            False  # a sandbox may be saved at exit, and the tool ends with its stream
        )
        return process, stream


@contextlib.contextmanager
def opened_folder(path: str) -> Iterator[int]:
    """The tool gets folders as descriptors: in its own namespace, /proc/PID/fd is closed to it."""
    descriptor = os.open(path, getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _end(process: "subprocess.Popen[bytes]", stream: socket.socket, starter: int) -> None:
    stream.close()
    if os.getpid() == starter:  # and not a forked child
        with process:
            process.kill()


def _wait_unless_cancelled(stream: socket.socket) -> None:
    waiting = select.poll()
    waiting.register(stream, select.POLLIN)
    while not waiting.poll(_LOOK_MILLISECONDS):
        stop_if_cancelled()


def _receive_header(stream: socket.socket) -> tuple[bytes, list[int]]:
    header, control, flags, _ = stream.recvmsg(
        _HEADER.size, socket.CMSG_LEN(4), socket.MSG_CMSG_CLOEXEC
    )
    if flags & socket.MSG_CTRUNC:
        raise StateError("this program has too many open files. Raise `ulimit -n`.")
    if len(header) != _HEADER.size:
        raise EOFError
    return header, [int.from_bytes(data, "little") for _, _, data in control]


def _receive(stream: socket.socket, length: int) -> bytes:
    parts = []
    while length:
        parts.append(stream.recv(length, socket.MSG_WAITALL))
        if not parts[-1]:
            raise EOFError
        length -= len(parts[-1])
    return b"".join(parts)


def _error(number: int, subject: str) -> Exception:
    if number == _NO_MARKS:
        return NoMarksError()
    if number == _TOO_LONG:
        return StateError(
            f"a path below {subject!r} is longer than {MAX_PATH_BYTES} bytes, which is the most "
            "that a layer can hold. Remove it."
        )
    if number == _TOO_MANY:
        return StateError("the names in this tree take more than 1 GiB. Remove some of its files.")
    return OSError(number, os.strerror(number), subject)
