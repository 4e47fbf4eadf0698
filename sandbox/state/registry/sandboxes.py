"""The sandbox table. A row exists from before a container is made until all of it is gone."""

import json
import os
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
    site: str  # the id of its container's `Site`: its own, until a restore replaces the container


def own_scope(sandbox_id: str) -> str:
    """The scope of whatever happens in a sandbox and belongs to no named registry."""
    return f"sandbox-{sandbox_id}"


def with_defaults(
    details: dict[str, Any], cwd: str | None, user: str | None
) -> tuple[str | None, str | None]:
    """The folder and the user of a command, given the -w and -u of its sandbox's `create`."""
    options = details.get("options", {})
    folder = os.path.join(options.get("workdir", ""), cwd) if cwd else options.get("workdir")
    return folder, options.get("user") if user is None else user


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


def exchange_sites(db: sqlite3.Connection, one: str, other: str) -> None:
    """Give each of two sandboxes the other's container."""
    sites = "SELECT id, ifnull(site, id) FROM sandboxes WHERE id IN (?, ?)"
    site_of = dict(db.execute(sites, (one, other)).fetchall())
    db.execute(
        "UPDATE sandboxes SET site = CASE id WHEN ? THEN ? ELSE ? END WHERE id IN (?, ?)",
        (one, site_of.get(other, other), site_of.get(one, one), one, other),
    )


def delete(db: sqlite3.Connection, sandbox_id: str) -> None:
    db.execute("DELETE FROM sandboxes WHERE id = ?", (sandbox_id,))


def delete_by_site(db: sqlite3.Connection, site: str) -> None:
    db.execute("DELETE FROM sandboxes WHERE ifnull(site, id) = ?", (site,))


def select(database: Database, condition: str = "1", *parameters: Any) -> list[SandboxRecord]:
    rows = database.query(
        "SELECT id, name, holder, created_at, details, ifnull(site, id) FROM sandboxes"
        f" WHERE {condition} ORDER BY created_at",
        *parameters,
    )
    return [SandboxRecord._make((*row[:4], json.loads(row[4]), row[5])) for row in rows]
