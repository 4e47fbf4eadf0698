"""Which scopes may see which."""

import sqlite3

from fumehood.policies.errors import UsageError
from fumehood.state.registry.database import Database


def link(db: sqlite3.Connection, parent: str, label: str, child: str) -> None:
    """A label that is used again moves to the new child; a child has one label."""
    sql = "SELECT label FROM scope_links WHERE parent = ? AND child = ? AND label != ?"
    if other := db.execute(sql, (parent, child, label)).fetchone():
        raise UsageError(f"that registry is already a child, with the label {other[0]!r}")
    db.execute("INSERT OR REPLACE INTO scope_links VALUES (?, ?, ?)", (parent, label, child))


def children(database: Database, parent: str) -> list[tuple[str, str]]:
    return database.query(
        "SELECT label, child FROM scope_links WHERE parent = ? ORDER BY label", parent
    )
