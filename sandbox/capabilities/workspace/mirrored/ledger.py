"""What each side of a mirror had when they last agreed, and so what has changed since."""

import re
from collections.abc import Iterable

from fumehood.capabilities.files.entries import Entry
from fumehood.capabilities.workspace.manifest import same
from fumehood.capabilities.workspace.states import is_placeholder
from fumehood.runtimes.hostfs.subtrees import Subtrees

# Git's locks, and files on their way in. Each belongs to a program on its own side.
_TRANSIENT = re.compile(r"(?s)(.*/)?(\.git/.*\.lock|\.fumehood-[0-9a-f]{12})")


class Side:
    """One side's entries, by name."""

    def __init__(self, left_out: frozenset[str], prefix: str) -> None:
        """`prefix` is ".git/" for a folder that lies in git's data, and otherwise empty."""
        self.agreed: dict[str, Entry] = {}
        self._left_out = Subtrees(map(str.casefold, left_out))  # as the host may ignore case
        self._prefix = prefix

    def agree(self, name: str, entry: Entry | None) -> None:
        if entry:
            self.agreed[name] = entry
        else:
            self.agreed.pop(name, None)

    def changes(self, listing: Iterable[Entry]) -> dict[str, Entry | None]:
        """What lies in a folder that cannot be listed is taken to be as it was."""
        now = {entry.name: entry for entry in listing if entry.name}
        changed: dict[str, Entry | None] = {
            name: None if entry.kind == "other" or is_placeholder(entry) else entry
            for name, entry in now.items()
            if entry.mode and entry != (old := self.agreed.get(name)) and not same(entry, old)
        }
        changed |= dict.fromkeys(self.agreed.keys() - now.keys())
        if not changed:
            return {}
        unreadable = Subtrees(name for name, entry in now.items() if entry.error)
        return {
            name: entry
            for name, entry in sorted(changed.items())
            if (entry or name in self.agreed)
            and not _TRANSIENT.fullmatch(self._prefix + name)
            and name.casefold() not in self._left_out
            and not unreadable.contains_parent_of(name)
        }
