"""Follows the audit log for refusals. Unlike a result, it has them while a command still runs."""

import contextlib
import os
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from fumehood.cli.checks import FOLDER_PREFIX
from fumehood.policies.hosts import Destination
from fumehood.state.audit import chain

MOST_READ_BYTES = 4 << 20  # of each file, at one look; what is older is passed over
_REMEMBERED = 1000
# A line with none of these is not parsed.
_MARKS = (b'"denied"', b'"allowed":false', b'"blocked":[{', FOLDER_PREFIX.encode())


class Refusal(NamedTuple):
    time: float
    sandbox_id: str
    kind: str
    target: str


class RefusalFollower:
    def __init__(self, audit_folder: str) -> None:
        self._folder = Path(audit_folder)
        self._offsets: dict[Path, int] = {}
        self._times: dict[tuple[str, str, str], float] = {}  # the oldest first
        self._probed: set[str] = set()  # by `policy verify`, which provokes refusals

    def latest(self) -> list[Refusal]:
        """Each refusal once, at the last time that it happened. The newest comes first."""
        for line in self._new_lines():
            if any(mark in line for mark in _MARKS) and (entry := chain.parse(line)):
                with contextlib.suppress(KeyError, TypeError, ValueError):  # `log --verify` tells
                    self._note(entry)
        self._times = dict(list(self._times.items())[-_REMEMBERED:])
        return [Refusal(time, *key) for key, time in reversed(self._times.items())]

    def _note(self, entry: dict[str, Any]) -> None:
        if Path(entry.get("workspace") or "").parent.name.startswith(FOLDER_PREFIX):
            self._probed.add(entry["sandbox"])
        for kind, target in () if entry["sandbox"] in self._probed else _refused_in(entry):
            key = (str(entry["sandbox"]), str(kind), str(target))
            if "blocked" in entry and key in self._times:  # an ending repeats what was logged
                continue
            self._times.pop(key, None)
            self._times[key] = datetime.fromisoformat(entry["time"]).timestamp()

    def _new_lines(self) -> Iterator[bytes]:
        for path in sorted(self._folder.glob("audit-*.jsonl"))[-2:]:
            with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
                size = file.seek(0, os.SEEK_END)
                start = file.seek(max(self._offsets.get(path, 0), size - MOST_READ_BYTES))
                whole = (data := file.read(MOST_READ_BYTES))[: data.rfind(b"\n") + 1]
                self._offsets[path] = start + len(whole)
                yield from whole.split(b"\n")


def _refused_in(entry: dict[str, Any]) -> list[tuple[object, object]]:
    if entry["event"] == "denied":
        return [(entry["kind"], entry["target"])]
    if entry["event"] == "connection" and not entry["allowed"]:
        host, port = entry["host"], entry.get("port")
        return [("host", Destination(host, port) if port else host)]
    return [(each["kind"], each["target"]) for each in entry.get("blocked", ())]
