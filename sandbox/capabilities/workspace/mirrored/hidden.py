"""What the private copy has in place of hidden files. None of it ever crosses to the host."""

import os
import stat

from fumehood.capabilities.files.entries import Entry
from fumehood.capabilities.workspace.held.gate import Gate
from fumehood.capabilities.workspace.held.shared_folders import SharedFolders
from fumehood.capabilities.workspace.host_files.stamps import is_unchanged
from fumehood.capabilities.workspace.host_files.states import FileState
from fumehood.capabilities.workspace.mirrored.snapshot import Snapshot
from fumehood.capabilities.workspace.stand_ins import StandIns
from fumehood.runtimes.hostfs.subtrees import all_parents


class HiddenCopies:
    """The stand-ins in one private copy.

    Each is read-only, so that a write fails while git can still replace a tracked one. In a
    checkout, a hidden file that git does not track is left out altogether.
    """

    def __init__(self, shared: SharedFolders, gate: Gate, target: str, inside: Snapshot) -> None:
        self._shared, self._inside = shared, inside
        self._tracked = StandIns(shared.spec, gate.root, target, shared.reader)
        prefix = f"{target}/"
        names = {p.removeprefix(prefix) for p in shared.spec.hidden if p.startswith(prefix)}
        self._absent = self._tracked.untracked(names)
        names -= self._absent
        names -= {*self._tracked.states, *all_parents(self._tracked.states)}
        self._empty = {
            name: FileState(stat.S_IFDIR | 0o555, b"")
            if os.path.isdir(f"{gate.root}/{name}")
            else FileState(stat.S_IFREG | 0o444, b"")
            for name in names
        }
        # The stand-ins that the copy lacks, or has in a stale or changed form.
        self.unsent = {*self._empty, *self._tracked.states}
        # Untracked hidden names that a command created, to be deleted.
        self.unwanted: set[str] = set()

    def due(self, listing: dict[str, Entry]) -> dict[str, FileState]:
        """Return the stand-ins that must be sent to the copy, to replace whatever is there."""
        self.unsent.update(self._tracked.refresh())
        for name in self.unsent:
            self._inside.record(name, listing.get(name))
        states = {name: self._empty.get(name) or self._tracked.states[name] for name in self.unsent}
        return {name: state._replace(mode=state.mode & ~0o222) for name, state in states.items()}

    def report_writes(self, listing: dict[str, Entry]) -> None:
        """Report and undo writes to stand-ins, which a command can make after a chmod."""
        # Git has replaced these, so they are not reported.
        self.unsent.update(self._tracked.refresh())
        for name in self._absent.intersection(listing) - self.unwanted:
            self._inside.record(name, listing[name])
            self.unwanted.add(name)
            self._report(name)
        for name in {*self._empty, *self._tracked.states} - self.unsent:
            if not is_unchanged(now := listing.get(name), self._inside.entries.get(name)):
                self.unsent.add(name)
                if now and now.kind == "file" and now.size != self._size_of(name):
                    self._report(name)

    def _report(self, name: str) -> None:
        why = "is hidden, so what was written there is not kept"
        self._shared.notices.add(name, "hidden", f"{name} {why}", "filesystem.hide")

    def _size_of(self, name: str) -> int:
        return len((self._empty.get(name) or self._tracked.states[name]).content)
