"""One SQLite connection for each state folder, shared by this program's threads."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from fumehood.policies.errors import StateError
from fumehood.state.registry.schema import MIGRATIONS, VERSION

T = TypeVar("T")
Work = Callable[[sqlite3.Connection], T]

PATIENCE_SECONDS = 120
_LOG_BYTES = 4 << 20
_WRITES_BETWEEN_LOG_CHECKS = 64
_BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)


class BusyError(Exception):
    """The work could not be done without waiting, and was not done."""


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._writes_until_log_check = 0
        _databases.add(self)

    def __del__(self) -> None:
        self._disconnect()

    def query(self, sql: str, *parameters: Any) -> list[Any]:
        return self._patiently(lambda db: db.execute(sql, parameters).fetchall())

    def write(self, work: Work[T]) -> T:
        """Do `work` in one transaction, waiting for other writers. It may be tried again."""
        return self._patiently(lambda db: self._transact(db, work))

    def write_now(self, statement: Work[T]) -> T:
        """As `write`, but raises BusyError rather than wait for a lock or for the disk.

        It opens no transaction: give it one statement, or work that opens its own.
        """
        if not self._lock.acquire(blocking=False):
            raise BusyError
        try:
            if self._connection is None or self._log_is_full():
                raise BusyError
            self._writes_until_log_check -= 1
            return self._attempt(statement)
        finally:
            self._lock.release()

    def _patiently(self, work: Work[T]) -> T:
        deadline, pause = time.monotonic() + PATIENCE_SECONDS, 0.0002
        while time.monotonic() < deadline:
            try:
                with self._lock:
                    return self._attempt(work)
            except BusyError:
                time.sleep(pause)
                pause = min(pause * 1.5, 0.01)
        raise StateError(
            f"another program has held the registry {self.path} for {PATIENCE_SECONDS} s. "
            "End or resume it, or use another FUMEHOOD_STATE_DIR."
        )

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
            return work(db)

    def _log_is_full(self) -> bool:
        if self._writes_until_log_check > 0:
            return False
        try:
            if os.stat(f"{self.path}-wal").st_size > _LOG_BYTES:
                return True
        except FileNotFoundError:
            pass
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
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            fix = "Its disk is full or failing: free some space"
        elif code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM):
            fix = "Check its permissions, free space and the limit on open files (ulimit -n)"
        else:
            fix = "It is damaged, and was left as it is: move the state folder aside"
        return StateError(
            f"cannot use the registry {self.path} ({error}). {fix}, "
            "or use another FUMEHOOD_STATE_DIR."
        )

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None


_databases: "weakref.WeakSet[Database]" = weakref.WeakSet()
_held_over_fork: list[Database] = []


def _before_fork() -> None:
    # A child that inherited a connection would believe in file locks that it does not hold.
    for database in list(_databases):
        database._lock.acquire()
        database._disconnect()
        _held_over_fork.append(database)


def _after_fork() -> None:
    while _held_over_fork:
        _held_over_fork.pop()._lock.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
