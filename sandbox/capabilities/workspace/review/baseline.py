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
from fumehood.capabilities.workspace.host_files.stamps import is_unchanged
from fumehood.policies.errors import StartError
from fumehood.runtimes.hostfs.subtrees import Subtrees


def original_at(folder: str | Path, entry: Entry) -> str:
    """Where `keep_originals` put the copy of a file."""
    return f"{folder}/{entry.inode}-{entry.changed_ns}"


class Baseline:
    """Each path's entry on the host and in the sandbox, when the two last agreed."""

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
        """Copy the files of a workspace that is written in place, except git's own data."""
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

    def candidates(self, listing: list[Entry]) -> list[tuple[str, Entry | None, Entry | None]]:
        """Return `(name, entry inside, host's baseline entry)` for each path that may differ."""
        with self._lock:
            return self._candidates(listing)

    def _candidates(self, listing: list[Entry]) -> list[tuple[str, Entry | None, Entry | None]]:
        now = {entry.name: entry for entry in listing if entry.name}
        unreadable = [entry for entry in listing if entry.error]
        skipped = Subtrees((*self.leave_out, *(entry.name for entry in unreadable)))
        for entry in unreadable:
            if entry.name in self.leave_out or skipped.contains_parent_of(entry.name):
                continue
            if entry.mode and not is_unchanged(entry, self.inside.get(entry.name)):
                advice = "make it readable in the sandbox (chmod u+rx), or remove it"
                why = f"{os.strerror(entry.error)}, so its changes are unknown; {advice}"
                raise file_error(entry.error, entry.name, why)
        touched = [
            name for name, entry in now.items() if not is_unchanged(entry, self.inside.get(name))
        ]
        touched += self.inside.keys() - now.keys()
        return [
            (name, now.get(name), self.host.get(name))
            for name in sorted(touched)
            if name not in skipped
        ]

    def update(self, paths: Iterable[tuple[str, Entry | None, Entry | None]]) -> None:
        """Record that these paths now match on both sides, given as `(name, inside, host)`."""
        with self._lock:
            for name, inside, host in paths:
                for table, entry in ((self.inside, inside), (self.host, host)):
                    if entry:
                        table[name] = entry
                    else:
                        table.pop(name, None)
