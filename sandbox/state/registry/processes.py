"""The process table. A row commits before its spawn, and its ending is written once."""

from __future__ import annotations

import contextlib
import json
import re
import sqlite3
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fumehood.policies.errors import ProcessEndedError, StateError, UsageError
from fumehood.state.registry.database import Database
from fumehood.state.registry.identity import is_dead

if TYPE_CHECKING:  # loaded late, as `fumehood exec` can do without
    from fumehood.base.results import Ending, ProcessInfo, Status

MAX_ID_LENGTH = 256
UNMEASURED = -1  # the stored_bytes of a row whose holder died before recording it
_DERIVED_ID = re.compile(r"(?:process-)?([0-9]{1,18})")
_COLUMNS = (
    "pid, process_id, scope, sandbox, kind, command, status, started_at, ended_at, ending, holder"
)


def check_name(what: str, name: object) -> str:
    if not (isinstance(name, str) and 0 < len(name) <= MAX_ID_LENGTH and name.isprintable()):
        raise UsageError(f"{what} must be 1 to {MAX_ID_LENGTH} printable characters, not {name!r}")
    return name


def check_process_id(process_id: object) -> str:
    name = check_name("a process_id", process_id)
    if _DERIVED_ID.fullmatch(name):
        raise UsageError(f"the process_id {name!r} could be taken for a pid; add a word to it")
    return name


def insert(
    db: sqlite3.Connection,
    scope: str,
    process_id: str | None,
    sandbox: str | None,
    holder: str | None,
    kind: str,
    command: str | Sequence[str],
) -> int:
    try:
        cursor = db.execute(
            "INSERT INTO processes (scope, process_id, sandbox, holder, kind, command, started_at)"
            " VALUES (?, ?, ?, ?, ?, ?, ?)",
            (scope, process_id, sandbox, holder, kind, json.dumps(command), time.time()),
        )
    except sqlite3.IntegrityError:
        raise UsageError(
            f"the process_id {process_id!r} is already used in this scope; choose another"
        ) from None
    return cursor.lastrowid or 0


def unname(db: sqlite3.Connection, pid: int) -> None:
    """Free an ended process's process_id. A handle keeps its own, which makes a start run once."""
    db.execute(
        "UPDATE processes SET process_id = NULL WHERE pid = ? AND status != 'running'"
        " AND NOT EXISTS (SELECT 1 FROM handles WHERE handles.pid = processes.pid)",
        (pid,),
    )


def take_over(
    db: sqlite3.Connection, pid: int, sandbox: str, holder: str, command: str | Sequence[str]
) -> int:
    """Claim a row that was made ahead of its spawn. Only one claim can succeed."""
    cursor = db.execute(
        "UPDATE processes SET sandbox = ?, holder = ?, command = ?"
        " WHERE pid = ? AND status = 'running' AND sandbox IS NULL",
        (sandbox, holder, json.dumps(command), pid),
    )
    if cursor.rowcount != 1:
        raise ProcessEndedError(f"process {pid} was started or ended before it could be spawned")
    return pid


def end(
    db: sqlite3.Connection,
    pid: int,
    ending: Ending,
    stored_bytes: int = 0,
    status: Status | None = None,
) -> bool:
    """Record a process's ending. Return False if it had ended already."""
    cursor = db.execute(
        "UPDATE processes SET status = ?, ended_at = ?, ending = ?, stored_bytes = ?"
        " WHERE pid = ? AND status = 'running'",
        (status or ending.status, time.time(), json.dumps(ending.to_dict()), stored_bytes, pid),
    )
    return cursor.rowcount == 1


class End:
    """A deferrable call of `end`. Until it is written, this program's reads treat it as done."""

    def __init__(self, pid: int, ending: Ending, stored_bytes: int = 0) -> None:
        self.pid, self.ending, self._stored_bytes = pid, ending, stored_bytes

    def __call__(self, db: sqlite3.Connection) -> bool:
        return end(db, self.pid, self.ending, self._stored_bytes)


def unwritten_ending(database: Database, pid: int) -> Ending | None:
    work = database.deferred.get(pid)
    return work.ending if isinstance(work, End) else None


def note_stored(db: sqlite3.Connection, pid: int, stored_bytes: int) -> None:
    db.execute("UPDATE processes SET stored_bytes = ? WHERE pid = ?", (stored_bytes, pid))


def find(database: Database, scope: str | None, key: int | str) -> ProcessInfo | None:
    """Find a process by pid or process_id. A scope of None searches all scopes, by pid only."""
    if isinstance(key, bool) or not isinstance(key, int | str):
        raise UsageError(f"name a process by its pid or its process_id, not by {key!r}")
    if derived := _DERIVED_ID.fullmatch(str(key)):
        found = select(database, "pid = ? AND scope = coalesce(?, scope)", int(derived[1]), scope)
    elif str(key).isprintable():
        found = select(database, "scope = ? AND process_id = ?", scope, str(key))
    else:
        return None
    return found[0] if found else None


def sandboxes_used(database: Database, scope: str, most_rows: int) -> set[str] | None:
    """Return the ids of the scope's sandboxes, or None if it has `most_rows` rows or more."""
    rows = database.query("SELECT sandbox FROM processes WHERE scope = ? LIMIT ?", scope, most_rows)
    return {sandbox for (sandbox,) in rows} if len(rows) < most_rows else None


def running(database: Database, scope: str | None = None) -> list[ProcessInfo]:
    rows = "processes INDEXED BY running_processes"
    if scope is None:
        found = select(database, "status = 'running'", source=rows)
    else:
        found = select(database, "status = 'running' AND scope = ?", scope, source=rows)
    return sorted((info for info in found if not info.ending), key=lambda info: info.pid)


def select(
    database: Database, condition: str, *parameters: Any, source: str = "processes"
) -> list[ProcessInfo]:
    """Return the matching processes. Running ones whose holder has died become abandoned."""
    sql = f"SELECT {_COLUMNS} FROM {source} WHERE {condition}"
    unwritten = {w.pid: w.ending for w in database.deferred.copy().values() if isinstance(w, End)}
    rows = database.query(sql, *parameters)
    holders = {row[-1] for row in rows if row[6] == "running" and row[-1]}
    if dead := set(filter(is_dead, holders)):
        with contextlib.suppress(StateError):  # a locked or full registry can still be read
            database.write(lambda db: abandon(db, *dead))
            rows = database.query(sql, *parameters)
    return [_info(row, unwritten.get(row[0]), row[-1] in dead) for row in rows]


def abandon(db: sqlite3.Connection, *holders: str) -> None:
    """End the rows of holders that have gone. What became of their processes is not known."""
    # Imported late, so that `exec` starts faster.
    from fumehood.base.results import Ending  # noqa: PLC0415

    rows = db.execute(
        "SELECT pid, holder FROM processes INDEXED BY running_processes WHERE status = 'running'"
    )
    for pid in [pid for pid, holder in rows if holder in holders]:
        end(db, pid, Ending("sandbox_lost"), UNMEASURED, "abandoned")


def _info(row: Sequence[Any], unwritten: Ending | None, holder_is_dead: bool) -> ProcessInfo:
    # Imported late, so that `exec` starts faster.
    from fumehood.base.results import Ending, ProcessInfo  # noqa: PLC0415

    pid, process_id, scope, sandbox, kind, command, status, started_at, ended_at, stored, _ = row
    ending = Ending.from_dict(json.loads(stored)) if stored else None
    if status == "running" and unwritten:
        status, ended_at, ending = unwritten.status, time.time(), unwritten
    elif status == "running" and holder_is_dead:
        status, ended_at, ending = "abandoned", time.time(), Ending("sandbox_lost")
    name, command = process_id or f"process-{pid}", json.loads(command)
    return ProcessInfo(
        pid, name, scope, sandbox, kind, command, status, started_at, ended_at, ending
    )
