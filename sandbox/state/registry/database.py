"""One SQLite connection for each state folder, shared by this program's threads."""

import contextlib
import os
import sqlite3
import threading
import weakref
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, TypeVar

from fumehood.base.timeouts import Deadline
from fumehood.policies.errors import StateError
from fumehood.runtimes.host.locks import LockWaiter, waiting_until
from fumehood.state import space
from fumehood.state.registry.schema import MIGRATIONS, VERSION

T = TypeVar("T")
Work = Callable[[sqlite3.Connection], T]

_DEFERRED_WAIT_SECONDS = 3
_LOG_BYTES = 4 << 20
_WRITES_BETWEEN_LOG_CHECKS = 64
_BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)


class BusyError(Exception):
    """The work could not be done without waiting, and was not done."""


class DiskFullError(StateError):
    """The state folder's disk has no blocks or no inodes left."""


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        # Writes that failed earlier. They are retried before the next write.
        self.deferred: dict[Hashable, Work[object]] = {}
        self._lock = threading.RLock()
        self._waiter = LockWaiter(f"the registry {path}", [str(path), f"{path}-shm"])
        self._connection: sqlite3.Connection | None = None
        self._file: os.stat_result | None = None
        self._writes_until_log_check = 0
        _databases.add(self)

    def __del__(self) -> None:
        self._disconnect()

    def is_replaced(self) -> bool:
        """Whether the file that this program opened has been deleted, moved or replaced."""
        try:
            return bool(self._file and not os.path.samestat(self._file, os.stat(self.path)))
        except OSError as error:
            return isinstance(error, FileNotFoundError | NotADirectoryError)

    def query(self, sql: str, *parameters: Any) -> list[Any]:
        # Even a reader needs space, if it is the first to open the database.
        return self._run(lambda db: db.execute(sql, parameters).fetchall(), use_reserve=True)

    def write(self, work: Work[T], *, use_reserve: bool = False) -> T:
        """Do `work` in one transaction, waiting for other writers. It may be tried again.

        `use_reserve` is for work that ends or removes something. On a full disk it gets the space
        that was set aside, which new work must not use up.
        """
        return self._run(lambda db: self._transact(db, work), use_reserve)

    def write_deferred(self) -> None:
        """Try the deferred work. It can be tried again later, so this does not wait for long."""
        deadline = Deadline(_DEFERRED_WAIT_SECONDS)
        waiting_until(lambda: deadline.passed, lambda: self.write(lambda _: None, use_reserve=True))

    def write_now(self, statement: Work[T]) -> T:
        """As `write`, but raises BusyError rather than wait for a lock or for the disk.

        It opens no transaction: give it one statement, or work that opens its own.
        """
        if not self._lock.acquire(blocking=False):
            raise BusyError
        try:
            if self._connection is None or self.deferred or self._log_is_full():
                raise BusyError
            self._writes_until_log_check -= 1
            return self._attempt(statement)
        except DiskFullError:  # `write` can make room, which takes time
            raise BusyError from None
        finally:
            self._lock.release()

    def empty_log(self) -> bool:
        """Give the space of the write-ahead log back to the disk. False if that cannot be done."""
        with self._lock, contextlib.suppress(sqlite3.Error):
            if db := self._connection:
                return not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]
        return False

    def _run(self, work: Work[T], use_reserve: bool) -> T:
        attempts, has_emptied_log = self._waiter.attempts(), False
        while True:
            next(attempts)
            try:
                with self._lock:
                    return self._attempt(work)
            except BusyError:
                pass
            except DiskFullError:
                if not has_emptied_log and self.empty_log():
                    has_emptied_log = True
                elif not (use_reserve and space.release_reserve(self.path.parent)):
                    raise

    def _attempt(self, work: Work[T]) -> T:
        try:
            self._connection = self._connection or self._connect()
            return work(self._connection)
        except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
            raise
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            raise (BusyError if code in _BUSY else self._explain(error, code)) from None

    def _transact(self, db: sqlite3.Connection, work: Work[T]) -> T:
        if self._log_is_full():
            self._writes_until_log_check = _WRITES_BETWEEN_LOG_CHECKS
            db.execute("PRAGMA wal_checkpoint(RESTART)").fetchall()
        with db:
            db.execute("BEGIN IMMEDIATE")
            self._writes_until_log_check -= 1
            deferred = self.deferred.copy()
            for earlier in deferred.values():
                earlier(db)
            result = work(db)
        for key in deferred:
            del self.deferred[key]
        return result

    def _log_is_full(self) -> bool:
        if self._writes_until_log_check > 0:
            return False
        with contextlib.suppress(OSError):
            if os.stat(f"{self.path}-wal").st_size > _LOG_BYTES:
                return True
        self._writes_until_log_check = _WRITES_BETWEEN_LOG_CHECKS
        return False

    def _connect(self) -> sqlite3.Connection:
        db = sqlite3.connect(self.path, timeout=0, isolation_level=None, check_same_thread=False)
        try:
            version = self._check_version(db)
            # Checkpoints wait for the disk, so they are made by hand, away from the hub.
            db.executescript(
                "PRAGMA page_size=1024;"  # rows are small, and each write logs several whole pages
                "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; PRAGMA wal_autocheckpoint=0;"
                f"PRAGMA journal_size_limit={_LOG_BYTES}; PRAGMA foreign_keys=ON"
            )
            if version < VERSION:
                self._migrate(db)
            with contextlib.suppress(OSError):
                self._file = os.stat(self.path)
        except BaseException:
            db.close()
            raise
        return db

    def _check_version(self, db: sqlite3.Connection) -> int:
        version: int = db.execute("PRAGMA user_version").fetchone()[0]
        if version > VERSION:
            oldest = db.execute("SELECT value FROM meta WHERE key = 'oldest_writer'").fetchone()[0]
            if oldest > VERSION:
                raise StateError(
                    f"the registry {self.path} was written by a newer fumehood: it has format "
                    f"version {version} and needs at least {oldest}, and this one knows {VERSION}. "
                    "Upgrade fumehood, or use another FUMEHOOD_STATE_DIR."
                )
        return version

    def _migrate(self, db: sqlite3.Connection) -> None:
        with db:
            db.execute("BEGIN IMMEDIATE")
            for version in range(self._check_version(db), VERSION):
                for statement in MIGRATIONS[version].split(";"):
                    db.execute(statement)
                db.execute(f"PRAGMA user_version={version + 1}")

    def _explain(self, error: sqlite3.Error, code: int) -> StateError:
        may_be_full = code in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)
        kind = StateError
        if code == sqlite3.SQLITE_FULL or (may_be_full and space.is_full(self.path.parent)):
            kind, fix = DiskFullError, space.FULL_ADVICE
        elif code == sqlite3.SQLITE_IOERR:
            fix = "Its disk is failing or over its quota: mend that"
        elif code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM):
            fix = "Check its permissions, free space and the limit on open files (ulimit -n)"
        else:
            fix = "It is damaged, and was left as it is: move the state folder aside"
        return kind(
            f"cannot use the registry {self.path} ({error}). {fix}, "
            "or use another FUMEHOOD_STATE_DIR."
        )

    def pause_for_fork(self) -> None:
        """Disconnect before a fork.

        A child with our connection would assume locks that it lacks.
        """
        self._lock.acquire()
        self._disconnect()

    def resume_after_fork(self) -> None:
        self._lock.release()

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None


_databases: "weakref.WeakSet[Database]" = weakref.WeakSet()
_held_over_fork: list[Database] = []


def _before_fork() -> None:
    for database in list(_databases):
        database.pause_for_fork()
        _held_over_fork.append(database)


def _after_fork() -> None:
    while _held_over_fork:
        _held_over_fork.pop().resume_after_fork()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
