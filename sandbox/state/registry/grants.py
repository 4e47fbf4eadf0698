"""Who may use which process. A grantee (the column `party`) is one frame of a scope's session."""

import json
import sqlite3

from fumehood.base.results import ProcessInfo
from fumehood.state.registry import processes
from fumehood.state.registry.database import Database


def grantee_of(scope: str, session: str, frame: str | None) -> str:
    return json.dumps([scope, session, frame])


def add(db: sqlite3.Connection, grantee: str, pid: int) -> None:
    db.execute("INSERT OR IGNORE INTO grants VALUES (?, ?)", (grantee, pid))


def revoke(db: sqlite3.Connection, grantee: str, pid: int) -> bool:
    """Remove a grant. Return False if there was none."""
    return (
        db.execute("DELETE FROM grants WHERE party = ? AND pid = ?", (grantee, pid)).rowcount == 1
    )


def is_held(db: sqlite3.Connection, pid: int) -> bool:
    return bool(db.execute("SELECT 1 FROM grants WHERE pid = ?", (pid,)).fetchone())


def holds(database: Database, grantee: str, pid: int) -> bool:
    return bool(database.query("SELECT 1 FROM grants WHERE party = ? AND pid = ?", grantee, pid))


def held(database: Database, grantee: str) -> list[ProcessInfo]:
    granted = "pid IN (SELECT pid FROM grants WHERE party = ?) ORDER BY pid"
    return processes.select(database, granted, grantee)


def running(database: Database, scope: str, grantee: str) -> list[ProcessInfo]:
    """List the grantee's running processes, without reading the rows of ended ones."""
    live = processes.running(database, scope)
    return [info for info in live if holds(database, grantee, info.pid)]
