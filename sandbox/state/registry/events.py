"""Each handle's log of signals and cancel requests. An event is written once, by its id."""

import json
import sqlite3
import time
from dataclasses import dataclass
from typing import Any

from fumehood.policies.errors import UsageError
from fumehood.state.registry.database import Database

CANCEL_REQUESTED = "process.cancel_requested"
SIGNAL = "signal."
MAX_SIGNALS = 10_000
PAGE = 100

_COLUMNS = "sequence, type, id, payload, created_at"


@dataclass(frozen=True)
class ProcessEvent:
    """A signal or a cancel request in a handle's log.

    Attributes:
        sequence: Its place in that log, from 1.
        type: What it is: a cancel request, or a signal with its name.
        id: The sender's id for it. An event with the same type and id is logged only once.
        payload: What the sender gave with it, in JSON's types.
        created_at: When it was logged, in seconds since the epoch.
    """

    sequence: int
    type: str
    id: str
    payload: Any
    created_at: float


def _find(db: sqlite3.Connection, pid: int, type: str, id: str) -> ProcessEvent | None:
    sql = f"SELECT {_COLUMNS} FROM events WHERE pid = ? AND type = ? AND id = ?"
    row = db.execute(sql, (pid, type, id)).fetchone()
    return _event(*row) if row else None


def _append(db: sqlite3.Connection, pid: int, type: str, id: str, payload: str) -> ProcessEvent:
    sql = "SELECT coalesce(max(sequence), 0) FROM events WHERE pid = ?"
    last = db.execute(sql, (pid,)).fetchone()[0]
    if last >= MAX_SIGNALS and type != CANCEL_REQUESTED:
        raise UsageError(f"a process takes at most {MAX_SIGNALS} signals; start another")
    row = (last + 1, type, id, payload, time.time())
    db.execute("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", (pid, *row))
    return _event(*row)


def _is_running(db: sqlite3.Connection, pid: int) -> bool:
    sql = "SELECT 1 FROM processes WHERE pid = ? AND status = 'running'"
    return bool(db.execute(sql, (pid,)).fetchone())


def signal(
    db: sqlite3.Connection, pid: int, name: str, id: str, payload: str
) -> ProcessEvent | None:
    """Add a signal event, or return the earlier one with this name and id.

    Return None if there is none and the process has ended.
    """
    first = _find(db, pid, SIGNAL + name, id)
    if first and repr(first.payload) != repr(json.loads(payload)):  # by repr, since 1 == True
        raise UsageError(f"the signal_id {id!r} was used for another payload; choose another")
    if first or not _is_running(db, pid):
        return first
    return _append(db, pid, SIGNAL + name, id, payload)


def request_cancel(db: sqlite3.Connection, pid: int, source: str, reason: str) -> None:
    if _is_running(db, pid) and not _find(db, pid, CANCEL_REQUESTED, ""):
        _append(db, pid, CANCEL_REQUESTED, "", json.dumps({"source": source, "reason": reason}))


def cancel_reason(database: Database, pid: int) -> str | None:
    """Return the reason of the cancel request, or None if there is no request."""
    sql = "SELECT payload FROM events WHERE pid = ? AND type = ?"
    rows = database.query(sql, pid, CANCEL_REQUESTED)
    return json.loads(rows[0][0])["reason"] if rows else None


def page(database: Database, pid: int, after: int) -> list[ProcessEvent]:
    sql = f"SELECT {_COLUMNS} FROM events WHERE pid = ? AND sequence > ? ORDER BY sequence LIMIT ?"
    return [_event(*row) for row in database.query(sql, pid, after, PAGE)]


def _event(sequence: int, type: str, id: str, payload: str, created_at: float) -> ProcessEvent:
    return ProcessEvent(sequence, type, id, json.loads(payload), created_at)
