"""Translates git's index between the two sides of a sandbox's mirrors.

The index knows each file by its inode and ctime, which differ in a copy. Left so, git would take
every file for edited: `git merge --abort` would refuse, and `git status` would read them all.
"""

import contextlib
import os
import posixpath
from collections.abc import Iterator

from fumehood.capabilities.files.entries import Entry
from fumehood.capabilities.workspace.host_files import states
from fumehood.capabilities.workspace.mirrored.snapshot import Snapshot
from fumehood.capabilities.workspace.protection import roles
from fumehood.capabilities.workspace.protection.roles import TreeView
from fumehood.runtimes.git.index_file import DamagedIndexError, IndexFile, Stamp


def is_index(view: TreeView, entry: Entry | None) -> bool:
    if not entry or entry.kind != "file" or entry.size > states.MAX_GUARDED_BYTES:
        return False
    folder, leaf = posixpath.split(entry.name)
    return leaf == "index" and roles.is_git_folder(view, folder)


class IndexTranslator:
    """Shared by all mirrors, since a worktree and its git folder may be in different ones."""

    def __init__(self, owner_inside: tuple[int, int]) -> None:
        self._owner_inside = owner_inside
        self.sides: list[tuple[Snapshot, Snapshot]] = []  # the host's, and the one inside

    def for_inside(self, index: bytes) -> bytes:
        return _translated(index, dict(self._copies()), self._owner_inside)

    def for_host(self, index: bytes, root: str) -> bytes:
        owner = os.stat(root)
        copies = {inside: host for host, inside in self._copies()}
        return _translated(index, copies, (owner.st_uid, owner.st_gid))

    def _copies(self) -> Iterator[tuple[Stamp, Stamp]]:
        """The stamps of each host file and its exact copy, known by an equal size and time."""
        for host, inside in self.sides:
            for name, one in host.entries.items():
                other = inside.entries.get(name)
                if other and (one.size, one.modified_ns) == (other.size, other.modified_ns):
                    yield _stamp(one), _stamp(other)


def _stamp(entry: Entry) -> Stamp:
    return Stamp(entry.inode, entry.changed_ns).as_recorded()


def _translated(index: bytes, copies: dict[Stamp, Stamp], owner: tuple[int, int]) -> bytes:
    with contextlib.suppress(DamagedIndexError):  # git will say so itself
        return IndexFile(index).for_copies(copies, owner)
    return index
