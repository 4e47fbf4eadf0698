"""The sandbox table. A row exists from before a container is made until all of it is gone."""

import json
import sqlite3
import time
from typing import Any, NamedTuple

from fumehood.policies.errors import UsageError
from fumehood.state.registry.database import Database


class SandboxRecord(NamedTuple):
    id: str
    name: str | None
    holder: str
    created_at: float
    details: dict[str, Any]


def own_scope(sandbox_id: str) -> str:
    """The scope of whatever happens in a sandbox and belongs to no named registry."""
    return f"sandbox-{sandbox_id}"


def insert(db: sqlite3.Connection, sandbox_id: str, name: str | None, holder: str) -> None:
    try:
        db.execute(
            "INSERT INTO sandboxes (id, name, holder, created_at) VALUES (?, ?, ?, ?)",
            (sandbox_id, name, holder, time.time()),
        )
    except sqlite3.IntegrityError:
        raise UsageError(
            f"a sandbox named {name!r} exists already. Connect to it, or remove it with "
            f"`fumehood rm {name}`."
        ) from None


def describe(db: sqlite3.Connection, sandbox_id: str, details: dict[str, Any]) -> None:
    db.execute("UPDATE sandboxes SET details = ? WHERE id = ?", (json.dumps(details), sandbox_id))


def delete(db: sqlite3.Connection, sandbox_id: str) -> None:
    db.execute("DELETE FROM sandboxes WHERE id = ?", (sandbox_id,))


def select(database: Database, condition: str = "1", *parameters: Any) -> list[SandboxRecord]:
    rows = database.query(
        "SELECT id, name, holder, created_at, details FROM sandboxes"
        f" WHERE {condition} ORDER BY created_at",
        *parameters,
    )
    return [SandboxRecord(row[0], row[1], row[2], row[3], json.loads(row[4])) for row in rows]
