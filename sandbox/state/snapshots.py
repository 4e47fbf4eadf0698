"""The snapshots of a state folder. Every function here blocks.

A snapshot exists if its ref in the layer store does: the ref is synced, and says all about it. Its
registry row is an index, which makes names unique and records the last use. The ref is made first
and dropped first, and `reconcile` mends the rows after a kill between the two steps.
"""

import os
import re
import sqlite3
import time
from typing import TYPE_CHECKING, Any, NamedTuple

from fumehood.base.settings.resolved import SavedDisk, Settings
from fumehood.policies.disk import DiskState
from fumehood.policies.errors import StateError, UsageError
from fumehood.policies.escaping import short_list
from fumehood.state.folder import StateFolder

if TYPE_CHECKING:
    from fumehood.runtimes.layers.store import Lease

FORMAT = 1
_REFS = "snapshot/"
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")
_ID = re.compile(r"[0-9a-f]{16}")
_JUST_USED_SECONDS = 3600  # not pruned for size this soon: whoever took it is about to use it
_USE_PRECISION_SECONDS = 60  # so that most starts from a snapshot write nothing
_MAX_NAMED = 10


class SnapshotRecord(NamedTuple):
    id: str
    name: str | None
    created: float
    size: int  # bytes that commands wrote; the image and the workspace as given do not count
    disk: DiskState
    sandbox: str | None  # the id of the sandbox that it was taken of
    hiding: str | None  # see `SavedDisk`
    omits_workspace: bool  # that sandbox had a workspace, which is not in `disk`

    @property
    def saved(self) -> SavedDisk:
        return SavedDisk(self.disk, self.id, self.hiding)

    def summary(self) -> dict[str, Any]:
        """What users are told of it, in JSON's types."""
        return {
            **{field: getattr(self, field) for field in ("id", "name", "created", "size")},
            "image": self.disk.image and self.disk.image.name,
            "workspace": self.disk.workspace,
            "sandbox": self.sandbox,
        }


def check_name(name: object) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise UsageError(
            f"{name!r:.80} cannot name a snapshot: use up to 63 letters, digits, '_', '.' and '-', "
            "starting with a letter or a digit"
        )
    if _ID.fullmatch(name):
        raise UsageError(f"{name!r} cannot name a snapshot, as it looks like an id; add a word")
    return name


def check_free(store: StateFolder, name: str) -> None:
    if _indexed(store, check_name(name)):
        raise _taken_error(name)


def create(
    store: StateFolder,
    disk: DiskState,
    name: str | None = None,
    *,
    sandbox: str | None = None,
    hiding: str | None = None,
    omits_workspace: bool = False,
    replace: bool = False,
) -> SnapshotRecord:
    """Keep `disk`, whose layers the caller has leased. With `replace`, take over a used name."""
    if name is not None:
        check_name(name) if replace else check_free(store, name)
    disk = disk._replace(origin=None)  # a sandbox that is made from it starts here
    size = store.layers.size({layer for each in disk.volumes.values() for layer in each.changes})
    record = SnapshotRecord(
        os.urandom(8).hex(), name, time.time(), size, disk, sandbox, hiding, omits_workspace
    )

    def index(db: sqlite3.Connection) -> None:
        if replace:
            db.execute("UPDATE snapshots SET name = NULL, used_at = ? WHERE name = ?", (now, name))
        db.execute("DELETE FROM snapshots WHERE id = ?", (record.id,))  # `reconcile` may have won
        db.execute("INSERT INTO snapshots VALUES (?, ?, ?)", (record.id, name, now))

    now, data = record.created, {**record._asdict(), "disk": disk.to_dict(), "format": FORMAT}
    store.layers.set_ref(_REFS + record.id, disk.layers, data)
    try:
        store.db.write(index)
    except BaseException as error:
        store.layers.drop_ref(_REFS + record.id)
        if name and isinstance(error, sqlite3.IntegrityError):
            raise _taken_error(name) from None
        raise
    return record


def read_write_error(workspace: str) -> UsageError:
    return UsageError(
        f"the workspace {workspace!r} is read-write, so its files are the host's and no snapshot "
        'or fork can have them. Set filesystem.workspace to "overlay" (--overlay), or leave it '
        "out with workspace=False (--without-workspace)."
    )


def _taken_error(name: str) -> UsageError:
    return UsageError(
        f"a snapshot named {name!r} exists already. Choose another name, remove it with `fumehood "
        f"snapshot rm {name}`, or move the name with replace=True (--replace)."
    )


def find(store: StateFolder, key: str) -> SnapshotRecord:
    """Return the snapshot with this name or id, or raise UsageError."""
    if record := _indexed(store, key):
        return record
    reconcile(store)
    if record := _indexed(store, key):
        return record
    rows = store.db.query("SELECT name FROM snapshots WHERE name NOT NULL ORDER BY used_at DESC")
    known = f"It has {short_list([name for (name,) in rows], _MAX_NAMED)}. " if rows else ""
    raise UsageError(
        f"there is no snapshot {key!r:.80} in {store.path}: it was never taken, was removed, or "
        f"had no name and expired. {known}`fumehood snapshot ls` lists them."
    )


def pin(store: StateFolder, key: str, lease: "Lease") -> SnapshotRecord:
    """Find a snapshot, and keep its files for as long as `lease`, even if it is removed."""
    record, now = find(store, key), time.time()
    try:
        lease.add(record.disk.layers)
    except StateError:
        find(store, record.id)  # says so, if it was removed just now
        raise
    stale = (record.id, now - _USE_PRECISION_SECONDS)
    if store.db.query("SELECT 1 FROM snapshots WHERE id = ? AND used_at < ?", *stale):
        note = "UPDATE snapshots SET used_at = ? WHERE id = ?"
        store.db.write(lambda db: db.execute(note, (now, record.id)))
    return record


def pinned(store: StateFolder, settings: Settings, lease: "Lease") -> Settings:
    """The settings with their snapshot looked up, and its files kept for as long as `lease`."""
    if isinstance(settings.snapshot, str):
        return settings._replace(snapshot=pin(store, settings.snapshot, lease).saved)
    if settings.snapshot:
        lease.add(settings.snapshot.disk.layers)
    return settings


def select(store: StateFolder) -> list[SnapshotRecord]:
    """Every snapshot, the oldest first."""
    reconcile(store)
    rows = store.db.query("SELECT id, name FROM snapshots")
    found = filter(None, (_read(store, *row) for row in rows))
    return sorted(found, key=lambda record: record.created)


def remove(store: StateFolder, snapshot_id: str, cause: str = "removed by request") -> None:
    """Remove a snapshot, if it is still there. `LayerStore.collect` then frees its files."""
    # Imported late, so that a lookup starts faster.
    from fumehood.state.audit.log import stamped  # noqa: PLC0415

    if record := _indexed(store, snapshot_id):
        store.layers.drop_ref(_REFS + record.id)
        _forget(store, [record.id])
        fields = {"snapshot": record.id, "snapshot_name": record.name, "cause": cause}
        entry = stamped("snapshot_removed", sandbox=record.sandbox, scope=None, **fields)
        store.audit_log.append_eventually([entry])


def prune(store: StateFolder, keep_for: float | None, keep_size: int | None) -> int:
    """Remove the unnamed snapshots that are past their retention, and return how many."""
    reconcile(store)
    rows = store.db.query("SELECT id, used_at FROM snapshots WHERE name IS NULL ORDER BY 2 DESC")
    if not rows:
        return 0
    refs = {ref.name: ref for ref in store.layers.refs()}
    unnamed = [(refs.pop(_REFS + key), used_at) for key, used_at in rows if _REFS + key in refs]
    # Layers that something else keeps cost an unnamed snapshot nothing.
    kept = {layer for ref in refs.values() for layer in ref.layers}
    running = {key for (key,) in store.db.query("SELECT id FROM sandboxes")}
    total, removed, now = 0, 0, time.time()
    for ref, used_at in unnamed:
        size, idle = store.layers.size(set(ref.layers) - kept), now - used_at
        is_old = keep_for is not None and idle > keep_for
        is_over = keep_size is not None and size and total + size > keep_size
        is_wanted = idle < _JUST_USED_SECONDS or ref.data["sandbox"] in running
        if is_old or (is_over and not is_wanted):
            remove(store, ref.data["id"], "past keep_for" if is_old else "past keep_size")
            removed += 1
        else:
            kept.update(ref.layers)
            total += size
    return removed


def reconcile(store: StateFolder) -> None:
    """Give every snapshot a row, and delete the rows of those that are gone."""
    # Rows before refs, so that a snapshot that is being taken never looks like one that is gone.
    indexed = {key for (key,) in store.db.query("SELECT id FROM snapshots")}
    stored = {ref.data["id"]: ref.data for ref in store.layers.refs(_REFS)}
    missing = [data for key, data in stored.items() if key not in indexed]

    def index(db: sqlite3.Connection) -> None:
        for data in sorted(missing, key=lambda data: -data["created"]):
            for name in (data["name"], None):  # unnamed, if another has the name by now
                row = (data["id"], name, data["created"])
                db.execute("INSERT OR IGNORE INTO snapshots VALUES (?, ?, ?)", row)

    if gone := indexed - stored.keys():
        _forget(store, list(gone))
    if missing:
        store.db.write(index, use_reserve=True)


def _indexed(store: StateFolder, key: str) -> SnapshotRecord | None:
    if not _NAME.fullmatch(key):
        return None
    for row in store.db.query("SELECT id, name FROM snapshots WHERE id = ? OR name = ?", key, key):
        if record := _read(store, *row):
            return record
        _forget(store, [row[0]])
    return None


def _read(store: StateFolder, snapshot_id: str, name: str | None) -> SnapshotRecord | None:
    if not (ref := store.layers.ref(_REFS + snapshot_id)):
        return None
    if ref.data["format"] > FORMAT:
        raise StateError(f"a newer fumehood took the snapshot {name or snapshot_id}; upgrade")
    fields = {field: ref.data[field] for field in SnapshotRecord._fields}
    return SnapshotRecord(**fields)._replace(name=name, disk=DiskState.from_dict(fields["disk"]))


def _forget(store: StateFolder, ids: list[str]) -> None:
    rows = [(key,) for key in ids]
    delete = "DELETE FROM snapshots WHERE id = ?"
    store.db.write(lambda db: db.executemany(delete, rows), use_reserve=True)
