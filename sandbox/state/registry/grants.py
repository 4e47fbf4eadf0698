"""Who holds which process. A party is one frame of one session of one scope."""

import json
import sqlite3

from fumehood.base.results import ProcessInfo
from fumehood.state.registry import processes
from fumehood.state.registry.database import Database


def party(scope: str, session: str, frame: str | None) -> str:
    return json.dumps([scope, session, frame])


def add(db: sqlite3.Connection, party: str, pid: int) -> None:
    db.execute("INSERT OR IGNORE INTO grants VALUES (?, ?)", (party, pid))


def revoke(db: sqlite3.Connection, party: str, pid: int) -> bool:
    """False if there was no such grant."""
    return db.execute("DELETE FROM grants WHERE party = ? AND pid = ?", (party, pid)).rowcount == 1


def is_held(db: sqlite3.Connection, pid: int) -> bool:
    return bool(db.execute("SELECT 1 FROM grants WHERE pid = ?", (pid,)).fetchone())


def holds(database: Database, party: str, pid: int) -> bool:
    return bool(database.query("SELECT 1 FROM grants WHERE party = ? AND pid = ?", party, pid))


def held(database: Database, party: str) -> list[ProcessInfo]:
    granted = "pid IN (SELECT pid FROM grants WHERE party = ?) ORDER BY pid"
    return processes.select(database, granted, party)


def running(database: Database, scope: str, party: str) -> list[ProcessInfo]:
    """Costs the same however many have ended."""
    live = processes.running(database, scope)
    return [info for info in live if holds(database, party, info.pid)]
