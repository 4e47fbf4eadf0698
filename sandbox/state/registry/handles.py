"""The extra data of a process that has a handle: its registration, whom to wake, its outcome."""

import json
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fumehood.base.results import Ending, ProcessInfo, Status
from fumehood.policies.errors import UsageError
from fumehood.policies.tokens import masked_within
from fumehood.state.registry import grants, processes
from fumehood.state.registry.database import Database
from fumehood.state.registry.identity import this_program


@dataclass(frozen=True)
class Registration:
    process_id: str | None
    kind: str  # "command", "tool" or "external"
    command: str | Sequence[str]
    details: dict[str, Any]
    digest: str | None = None  # of the whole request; None makes a repeated id an error
    wake: bool = True


def register(
    db: sqlite3.Connection, scope: str, grantee: str, asked: Registration
) -> tuple[int, bool]:
    """Return `(pid, is_new)`. The one caller that gets `is_new` must start the process."""
    found = db.execute(
        "SELECT pid, status, digest FROM processes LEFT JOIN handles USING (pid)"
        " WHERE scope = ? AND process_id = ?",
        (scope, asked.process_id),
    ).fetchone()
    lost = None
    if found and asked.digest:
        pid, status, digest = found
        if digest != asked.digest:
            raise UsageError(
                f"registration hash conflict: the id {asked.process_id!r} already names other "
                "work. Repeat the first call exactly, or choose another id."
            )
        if status != "abandoned" or not asked.details["rerunnable"]:
            grants.add(db, grantee, pid)
            return pid, False
        lost = pid  # its record and output stay, under its pid
        db.execute("UPDATE processes SET process_id = NULL WHERE pid = ?", (lost,))
    holder = None if asked.kind == "external" else this_program()
    command = masked_within(asked.command)
    pid = processes.insert(db, scope, asked.process_id, None, holder, asked.kind, command)
    db.execute(
        "INSERT INTO handles (pid, digest, details, starter, wake_target) VALUES (?, ?, ?, ?, ?)",
        (
            pid,
            asked.digest or "",
            json.dumps(asked.details),
            grantee,
            grantee if asked.wake else None,
        ),
    )
    db.execute("UPDATE grants SET pid = ? WHERE pid = ?", (pid, lost))
    grants.add(db, grantee, pid)
    return pid, True


def withdraw(db: sqlite3.Connection, pid: int) -> None:
    """Free the id of a command that no holder took over, and so never ran."""
    db.execute("DELETE FROM processes WHERE pid = ? AND sandbox IS NULL", (pid,))


def details(database: Database, pid: int) -> dict[str, Any] | None:
    return _column(database, "details", pid)


def outcome(database: Database, pid: int) -> dict[str, Any] | None:
    return _column(database, "outcome", pid)


def _column(database: Database, name: str, pid: int) -> dict[str, Any] | None:
    rows = database.query(f"SELECT {name} FROM handles WHERE pid = ?", pid)
    return json.loads(rows[0][0]) if rows and rows[0][0] else None


def complete(db: sqlite3.Connection, pid: int, status: Status, outcome: str) -> bool:
    """End work that is not a command. False if it had ended in another way."""
    ending = Ending("exited", int(status == "failed"), sizes=(0, 0))
    if status == "cancelled":
        ending = Ending("cancelled", sizes=(0, 0))
    if processes.end(db, pid, ending, len(outcome)):
        db.execute("UPDATE handles SET outcome = ? WHERE pid = ?", (outcome, pid))
        return True
    same = "SELECT 1 FROM processes JOIN handles USING (pid) WHERE (pid, status, outcome) = (?,?,?)"
    return bool(db.execute(same, (pid, status, outcome)).fetchone())


def unwoken(database: Database, grantee: str) -> list[ProcessInfo]:
    pending = "pid IN (SELECT pid FROM handles WHERE wake_target = ?) ORDER BY ended_at"
    return processes.select(database, pending, grantee)


def claim_wake(db: sqlite3.Connection, pid: int) -> bool:
    """Clear the pending wake-up. Return True for only the first caller."""
    sql = "UPDATE handles SET wake_target = NULL WHERE pid = ? AND wake_target IS NOT NULL"
    return db.execute(sql, (pid,)).rowcount == 1


def begin_run(db: sqlite3.Connection, grantee: str) -> None:
    sql = "INSERT OR REPLACE INTO runs SELECT ?, coalesce(max(pid), 0) FROM processes"
    db.execute(sql, (grantee,))


def end_run(db: sqlite3.Connection, grantee: str) -> None:
    db.execute("DELETE FROM runs WHERE party = ?", (grantee,))


def started_in_run(database: Database, grantee: str) -> set[int]:
    sql = "SELECT pid FROM runs JOIN handles ON pid > after_pid AND starter = party WHERE party = ?"
    return {pid for (pid,) in database.query(sql, grantee)}
