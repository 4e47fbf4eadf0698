"""What each side of a mirror had when they last agreed, and so what has changed since."""

import re
from collections.abc import Iterable

from fumehood.capabilities.files.entries import Entry
from fumehood.capabilities.workspace.host_files.stamps import is_unchanged
from fumehood.capabilities.workspace.host_files.states import is_placeholder
from fumehood.capabilities.workspace.host_files.writing import TEMPORARY_NAME
from fumehood.runtimes.hostfs.subtrees import Subtrees

# Git's locks and our temporary files. They are not synced: each is in use on its own side.
_TRANSIENT = re.compile(rf"(?s)(.*/)?(\.git/.*\.lock|{TEMPORARY_NAME})")


class Snapshot:
    """The entries that the host, or the private copy, had at the last sync."""

    def __init__(self, left_out: frozenset[str], prefix: str) -> None:
        """`prefix` is ".git/" for a folder that lies in git's data, and otherwise empty."""
        self.entries: dict[str, Entry] = {}
        self._left_out = Subtrees(map(str.casefold, left_out))  # as the host may ignore case
        self._prefix = prefix

    def record(self, name: str, entry: Entry | None) -> None:
        if entry:
            self.entries[name] = entry
        else:
            self.entries.pop(name, None)

    def changes(self, listing: Iterable[Entry]) -> dict[str, Entry | None]:
        """What differs in a new listing. The inside of an unreadable folder counts as unchanged."""
        now = {entry.name: entry for entry in listing if entry.name}
        changed: dict[str, Entry | None] = {
            name: None if entry.kind == "other" or is_placeholder(entry) else entry
            for name, entry in now.items()
            if entry.mode
            and entry != (old := self.entries.get(name))
            and not is_unchanged(entry, old)
        }
        changed |= dict.fromkeys(self.entries.keys() - now.keys())
        if not changed:
            return {}
        unreadable = Subtrees(name for name, entry in now.items() if entry.error)
        return {
            name: entry
            for name, entry in sorted(changed.items())
            if (entry or name in self.entries)
            and not _TRANSIENT.fullmatch(self._prefix + name)
            and name.casefold() not in self._left_out
            and not unreadable.contains_parent_of(name)
        }
