"""The versions of host files that wait for approval, and the placeholders that sandboxes made.

Paths are absolute, and stored as bytes, since a command can choose one that is not text.
"""

import os
import sqlite3
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fumehood.state.registry.database import Database

_UNDER = "path > ? AND path < ?"

Version = tuple[int, bytes] | None  # a mode and content, or a deletion


class HeldFile(NamedTuple):
    path: str
    version: Version  # the command's
    base: Version  # what the command was shown before it wrote
    is_config: bool  # a git config file, which is applied key by key
    folder: str = ""  # the `lasting_identity` of the writable folder that it was written in


def _under(folder: str) -> tuple[bytes, bytes]:
    start = os.fsencode(folder.rstrip("/"))
    return start + b"/", start + b"0"


def hold(db: Database, file: HeldFile) -> None:
    sides = (*(file.version or (None, None)), *(file.base or (None, None)))
    row = (os.fsencode(file.path), *sides, file.is_config, file.folder)
    db.write(lambda c: c.execute("REPLACE INTO held_files VALUES (?, ?, ?, ?, ?, ?, ?)", row))


def release(db: Database, files: Iterable[tuple[str, Version]]) -> None:
    """Forget these versions. One that has been replaced by a later one meanwhile stays."""
    rows = [(os.fsencode(path), *(version or (None, None))) for path, version in files]
    statement = "DELETE FROM held_files WHERE path = ? AND mode IS ? AND content IS ?"
    db.write(lambda c: c.executemany(statement, rows))


def under(db: Database, folder: str) -> list[HeldFile]:
    query = f"SELECT * FROM held_files WHERE {_UNDER} OR path = ? ORDER BY path"
    rows = db.query(query, *_under(folder), os.fsencode(folder))
    return [
        HeldFile(os.fsdecode(path), _version(*sides[:2]), _version(*sides[2:]), bool(config), own)
        for path, *sides, config, own in rows
    ]


def paths_under(db: Database, folder: str) -> set[str]:
    rows = db.query(f"SELECT path FROM held_files WHERE {_UNDER}", *_under(folder))
    return {os.fsdecode(path) for (path,) in rows}


def _version(mode: int | None, content: bytes) -> Version:
    return None if mode is None else (mode, content)


def add_placeholder(db: Database, sandbox: str, path: str, is_folder: bool) -> None:
    row = (sandbox, os.fsencode(path), is_folder)
    db.write(lambda c: c.execute("REPLACE INTO placeholders VALUES (?, ?, ?)", row))


def placeholders(db: Database, sandbox: str) -> list[tuple[str, bool]]:
    """Return `(path, is_folder)` pairs, with a folder's contents before the folder."""
    query = "SELECT path, is_folder FROM placeholders WHERE sandbox = ? ORDER BY path DESC"
    return [(os.fsdecode(path), bool(is_folder)) for path, is_folder in db.query(query, sandbox)]


def is_placeholder_of_another(db: Database, sandbox: str, path: str) -> bool:
    query = "SELECT 1 FROM placeholders WHERE path = ? AND sandbox != ?"
    return bool(db.query(query, os.fsencode(path), sandbox))


def forget_placeholders(db: Database, sandbox: str, paths: Iterable[str]) -> None:
    rows = [(sandbox, os.fsencode(path)) for path in paths]
    db.write(
        lambda c: c.executemany("DELETE FROM placeholders WHERE sandbox = ? AND path = ?", rows)
    )


def set_reviews(db: Database, digests: Mapping[str, str | None]) -> None:
    """Store the digest of the version of each path that the user last saw. None deletes it."""

    def write(c: sqlite3.Connection) -> None:
        for path, digest in digests.items():
            c.execute("DELETE FROM reviews WHERE path = ?", (os.fsencode(path),))
            if digest:
                c.execute("INSERT INTO reviews VALUES (?, ?)", (os.fsencode(path), digest))

    db.write(write)


def reviews(db: Database, folder: str) -> dict[str, str]:
    rows = db.query(f"SELECT path, digest FROM reviews WHERE {_UNDER}", *_under(folder))
    return {os.fsdecode(path): digest for path, digest in rows}
