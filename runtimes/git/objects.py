"""Read a hostile repository's commits and index, through a child process with limits."""

import contextlib
import marshal
import os
import signal
import socket
import sys
import threading
import time
import weakref
from collections.abc import Sequence
from typing import Any

from fumehood.runtimes.git.errors import UnreadableError

REQUEST_SECONDS = 30.0
MAX_ANSWER_BYTES = 128 * 2**20  # the same as in object_reader.py

_PROGRAM = os.path.join(os.path.dirname(os.path.abspath(__file__)), "object_reader.py")
_CHUNK_BYTES = 2**20


class ObjectReader:
    """Answers questions about repositories. Threads may share one, and take turns.

    The child process starts with the first question, and again after a failure. File names are
    relative to the checkout. Every question may raise UnreadableError.
    """

    def __init__(self, seconds: float | None = None) -> None:
        """`seconds` is how long one question may take, if not REQUEST_SECONDS."""
        self._seconds = seconds
        self._lock = threading.Lock()
        self._child: _Child | None = None
        _READERS.add(self)

    def files(
        self, common_folder: str, commit: str, names: Sequence[str]
    ) -> dict[str, tuple[int, str]]:
        """The git mode and blob id of each name that the commit has, other than as a folder."""
        found: dict[str, tuple[int, str]] = self._ask("files", [common_folder], commit, [*names])
        return found

    def changed(
        self, common_folder: str, old: str | None, new: str
    ) -> dict[str, tuple[int, str] | None]:
        """Each file that differs between two commits, with its mode and blob id in `new`.

        An `old` of None means the first parent of `new`, or no files if the repository has no
        such commit. Blobs are not read here, so only `files` finds a forged one.
        """
        found: dict[str, tuple[int, str] | None] = self._ask("changed", [common_folder], old, new)
        return found

    def staged(
        self, git_folder: str, common_folder: str, names: Sequence[str]
    ) -> dict[str, tuple[int, bytes]]:
        """The mode and content of each index entry that is, or lies under, one of the names.

        A file in conflict gives "our" side, and a submodule gives no content.
        """
        folders = [git_folder, common_folder]
        found: dict[str, tuple[int, bytes]] = self._ask("staged", folders, [*names])
        return found

    def tracked(self, git_folder: str, names: Sequence[str]) -> set[str]:
        """The names that are in the index, as a file or as a folder of files."""
        return set(self._ask("tracked", [git_folder], [*names]))

    def in_history(self, common_folder: str, tips: Sequence[str], names: Sequence[str]) -> set[str]:
        """The files or folders among the names that any of the newest 2,000 commits holds."""
        return set(self._ask("in_history", [common_folder], [*tips], [*names]))

    def parents(self, common_folder: str, commit: str) -> list[str]:
        return list(self._ask("parents", [common_folder], commit))

    def ancestors_among(self, common_folder: str, commit: str, others: Sequence[str]) -> set[str]:
        """Those of `others` that are the commit, or among its newest 2,000 ancestors."""
        return set(self._ask("ancestors_among", [common_folder], commit, [*others]))

    def close(self) -> None:
        """End the child process, once any question in progress is answered."""
        with self._lock:
            self._stop()

    def _ask(self, method: str, folders: Sequence[str], *arguments: Any) -> Any:
        try:
            return self.ask(method, *map(os.path.abspath, folders), *arguments)
        except UnreadableError as error:
            folder = os.fspath(folders[0])
            raise UnreadableError(f"cannot read the git repository {folder!r}: {error}") from None

    def ask(self, method: str, *arguments: Any) -> Any:
        """Call one of object_reader.py's methods. An UnreadableError holds only the reason."""
        request, seconds = marshal.dumps((method, arguments)), self._seconds or REQUEST_SECONDS
        with self._lock:
            succeeded = False
            try:
                if self._child is None or not self._child.is_running():
                    self._stop()
                    self._child = _Child(seconds)
                succeeded, result = marshal.loads(self._child.exchange(request, seconds))
            except TimeoutError:
                result = f"reading it takes over {seconds:g} seconds"
            except (OSError, EOFError, ValueError) as error:
                result = f"the program that reads it failed ({error})"
            finally:
                if not succeeded:
                    self._stop()
        if not succeeded:
            raise UnreadableError(result)
        return result

    def _stop(self) -> None:
        child, self._child = self._child, None
        if child:
            child.stop()

    def reset_after_fork(self) -> None:
        """Close the inherited socket, which would keep the parent's reader process alive."""
        self._lock = threading.Lock()
        self._stop()


class _Child:
    """One run of object_reader.py."""

    def __init__(self, seconds: float) -> None:
        # -I and -S keep out the current folder, PYTHON* variables and .pth files.
        options = ("-I", "-S", "-X", f"utf8={sys.flags.utf8_mode}")
        argv = [sys.executable, *options, _PROGRAM, str(seconds), *_library_folders()]
        self._socket, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as on_failure:
            on_failure.callback(self._socket.close)
            streams = [
                (os.POSIX_SPAWN_DUP2, theirs.fileno(), 0),
                *((os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)),
            ]
            self._pid = os.posix_spawn(
                sys.executable,
                argv,
                os.environ,
                file_actions=streams,
                setpgroup=0,  # so that Ctrl-C reaches the caller alone
                setsigmask=(),
                setsigdef=(signal.SIGALRM,),
            )
            on_failure.pop_all()
        self.stop = weakref.finalize(self, _stop_child, self._pid, self._socket, os.getpid())
        self.stop.atexit = False  # other exit handlers may still use the reader

    def is_running(self) -> bool:
        # Between questions the child sends nothing, so its socket is readable only once it ends.
        self._socket.setblocking(False)
        try:
            self._socket.recv(1)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def exchange(self, request: bytes, seconds: float) -> bytearray:
        deadline = time.monotonic() + seconds
        self._socket.settimeout(seconds)
        self._socket.sendall(len(request).to_bytes(8) + request, socket.MSG_NOSIGNAL)
        size = int.from_bytes(self._receive(8, deadline))
        if size > MAX_ANSWER_BYTES:
            raise ValueError(f"its answer is over {MAX_ANSWER_BYTES:,} bytes")
        return self._receive(size, deadline)

    def _receive(self, size: int, deadline: float) -> bytearray:
        data = bytearray()
        while len(data) < size:
            if (seconds := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            self._socket.settimeout(seconds)
            try:
                chunk = self._socket.recv(min(size - len(data), _CHUNK_BYTES))
            except ConnectionResetError:
                chunk = b""
            if not chunk:
                raise EOFError("it ended: dulwich is not installed, or crashed on the repository")
            data += chunk
        return data


def _stop_child(pid: int, connection: socket.socket, parent: int) -> None:
    connection.close()
    if os.getpid() == parent:
        # If something else has reaped the child, its pid may be another process's by now.
        with contextlib.suppress(ChildProcessError, ProcessLookupError):
            if os.waitpid(pid, os.WNOHANG)[0] == 0:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def _library_folders() -> list[str]:
    """Where the child looks for dulwich: on sys.path, but not where a command may have put one."""
    try:
        current = os.getcwd()
    except OSError:
        current = ""
    folders = [
        folder
        for folder in map(str, sys.path)
        if os.path.isabs(folder)
        and (os.path.realpath(folder) != current or _PROGRAM.startswith(f"{folder}/fumehood/"))
    ]
    # Installed packages go first, as the main script's folder is often the workspace too.
    return sorted(folders, key=lambda folder: not folder.endswith("-packages"))


def _after_fork() -> None:
    for reader in _READERS:
        reader.reset_after_fork()


_READERS: weakref.WeakSet[ObjectReader] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
