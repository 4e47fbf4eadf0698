"""Messages about a command's writes, for its result's `blocked`. Workers add, and the hub takes."""

import threading
from typing import NamedTuple

from fumehood.base.results import Blocked
from fumehood.policies.escaping import printable

MAX_NAMED = 100  # in one result
_MAX_REMEMBERED = 1000  # reported notices kept for commands that are still running
_MAX_WAITING = 10_000  # further ones are only counted, to bound the hub's work


class _Notice(NamedTuple):
    blocked: Blocked
    number: int
    is_reported: bool


class Notices:
    """One sandbox's notices. Each has a key, usually a path, and a number that only rises."""

    def __init__(self, workspace: str | None) -> None:
        self._workspace = workspace
        self._lock = threading.Lock()
        self._notices: dict[str, _Notice] = {}
        self._left_out = 0
        self.count = 0

    def add(self, key: str, kind: str, target: str, setting: str = "filesystem.write") -> None:
        """Add a notice, in place of any with this key. The untrusted target is escaped."""
        blocked = Blocked(kind, printable(target), setting)
        with self._lock:
            self.count += 1
            self._notices.pop(key, None)
            if len(self._notices) < _MAX_WAITING:
                self._notices[key] = _Notice(blocked, self.count, False)
            else:
                self._left_out += 1

    def add_path(self, root: str, name: str, kind: str, remark: str = "") -> None:
        """Name a path in the next result, relative to the workspace if it lies there."""
        path = f"{root}/{name}"
        shown = path.removeprefix(f"{self._workspace}/") if self._workspace else path
        setting = "filesystem.write" if kind == "protected" else "filesystem.workspace"
        self.add(path, kind, f"{shown} {remark}" if remark else shown, setting)

    def withdraw(self, key: str) -> None:
        with self._lock:
            self._notices.pop(key, None)

    def take(self, since: int) -> tuple[list[Blocked], list[Blocked]]:
        """Return the notices for a command that began at count `since`, and the unreported ones."""
        if not self._notices:
            return [], []
        with self._lock:
            relevant = {
                k: n for k, n in self._notices.items() if n.number > since or not n.is_reported
            }
            self._notices.update({key: n._replace(is_reported=True) for key, n in relevant.items()})
            for key in list(self._notices)[:-_MAX_REMEMBERED]:
                del self._notices[key]
            left_out, self._left_out = self._left_out, 0
        named = [notice.blocked for notice in relevant.values()]
        if len(named) > MAX_NAMED:
            more = f"and {len(named) + left_out - MAX_NAMED} more"
            named[MAX_NAMED:] = [Blocked("protected", more, "filesystem.write")]
        return named, [notice.blocked for notice in relevant.values() if not notice.is_reported]
