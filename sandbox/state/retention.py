"""Prunes the records and output of ended processes, oldest first, by age and by size."""

import contextlib
import os
import sqlite3
import time

from fumehood.base.results import STREAMS
from fumehood.state import space
from fumehood.state.folder import StateFolder
from fumehood.state.registry import processes
from fumehood.state.registry.database import DiskFullError

_ROW_BYTES = 512  # a row and its indexes, apart from its command
_BLOCK_BYTES = 4096  # what even the smallest file takes
_JUST_ENDED_SECONDS = 5  # not pruned for size this soon: the caller may be reading its output
_INTERVAL_SECONDS = 300
_BATCH = 500


def weight(stored_bytes: int, command_length: int = 0) -> int:
    return _ROW_BYTES + command_length + (stored_bytes + _BLOCK_BYTES if stored_bytes else 0)


def is_due(store: StateFolder) -> bool:
    last = store.db.query("SELECT value FROM meta WHERE key = 'pruned_at'")
    return not last or abs(time.time() - last[0][0]) > _INTERVAL_SECONDS


def prune(store: StateFolder, keep_for: float | None, keep_size: int | None) -> int:
    """Prune ended processes by age and by size. Return the number of records removed."""
    now = time.time()
    note = "REPLACE INTO meta VALUES ('pruned_at', ?)"
    store.db.write(lambda db: db.execute(note, (now,)), use_reserve=True)
    expired: list[int] = []
    total, before = 0, 1 << 62
    while rows := store.db.query(  # in batches, so that no command waits long for the database
        "SELECT pid, ended_at, stored_bytes, length(command), wake_target"
        " FROM processes LEFT JOIN handles USING (pid) WHERE pid < ? ORDER BY pid DESC LIMIT ?",
        before,
        _BATCH * 10,
    ):
        for pid, ended_at, stored, command_length, owner_to_wake in rows:
            if ended_at is None:
                continue
            total += weight(_measure(store, pid) if stored < 0 else stored, command_length)
            is_old = keep_for is not None and now - ended_at > keep_for
            is_over = keep_size is not None and total > keep_size
            if is_old or (is_over and not owner_to_wake and now - ended_at > _JUST_ENDED_SECONDS):
                expired.append(pid)
        before = rows[-1][0]
    for start in range(0, len(expired), _BATCH):
        _remove(store, expired[start : start + _BATCH])
    return len(expired)


def make_room(store: StateFolder) -> int:
    """While the disk is nearly full, prune the ended processes that have output, oldest first.

    Gives the number of records removed. It needs no free space itself.
    """
    if not space.is_low(store.path):
        return 0
    names = (name.partition(".")[0] for name in os.listdir(store.path / "output"))
    with_output, removed = {int(name) for name in names if name.isdecimal()}, []
    for pid in sorted(with_output.intersection(_ended(store))):
        if not space.is_low(store.path):
            break
        _remove_output(store, pid)
        removed.append(pid)
    _remove(store, removed)
    store.db.empty_log()
    return len(removed)


def _ended(store: StateFolder) -> list[int]:
    """The pids of the processes that have ended, and whose owners have been told."""
    sql = (
        "SELECT pid FROM processes LEFT JOIN handles USING (pid)"
        " WHERE ended_at NOT NULL AND wake_target IS NULL"
    )
    try:
        return [pid for (pid,) in store.db.query(sql)]
    except DiskFullError:
        # There is no room for SQLite's shared memory, so no program has the registry open. Read the
        # main file alone. It may be out of date, but a process that it shows as ended has ended.
        address = f"{store.db.path.as_uri()}?immutable=1"
        with (
            contextlib.suppress(sqlite3.Error),
            contextlib.closing(sqlite3.connect(address, uri=True)) as db,
        ):
            return [pid for (pid,) in db.execute(sql)]
        raise


def remove_orphaned_output(store: StateFolder) -> None:
    """Remove output with no record. A child printed after pruning, or a pruning program died."""
    for name in os.listdir(store.path / "output"):
        pid = name.partition(".")[0]
        if pid.isdecimal() and not store.db.query(
            "SELECT 1 FROM processes WHERE pid = ?", int(pid)
        ):
            _remove_output(store, int(pid))


def _measure(store: StateFolder, pid: int) -> int:
    stored = sum(store.spool(pid, stream).kept(0, 1 << 62) for stream in STREAMS)
    store.db.write(lambda db: processes.note_stored(db, pid, stored))
    return stored


def _remove(store: StateFolder, pids: list[int]) -> None:
    def delete(db: sqlite3.Connection) -> None:
        db.executemany("DELETE FROM processes WHERE pid = ?", [(pid,) for pid in pids])

    for pid in pids:  # files first: on a full disk, that is what makes room for the deletion
        _remove_output(store, pid)
    store.db.write(delete, use_reserve=True)


def _remove_output(store: StateFolder, pid: int) -> None:
    for stream in STREAMS:
        store.spool(pid, stream).remove()
