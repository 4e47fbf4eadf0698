"""Measures every running sandbox and command, as plain data."""

import contextlib
import time
from collections.abc import Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fumehood.api.routing import remote_stub
from fumehood.base.hub.blocking import run_blocking
from fumehood.cli.sandboxes import summary_of
from fumehood.cli.top.refusals import RefusalFollower
from fumehood.policies.errors import FumehoodError
from fumehood.state.folder import StateFolder
from fumehood.state.registry import processes, sandboxes
from fumehood.state.registry.sandboxes import SandboxRecord

MOST_REFUSALS = 10
MOST_MEASURED = 20  # commands in one sandbox; the others are only listed
_ANSWER_SECONDS = 1.0  # a suspended or busy holder must not freeze the view
_THREADS = 16
_MEASURES = ("cpu_percent", "memory_bytes", "processes")

Row = dict[str, Any]
Usage = Sequence[float | None]  # CPU seconds, bytes of memory, and processes


class Sampler:
    """A CPU's share is measured between two samples, so the first has none."""

    def __init__(self, store: StateFolder, keys: Sequence[str]) -> None:
        """`keys` are the names or ids of the sandboxes to show. With none, all are shown."""
        self._store, self._keys = store, set(keys)
        self._refusals = RefusalFollower(store.audit_log.folder)
        self._names: dict[str, str | None] = {}  # by id, also of those that have ended since
        self._before: dict[str | int, tuple[float, float]] = {}  # a moment, and CPU seconds by then
        self._now: dict[str | int, tuple[float, float]] = {}

    def sample(self) -> Row:
        self._before, self._now = self._now, {}
        records = sandboxes.select(self._store.db)
        records = [r for r in records if not self._keys or self._keys & {r.id, r.name}]
        self._names |= {record.id: record.name for record in records}
        commands: dict[str | None, list[Row]] = {record.id: [] for record in records}
        for info in processes.running(self._store.db):
            row = {"pid": info.pid, "command": info.command, "started_at": info.started_at}
            commands.get(info.sandbox_id, []).append(row)
        with ThreadPoolExecutor(_THREADS) as pool:
            rows = list(
                pool.map(lambda record: self._measured(record, commands[record.id]), records)
            )
        refusals = [
            each._asdict() | {"sandbox": self._names.get(each.sandbox_id)}
            for each in self._refusals.latest()
            if not self._keys or each.sandbox_id in self._names
        ]
        return {"time": time.time(), "sandboxes": rows, "refusals": refusals[:MOST_REFUSALS]}

    def _measured(self, record: SandboxRecord, commands: list[Row]) -> Row:
        summary = summary_of(record, len(commands))
        row = {key: summary.get(key) for key in ("name", "id", "status", "runtime", "created_at")}
        for each in (row, *commands):
            each |= dict.fromkeys(("cpu_seconds", *_MEASURES))
        if row["status"] == "running":
            stub = remote_stub(self._store, record, _ANSWER_SECONDS)
            with contextlib.suppress(FumehoodError):  # it has just ended, or does not answer
                row |= self._usage(record.id, stub.holder.totals())
                for each in commands[:MOST_MEASURED]:
                    each |= self._usage(each["pid"], stub.holder.measure(pid=each["pid"]))
                if row["cpu_seconds"] is None or row["memory_bytes"] is None:
                    _add_up(row, commands)
            stub.disconnect()
        return row | {"commands": commands}

    def _usage(self, key: str | int, call: Coroutine[Any, Any, Usage | None]) -> Row:
        seconds, memory, count = run_blocking(call) or (None, None, None)
        row = {"cpu_seconds": seconds, "memory_bytes": memory, "processes": count}
        if seconds is not None:
            self._now[key] = moment, _ = time.monotonic(), seconds
            if before := self._before.get(key):
                share = max(0, seconds - before[1]) / (moment - before[0])
                row["cpu_percent"] = round(100 * share, 1)
        return row


def _add_up(row: Row, commands: list[Row]) -> None:
    """A sandbox with no cgroup of its own has no totals, so its commands' sums stand in."""
    for key in _MEASURES:
        values = [each[key] for each in commands]
        if row[key] is None and None not in values:
            row[key] = round(sum(values), 1)
