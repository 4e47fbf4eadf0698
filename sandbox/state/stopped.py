"""Sandboxes that no longer run, but whose files are kept. Every function here blocks.

Each is one ref in the layer store, which is synced and says all about it. A holder writes the ref
when its sandbox starts, so that the settings outlive a crash, and again when it ends.
"""

import contextlib
import fcntl
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from fumehood.base.settings.resolved import Settings
from fumehood.base.settings.stored import load_settings
from fumehood.policies.disk import DiskState
from fumehood.policies.errors import StateError
from fumehood.runtimes.host.locks import LockWaiter
from fumehood.state.folder import StateFolder
from fumehood.state.registry import sandboxes

FORMAT = 1
_REFS = "stopped/"
_JUST_REMOVED_SECONDS = 24 * 3600  # not pruned for size this soon

# A stopped sandbox has all its files. A removed one has only its workspace's unapplied work.
Status = Literal["running", "stopped", "removed"]


class StoppedRecord(NamedTuple):
    id: str
    name: str | None  # the one that it ran under
    status: Status
    disk: DiskState
    stored_settings: dict[str, Any]
    details: dict[str, Any]  # those of its registry row
    created_at: float
    stopped_at: float
    has_name: bool = True  # False once another sandbox has taken the name
    cause: str = ""
    loss: str | None = None  # what did not survive a crash, or may not have, in words for the user
    unsaved_site: str | None = None  # the container's folder, while that has what it wrote
    forwards: tuple[tuple[int, int, bool], ...] = ()  # `port`, `host_port` and `all_users` of each

    @property
    def key(self) -> str:
        """What commands call it."""
        return self.name if self.name and self.has_name and self.status == "stopped" else self.id

    @property
    def settings(self) -> Settings:
        """Its settings, with no values in `environment.set`."""
        return load_settings(self.stored_settings)

    @property
    def expires_at(self) -> float | None:
        """By its own settings, so that no other program's shorten what its user was told."""
        keep = self.stored_settings["keep_stopped_for" if self.status == "stopped" else "keep_for"]
        return None if keep is None else float(self.stopped_at + keep)

    def summary(self) -> dict[str, Any]:
        """What users are told of it, in JSON's types."""
        return {
            "name": None if self.key == self.id else self.name,
            "id": self.id,
            "status": self.status,
            "processes": 0,
            "created_at": self.created_at,
            "holder_pid": None,
            **self.details,
            "last_name": self.name,
            **{key: getattr(self, key) for key in ("stopped_at", "expires_at", "cause", "loss")},
        }

    def kept_until(self) -> str:
        if self.expires_at is None:
            return "until it is removed"
        return time.strftime("until %Y-%m-%d %H:%M", time.localtime(self.expires_at))

    def advice(self) -> str:
        """Say what has become of it, and how to get at its files."""
        key, who = self.key, f"the sandbox {self.name or self.id!r}"
        if self.status == "stopped":
            return (
                f"{who} is stopped ({self.cause}). Its files are kept {self.kept_until()}: "
                f"`fumehood start {key}` starts it again, and `fumehood rm {key}` removes it."
            )
        return (
            f"{who} has ended with changes that were not applied. They are kept "
            f"{self.kept_until()}: `fumehood diff {key}` shows them, `fumehood apply {key}` "
            f"applies them, and `fumehood rm --discard {key}` discards them."
        )


def save(store: StateFolder, record: StoppedRecord) -> None:
    """Write a record, whose layers the caller has leased."""
    data = {**record._asdict(), "disk": record.disk.to_dict(), "format": FORMAT}
    store.layers.set_ref(_REFS + record.id, record.disk.layers, data)


def update(
    store: StateFolder, sandbox_id: str, change: Callable[[StoppedRecord], StoppedRecord]
) -> StoppedRecord | None:
    """Change a record, unless it has gone."""
    with locked(store.path):
        if record := read(store, sandbox_id):
            save(store, record := change(record))
        return record


def drop(store: StateFolder, sandbox_id: str) -> None:
    """Forget a record. `LayerStore.collect` then frees its files."""
    with locked(store.path):
        store.layers.drop_ref(_REFS + sandbox_id)


def add_applied(store: StateFolder, sandbox_id: str, layer: str) -> None:
    """Note that a layer, which the caller has leased, has been written to the host."""
    with store.layers.lease() as lease:

        def extended(record: StoppedRecord) -> StoppedRecord:
            applied = store.layers.extend(lease, record.disk.applied, layer)
            return record._replace(disk=record.disk._replace(applied=applied))

        update(store, sandbox_id, extended)


def read(store: StateFolder, sandbox_id: str) -> StoppedRecord | None:
    ref = store.layers.ref(_REFS + sandbox_id)
    return _decode(ref.data) if ref else None


def select(store: StateFolder, running: bool = False) -> list[StoppedRecord]:
    """The stopped and removed sandboxes, or else the running ones. The last to stop comes last."""
    found = (_decode(ref.data) for ref in store.layers.refs(_REFS))
    chosen = (record for record in found if (record.status == "running") == running)
    return sorted(chosen, key=lambda record: record.stopped_at)


def find(store: StateFolder, key: str) -> StoppedRecord | None:
    """Find one by its id or name. A removed one answers to its name while nothing else has that."""
    records = select(store)[::-1]
    found = [record for record in records if record.id == key]
    if not found and not sandboxes.select(store.db, "name = ?", key):
        found = [record for record in records if record.name == key and record.has_name]
    return found[0] if found else None


def release_name(store: StateFolder, name: str) -> None:
    """Leave those that had this name with only their ids."""
    for record in select(store):
        if record.name == name and record.has_name:
            update(store, record.id, lambda old: old._replace(has_name=False))


def past_retention(store: StateFolder) -> Iterator[tuple[StoppedRecord, str]]:
    """Yield the records that are due to go, each with the setting that says so."""
    total, now = 0, time.time()
    for record in reversed(select(store)):
        is_removed = record.status == "removed"
        if record.expires_at is not None and record.expires_at < now:
            yield record, "keep_for" if is_removed else "keep_stopped_for"
        elif is_removed and (limit := record.stored_settings["keep_size"]):
            work = record.disk.volumes.get(record.disk.workspace or "")
            size = store.layers.size(work.changes) if work else 0
            if total + size > limit and now - record.stopped_at > _JUST_REMOVED_SECONDS:
                yield record, "keep_size"
            else:
                total += size


def audit(store: StateFolder, event: str, record: StoppedRecord, **fields: Any) -> None:
    # Imported late, so that `ls` starts faster.
    from fumehood.state.audit.log import stamped  # noqa: PLC0415

    origin = {"sandbox": record.id, "scope": sandboxes.own_scope(record.id)}
    store.audit_log.append_eventually([stamped(event, **origin, **fields)])


def _decode(data: Any) -> StoppedRecord:
    if data["format"] > FORMAT:
        raise StateError(f"a newer fumehood stopped the sandbox {data['id']}; upgrade")
    record = StoppedRecord(**{field: data[field] for field in StoppedRecord._fields})
    forwards = tuple(map(tuple, data["forwards"]))
    return record._replace(disk=DiskState.from_dict(data["disk"]), forwards=forwards)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Lock the folder itself, which takes no space on a full disk."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for _ in LockWaiter(f"the folder {folder}", [str(folder)], is_brief=False).attempts():
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
        yield
    finally:
        os.close(descriptor)
