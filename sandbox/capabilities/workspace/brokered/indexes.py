"""Keeps the stat data in git's index correct, both inside the sandbox and on the host.

The index knows each file by its inode, ctime and owner. Where those differ, git takes the file for
edited: `git merge --abort` refuses, and `git status` reads it again. This work only saves git a
refresh, so an index that is locked or damaged is left alone.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from functools import partial

from fumehood.capabilities.workspace.brokered.mounts import Mounts, identity
from fumehood.capabilities.workspace.held.gate import Gate
from fumehood.capabilities.workspace.held.own_tips import Checkout
from fumehood.capabilities.workspace.held.shared_folders import SharedFolders
from fumehood.capabilities.workspace.host_files import states, writing
from fumehood.capabilities.workspace.host_files.stamps import is_unchanged, stamp_of
from fumehood.capabilities.workspace.protection.roles import in_git_data
from fumehood.policies.paths import within
from fumehood.runtimes.git import repository
from fumehood.runtimes.git.index_file import DamagedIndexError, IndexFile, Stamp


def note_written(shared: SharedFolders, written: dict[str, tuple[Stamp, Stamp]]) -> None:
    """Update the index for files written through, given the stamps of each shadow and its copy."""
    written = {path: stamps for path, stamps in written.items() if not in_git_data(path)}
    copies = {shadow.as_recorded(): host for shadow, host in written.values()}
    for checkout in filter(None, set(map(Checkout.holding, written))):
        if gate := shared.gate_holding(path := f"{checkout.folder}/index"):
            _rewrite(gate, path, lambda index: index.for_copies(copies, None))


def _rewrite(gate: Gate, path: str, change: Callable[[IndexFile], bytes]) -> None:
    name = path[len(gate.root) + 1 :]
    with contextlib.suppress(OSError, DamagedIndexError):
        entry = gate.tree.entry(name)
        if not entry or not (old := states.state_of(gate.tree, entry)) or not old.is_file:
            return
        if (new := change(IndexFile(old.content))) != old.content:
            with gate.git_lock(name):
                if is_unchanged(entry, gate.tree.entry(name)):
                    # Keep its time: git compares that with each file's to find racy entries.
                    writing.put(gate.tree, name, old.mode, [new], entry.modified_ns)


class IndexOwners:
    """Translates the owner in git's indexes, for root, whose files have another owner inside.

    Before git runs inside, a copy with that owner is mounted over each index. An index that git
    inside has written gets the host's owner back.
    """

    def __init__(self, shared: SharedFolders, mounts: Mounts) -> None:
        self._shared, self._mounts = shared, mounts
        self._inside = (shared.spec.user.uid, shared.spec.user.gid)
        owners = {root: os.stat(root) for root in shared.gates if os.geteuid() == 0}
        self._owners = {
            root: (owner.st_uid, owner.st_gid)
            for root, owner in owners.items()
            if (owner.st_uid, owner.st_gid) != self._inside
        }
        self._stamps: dict[str, object] = {}  # each index's stamp when git last ran inside
        self._has_run = False
        self._covers: dict[str, str] = {}

    @property
    def are_needed(self) -> bool:
        return bool(self._owners)

    def _changed(self) -> Iterator[tuple[Gate, str]]:
        folders = {os.path.dirname(config) for config in self._shared.git_configs}
        if workspace := self._shared.spec.workspace:
            folders.update(filter(None, [repository.git_folder(workspace.path)]))
        for path in (f"{folder}/index" for folder in folders):
            gate = self._shared.gate_holding(path)
            if gate and gate.root in self._owners and self._stamps.get(path) != stamp_of(path):
                yield gate, path

    def cover(self) -> None:
        self._has_run = True
        for gate, path in self._changed():
            self.uncover(path)
            self._stamps[path] = stamp_of(path)
            with contextlib.suppress(OSError, DamagedIndexError):
                entry = gate.tree.entry(path[len(gate.root) + 1 :])
                if not entry or not (own := states.state_of(gate.tree, entry)) or not own.is_file:
                    continue
                shown = IndexFile(own.content).for_owner(self._owners[gate.root], self._inside)
                if shown != own.content:
                    file = self._mounts.create(own._replace(content=shown), entry.modified_ns)
                    self._covers[path] = file
                    self._mounts.add("cover", self._mounts.path(file), path)
                    self._flush_unless_saved(path)

    def _flush_unless_saved(self, path: str) -> None:
        """Mount the copy, and unmount it if the user's git has replaced the index meanwhile."""
        self._mounts.flush()
        if self._stamps[path] != stamp_of(path):
            self.uncover(path)

    def uncover(self, top: str) -> None:
        """Unmount the copies of the indexes at or below `top`, which a command is to change."""
        for path in [path for path in self._covers if within(path, top)]:
            file = self._covers.pop(path)
            self._stamps.pop(path, None)
            if self._mounts.identity_in_view(path) == identity(self._mounts.path(file)):
                self._mounts.add("uncover", path)
            self._mounts.discard(file)

    def restore_owners(self) -> None:
        for gate, path in self._changed() if self._has_run else ():
            owner = self._owners[gate.root]
            _rewrite(gate, path, partial(IndexFile.for_owner, old=self._inside, new=owner))
