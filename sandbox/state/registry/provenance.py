"""Who made each commit and file version in a workspace: the user, or a sandbox.

These records outlive sandboxes, or one could commit a protected file for the next to check out.
"""

import os
import sqlite3
from collections.abc import Mapping

from fumehood.state.registry.database import Database

STATES_KEPT = 16  # for each path


def add_sandbox_tips(db: Database, repository: str, ids: set[str]) -> set[str]:
    """Record commit ids as made by a sandbox. Return those that were not recorded yet."""

    def add(c: sqlite3.Connection) -> set[str]:
        statement = "INSERT OR IGNORE INTO sandbox_tips VALUES (?, ?)"
        return {each for each in ids if c.execute(statement, (repository, each)).rowcount}

    return db.write(add) if ids else set()


def own_tips(db: Database, repository: str, folder: str, tips: Mapping[str, str]) -> dict[str, str]:
    """Return, for each of these branches, its latest tip that no sandbox made."""
    key = os.fsencode(folder)
    known = dict(db.query("SELECT branch, id FROM own_tips WHERE folder = ?", key))
    own = {}
    for name, tip in tips.items():
        branch = os.fsencode(name)
        query = "SELECT 1 FROM sandbox_tips WHERE repository = ? AND id = ?"
        if known.get(branch) == tip or not db.query(query, repository, tip):
            own[branch] = tip
        elif branch in known:
            own[branch] = known[branch]

    def replace(c: sqlite3.Connection) -> None:
        c.execute("DELETE FROM own_tips WHERE folder = ?", (key,))
        c.executemany("INSERT INTO own_tips VALUES (?, ?, ?)", ((key, *row) for row in own.items()))

    if own != known:
        db.write(replace)
    return {os.fsdecode(branch): tip for branch, tip in own.items()}


def add_state(db: Database, path: str, digest: str) -> None:
    """Record that the user's working copy had this version of the file."""

    def add(c: sqlite3.Connection) -> None:
        c.execute("REPLACE INTO own_states VALUES (?, ?)", (os.fsencode(path), digest))
        newest = "SELECT rowid FROM own_states WHERE path = ?1 ORDER BY rowid DESC LIMIT ?2"
        statement = f"DELETE FROM own_states WHERE path = ?1 AND rowid NOT IN ({newest})"
        c.execute(statement, (os.fsencode(path), STATES_KEPT))

    db.write(add)


def forget_state(db: Database, path: str, digest: str) -> None:
    statement = "DELETE FROM own_states WHERE path = ? AND digest = ?"
    db.write(lambda c: c.execute(statement, (os.fsencode(path), digest)))


def had_state(db: Database, path: str, digest: str) -> bool:
    query = "SELECT 1 FROM own_states WHERE path = ? AND digest = ?"
    return bool(db.query(query, os.fsencode(path), digest))


def add_checked_out(db: Database, path: str, digest: str, checkout: str) -> None:
    """Record that a sandbox's git checked this version out where the user had no file."""
    row = (os.fsencode(path), digest, os.fsencode(checkout))
    db.write(lambda c: c.execute("REPLACE INTO checked_out VALUES (?, ?, ?)", row))


def checked_out_in(db: Database, path: str, digest: str) -> str | None:
    query = "SELECT checkout FROM checked_out WHERE path = ? AND digest = ?"
    return next((os.fsdecode(row[0]) for row in db.query(query, os.fsencode(path), digest)), None)
