"""What a workspace held at the start, or when changes were last applied."""

import contextlib
import os
import shutil
import threading
from collections.abc import Iterable
from pathlib import Path

from fumehood.base.file_errors import file_error
from fumehood.capabilities.files.beneath import Beneath
from fumehood.capabilities.files.entries import MAX_ENTRIES, Entry
from fumehood.policies.errors import StartError
from fumehood.runtimes.hostfs.subtrees import Subtrees

CLOCK_TICK = 0.011  # two writes within one may leave the same time on a file


def same(one: Entry | None, other: Entry | None) -> bool:
    """Whether nothing was done to a path between two looks. No command can set its ctime."""
    if one is None or other is None:
        return one is other
    if one.kind == "directory":
        return one.mode == other.mode
    return _stamp(one) == _stamp(other)


def _stamp(entry: Entry) -> tuple[int, ...]:
    return entry.mode, entry.size, entry.modified_ns, entry.changed_ns


def original_at(folder: str | Path, entry: Entry) -> str:
    return f"{folder}/{entry.inode}-{entry.changed_ns}"


class Manifest:
    def __init__(self, root: str, leave_out: Iterable[str]) -> None:
        self.root, self.leave_out = root, frozenset(leave_out)
        self.host: dict[str, Entry] = {}
        with Beneath(root) as tree:
            for entry in tree.walk(self.leave_out):
                self.host[entry.name] = entry
                if len(self.host) >= MAX_ENTRIES:
                    raise StartError(
                        f"the workspace has over {MAX_ENTRIES} entries, too many to track. "
                        "Use a smaller one, or hide its large folders (filesystem.hide)."
                    )
        self.inside = dict(self.host)
        self._lock = threading.Lock()  # each call has a worker of its own

    def keep_originals(self, folder: Path) -> None:
        """For a workspace that is written in place. Git's own data is never compared."""
        folder.mkdir(parents=True)
        with Beneath(self.root) as tree:
            for entry in self.host.values():
                if entry.kind == "file" and "/.git/" not in f"/{entry.name}":
                    with (
                        contextlib.suppress(PermissionError, FileNotFoundError),
                        tree.open(entry.name) as source,
                        open(original_at(folder, entry), "wb") as copy,
                    ):
                        shutil.copyfileobj(source, copy)

    def suspects(self, listing: list[Entry]) -> list[tuple[str, Entry | None, Entry | None]]:
        """For each path that was touched: its name, its entry now, and the host's at the start."""
        with self._lock:
            return self._suspects(listing)

    def _suspects(self, listing: list[Entry]) -> list[tuple[str, Entry | None, Entry | None]]:
        now = {entry.name: entry for entry in listing if entry.name}
        unreadable = [entry for entry in listing if entry.error]
        skipped = Subtrees((*self.leave_out, *(entry.name for entry in unreadable)))
        for entry in unreadable:
            if entry.name in self.leave_out or skipped.contains_parent_of(entry.name):
                continue
            if entry.mode and not same(entry, self.inside.get(entry.name)):
                advice = "make it readable in the sandbox (chmod u+rx), or remove it"
                why = f"{os.strerror(entry.error)}, so its changes are unknown; {advice}"
                raise file_error(entry.error, entry.name, why)
        touched = [name for name, entry in now.items() if not same(entry, self.inside.get(name))]
        touched += self.inside.keys() - now.keys()
        return [
            (name, now.get(name), self.host.get(name))
            for name in sorted(touched)
            if name not in skipped
        ]

    def settle(self, paths: Iterable[tuple[str, Entry | None, Entry | None]]) -> None:
        """Note that these paths are alike on both sides, with these entries inside and out."""
        with self._lock:
            for name, inside, host in paths:
                for table, entry in ((self.inside, inside), (self.host, host)):
                    if entry:
                        table[name] = entry
                    else:
                        table.pop(name, None)
