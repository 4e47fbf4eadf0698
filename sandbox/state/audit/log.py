"""The audit log on disk: numbered files that many programs append to, under one lock."""

import contextlib
import fcntl
import functools
import io
import os
import re
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from fumehood.base.settings.ceilings import CeilingError
from fumehood.policies.errors import StateError
from fumehood.policies.tokens import masked_within
from fumehood.runtimes.host.locks import LockWaiter
from fumehood.state import space
from fumehood.state.audit import backlog, chain
from fumehood.state.audit.copies import Copies
from fumehood.state.registry.database import BusyError, DiskFullError

T = TypeVar("T")

FILE_BYTES = 32 << 20
FILES_KEPT = 16

HEAD_FILE = "log.head"  # beside the log's folder, so that it outlasts the log's removal

_NAME = re.compile(r"audit-([0-9]{12})\.jsonl")  # the number is its first entry's
_TAIL_BYTES = 4096


def stamped(event: str, **fields: Any) -> dict[str, Any]:
    """An entry of the log. Well-known tokens are masked in all of its fields."""
    seconds, microseconds = divmod(time.time_ns() // 1000, 10**6)
    return {
        "time": f"{_second(seconds)}.{microseconds:06}Z",
        "event": event,
        **masked_within(fields),
    }


@functools.lru_cache(maxsize=1)
def _second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


class _End(NamedTuple):
    """The newest log file, as it was after this program's last write."""

    name: str
    file: io.FileIO
    inode: int
    size: int
    tip: chain.Tip


class AuditLog:
    def __init__(self, state_dir: Path) -> None:
        self.folder = f"{state_dir}/audit"
        self._state_dir, self._backlog = state_dir, state_dir / "audit.backlog"
        self._lock_path = f"{self.folder}.lock"
        self._head_path = f"{state_dir}/{HEAD_FILE}"
        self.copies = Copies()
        self._waiter = LockWaiter(
            f"the audit log in {self.folder}", [self._lock_path], readers_block=True
        )
        # Two entries are written for each command, so descriptors stay open between them.
        self._end: _End | None = None
        self._lock_file: io.FileIO | None = None
        self._head_file: io.FileIO | None = None
        self._thread_lock = threading.Lock()  # the file lock does not exclude our other threads
        _logs.add(self)

    def __del__(self) -> None:
        self._close_files()

    def append(self, entries: Sequence[dict[str, Any]]) -> None:
        """Record what is about to be done. Raises StateError, and then it must not be done."""
        self.store(entries)
        self.copies.require_sent()
        self.copies.flush()

    def store(self, entries: Sequence[dict[str, Any]], *, use_reserve: bool = False) -> None:
        """Append entries, waiting for other writers. `use_reserve` is as for `Database.write`."""
        self.copies.read_settings()
        for _ in self._waiter.attempts():
            try:
                self.append_now(entries)
                return
            except BusyError:
                pass
            except DiskFullError:
                if not (use_reserve and space.release_reserve(self._state_dir)):
                    raise

    def append_eventually(self, entries: Sequence[dict[str, Any]]) -> None:
        """Record what has happened already. If the log is locked, a later writer adds it."""
        try:
            self.store(entries, use_reserve=True)
            self.copies.flush()
        except StateError:
            if not self.set_aside(entries):
                raise

    def noting_refusal(self, work: Callable[[], T], what: str, sandbox: str | None = None) -> T:
        """Do `work`. If a ceiling refuses it, that goes on record too."""
        try:
            return work()
        except CeilingError as error:
            entry = stamped("ceiling_refused", sandbox=sandbox, what=what, reason=str(error))
            with contextlib.suppress(StateError):  # the refusal tells the caller more
                self.append_eventually([entry])
            raise

    def set_aside(self, entries: Sequence[dict[str, Any]]) -> bool:
        """Leave entries for the next writer of the log. False if they cannot be stored."""
        try:
            backlog.add(self._backlog, entries)
        except OSError:
            return False
        with self._thread_lock:
            self._close_files()  # the backlog is read when the log is opened
        return True

    def catch_up(self) -> None:
        """Add the entries that were set aside, unless that would take a wait."""
        with contextlib.suppress(OSError, BusyError, StateError):
            if backlog.read(self._backlog):
                self.copies.read_settings()
                self.append_now([])
                self.copies.flush()

    def append_now(self, entries: Sequence[dict[str, Any]]) -> None:
        """Append entries, or raise BusyError rather than wait for another writer."""
        if not self.copies.is_known or not self._thread_lock.acquire(blocking=False):
            raise BusyError
        try:
            self._lock_file = self._lock_file or _open_private(self._lock_path, "a")
            fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            try:
                self._write(self._lock_file, entries)
            finally:
                fcntl.flock(self._lock_file, fcntl.LOCK_UN)
        except BlockingIOError:
            raise BusyError from None
        except BusyError:
            self._close_files()
            raise
        except OSError as error:
            self._close_files()
            kind, fix = StateError, "Check the folder and the limit on open files (ulimit -n)"
            if error.errno in space.FULL:
                kind, fix = DiskFullError, space.FULL_ADVICE
            raise kind(
                f"cannot write the audit log in {self.folder} ({error.strerror}). {fix}, "
                "or use another FUMEHOOD_STATE_DIR."
            ) from None
        finally:
            self._thread_lock.release()

    def reset_after_fork(self) -> None:
        """Reopen the lock in a forked child: a lock shared with the parent would not exclude it."""
        self._thread_lock = threading.Lock()
        self._close_files()
        self.copies.reset_after_fork()

    def noted_head(self) -> chain.Tip | None:
        """The last entry that was written, as it was noted outside the log."""
        try:
            with open(self._head_path, "rb") as file:
                seq, digest = file.read(_TAIL_BYTES).split()
            return chain.Tip(int(seq), digest.decode())
        except (FileNotFoundError, ValueError):  # the log is an older one, or the note is lost
            return None

    def verify(self, known_head: str | None = None) -> chain.Verification:
        # The head is read first: other programs may be adding entries.
        noted = self.noted_head()
        return chain.verify(self.lines(), known_head, noted, lambda: not self.noted_head())

    def lines(self) -> Iterator[tuple[str, bytes]]:
        """Every line, oldest first, with its file's name and its number there."""
        for name in self._names():
            with contextlib.suppress(FileNotFoundError), open(self._path(name), "rb") as file:
                for number, line in enumerate(file, 1):
                    if not line.endswith(b"\n"):  # still being written, or truncated
                        time.sleep(0.05)
                        line += file.readline()
                    yield f"{name}:{number}", line

    def _write(self, lock_file: io.FileIO, entries: Sequence[dict[str, Any]]) -> None:
        end, data, expired, waiting = self._end, b"", [], {}
        if not end or not self._is_current(end):
            if not _is_at(lock_file, self._lock_path):  # the state folder was replaced
                raise BusyError
            waiting = backlog.read(self._backlog)
            entries = [*(entry for batch in waiting.values() for entry in batch), *entries]
            name, size, last, data = self._find_end()
            tip = chain.Tip(last["seq"], last["hash"]) if last else chain.ORIGIN
            # Going on from the noted head leaves a gap where entries were removed.
            if (noted := self.noted_head()) and noted.seq >= tip.seq:
                name, tip = name if size else _name(noted.seq + 1), noted
            elif not noted and last.get(chain.NOTED):  # a new note must not cover a cut
                entries = [stamped(chain.HEAD_LOST), *entries]
            if size >= FILE_BYTES:
                names = self._names()
                expired, kept = names[: -(FILES_KEPT - 1)], names[-(FILES_KEPT - 1) :]
                # Files that someone else removed must not pass for files that have expired.
                first_kept = int(kept[0][6:18]) if expired else self._first_kept(name)
                checkpoint = stamped("checkpoint", follows=name, first_kept=first_kept)
                name, size, data, entries = _name(tip.seq + 1), 0, b"", [checkpoint, *entries]
            for file in filter(None, (end and end.file, self._head_file)):
                file.close()
            self._head_file = None
            Path(self.folder).mkdir(mode=0o700, exist_ok=True)
            file = _open_private(self._path(name), "a")
            end = self._end = _End(name, file, os.fstat(file.fileno()).st_ino, size, tip)
            if not noted and not last.get(chain.NOTED):  # before any entry says that there is one
                self._note_head(tip)
        tip, lines = end.tip, [data]
        for entry in entries:
            line, tip = chain.seal(entry, tip)
            lines.append(line)
        left = data = b"".join(lines)
        try:
            while left:
                left = left[end.file.write(left) :]
        except OSError:  # half an entry would look like tampering
            end.file.truncate(end.size) if end.size else os.unlink(self._path(end.name))
            raise
        self._end = _End(end.name, end.file, end.inode, end.size + len(data), tip)
        with contextlib.suppress(OSError):  # a head that lags behind is no fault
            self._note_head(tip)
        self.copies.send(lines[1:])
        for added in waiting:
            added.unlink()
        for old in expired:
            os.unlink(self._path(old))

    def _note_head(self, tip: chain.Tip) -> None:
        self._head_file = self._head_file or _open_private(self._head_path, "w")
        os.pwrite(self._head_file.fileno(), b"%020d %s\n" % (tip.seq, tip.hash.encode()), 0)

    def _first_kept(self, name: str) -> int:
        """What the checkpoint that starts a file says. The log's first file has none."""
        with open(self._path(name), "rb") as file:
            first_kept = (chain.parse(file.readline()) or {}).get("first_kept")
        return first_kept if isinstance(first_kept, int) else 1

    def _is_current(self, end: _End) -> bool:
        try:
            now = os.stat(self._path(end.name))
        except FileNotFoundError:
            return False
        return now.st_ino == end.inode and now.st_size == end.size < FILE_BYTES

    def _close_files(self) -> None:
        for file in (self._lock_file, self._head_file, self._end and self._end.file):
            if file:
                file.close()
        self._lock_file = self._head_file = self._end = None

    def _find_end(self) -> tuple[str, int, dict[str, Any], bytes]:
        """The newest file's name, size and last entry, and a newline if its last line lacks one."""
        for name in reversed(self._names()):
            with open(self._path(name), "rb") as file:
                size, length = file.seek(0, os.SEEK_END), _TAIL_BYTES
                while size:
                    file.seek(max(0, size - length))
                    tail = file.read()
                    entry = next(filter(None, map(chain.parse, reversed(tail.splitlines()))), None)
                    if entry or length >= size:
                        return name, size, entry or {}, b"" if tail.endswith(b"\n") else b"\n"
                    length *= 16
        return _name(1), 0, {}, b""

    def _names(self) -> list[str]:
        try:
            return sorted(filter(_NAME.fullmatch, os.listdir(self.folder)))
        except FileNotFoundError:
            return []

    def _path(self, name: str) -> str:
        return f"{self.folder}/{name}"


def _name(first_seq: int) -> str:
    return f"audit-{first_seq:012}.jsonl"


def _is_at(file: io.FileIO, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), os.stat(path))
    except FileNotFoundError:
        return False


def _open_private(path: str, mode: str) -> io.FileIO:
    """Open a file that only its owner may read. It is made if need be, and never emptied."""
    return io.FileIO(path, mode, opener=lambda name, how: os.open(name, how & ~os.O_TRUNC, 0o600))


_logs: "weakref.WeakSet[AuditLog]" = weakref.WeakSet()


def _reset_all() -> None:
    for log in _logs:
        log.reset_after_fork()


os.register_at_fork(after_in_child=_reset_all)
