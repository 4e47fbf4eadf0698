"""A sandbox's own versions of one folder's guarded files.

A *shadow* is a private file that is mounted over a name, or a *whiteout* that makes the name seem
deleted. Where the host has nothing of that name, the mount lies on an empty *placeholder*.
"""

import contextlib
import errno
import os
import posixpath
import stat
from collections.abc import Callable
from dataclasses import dataclass

from fumehood.capabilities.files.entries import parents
from fumehood.capabilities.workspace.brokered.mounts import Mounts, identity
from fumehood.capabilities.workspace.held.gate import MAX_HELD_FILES, Decision, Gate
from fumehood.capabilities.workspace.host_files import states, writing
from fumehood.capabilities.workspace.host_files.states import FileState, State
from fumehood.capabilities.workspace.protection.roles import Role
from fumehood.runtimes.git.index_file import Stamp

_ORDER: dict[Role | None, int] = {Role.POINTER: 0, Role.CONFIG: 1, Role.BRANCH: 1}
_LAST = 2


@dataclass(frozen=True)
class Shadow:
    file: str | None  # None for a whiteout
    base: State


class Shadows:
    """The shadows of one writable folder, mounted at each of its `targets` inside."""

    def __init__(
        self, gate: Gate, targets: list[str], mounts: Mounts, note: Callable[[str, bool], None]
    ) -> None:
        """`note(path, is_folder)` records a placeholder before it is made, for clean-up."""
        self.gate, self.tree, self.targets = gate, gate.tree, targets
        self.files: dict[str, Shadow] = {}
        self.locks: dict[str, str] = {}  # git's lock files; they are renamed soon, so need no mount
        # Shown as whiteouts; the host keeps them while deletions in them are held.
        self.removed_folders: set[str] = set()
        self.folders_made = 0  # counted because a folder that is made again has a new inode
        self.written: dict[str, tuple[Stamp, Stamp]] = {}  # files written through, for the index
        self._decided: dict[str, Decision] = {}  # applied or discarded by the user
        self._uncovered: set[str] = set()
        self._on_placeholders: set[str] = set()  # the shadowed files that the host lacks
        self._mounts, self._record_placeholder = mounts, note

    def __contains__(self, name: object) -> bool:
        return name in self.files or name in self.locks

    @property
    def names(self) -> list[str]:
        return [*self.files, *self.locks, *self.removed_folders]

    @property
    def needs_placeholders(self) -> bool:
        return bool(self._on_placeholders)

    def file_of(self, name: str) -> str | None:
        return self.locks.get(name) or (self.files[name].file if name in self.files else None)

    def state(self, name: str) -> State:
        """What the sandbox sees."""
        if name not in self:
            return self.gate.current(name)
        return self._mounts.read(file) if (file := self.file_of(name)) else None

    def base(self, name: str) -> State:
        return self.files[name].base if name in self.files else self.gate.current(name)

    def is_deleted(self, name: str) -> bool:
        return name in self.removed_folders or (name in self.files and not self.files[name].file)

    def show(self, name: str, outcome: Decision, keeps_file: bool = False) -> None:
        """Make the sandbox see `outcome.shown`. With `keeps_file`, always use a shadow file."""
        shown, host = outcome.shown, states.real_entry(self.tree, name)
        if host and host.kind == "directory" and shown and not stat.S_ISDIR(shown.mode):
            raise OSError(errno.EISDIR, "the host has a folder of that name")
        is_hosts = not keeps_file and shown == states.read_state(self.tree, name)
        if not is_hosts and name not in self.files and len(self.files) >= MAX_HELD_FILES:
            raise OSError(errno.EDQUOT, f"over {MAX_HELD_FILES} files are held")
        self._drop(name)
        if is_hosts:
            states.remove_placeholder(self.tree, name)
            return
        # A copy keeps the file's mtime, or build tools would see a change.
        is_copy = host is not None and shown == outcome.base
        file = shown and self._mounts.create(shown, host.modified_ns if host and is_copy else None)
        self._record(name, Shadow(file, outcome.base))
        self._mount(name, file)

    def _record(self, name: str, shadow: Shadow) -> None:
        self.files[name] = shadow
        if shadow.file and not shadow.base:
            self._on_placeholders.add(name)
        else:
            self._on_placeholders.discard(name)

    def make_lock(self, name: str, mode: int) -> str:
        """Make one of git's lock files. Its placeholder keeps the host's git out meanwhile."""
        self._record_placeholder(f"{self.gate.root}/{name}", False)
        states.make_placeholder(self.tree, name)
        self.locks[name] = self._mounts.create(FileState.of(mode))
        return self.locks[name]

    def drop_lock(self, name: str) -> None:
        self._mounts.discard(self.locks.pop(name))
        states.remove_placeholder(self.tree, name)

    def note_folder(self, name: str) -> None:
        self.folders_made += 1
        self._record_placeholder(f"{self.gate.root}/{name}", True)

    def remove_folder(self, name: str) -> None:
        self.removed_folders.add(name)
        self._in_each_target("whiteout", name, 1)

    def restore_folder(self, name: str) -> None:
        self.removed_folders.remove(name)
        if name not in self._uncovered:
            self._in_each_target("uncover", name)
        self._uncovered.discard(name)

    def sync(self, report: Callable[[str, OSError], None], is_full: bool = True) -> bool:
        """Offer every shadow to the gate, and show the outcome. True if some are left to do."""
        self._decided |= self.gate.take_decided()
        while True:
            is_unfinished = self._sync_files(report, is_full)
            removed = sorted(self.removed_folders, reverse=True)
            for folder in removed:
                self._sync_folder(folder)
            if not self.files or len(self.removed_folders) >= len(removed):
                break
            self._mounts.flush()  # a repository may have gone with those folders, so look again
        if is_full:
            self.show_all(self.gate.take_resolved(busy=self))
        return is_unfinished

    def show_all(self, outcomes: dict[str, Decision]) -> None:
        """Show held files that the sandbox has not seen. One that cannot be shown stays held."""
        for name, outcome in outcomes.items():
            with contextlib.suppress(OSError):
                self.show(name, outcome)

    def _sync_files(self, report: Callable[[str, OSError], None], is_full: bool) -> bool:
        is_unfinished = False
        for name in sorted(self.files, key=self._order):
            try:
                if is_full or self._order(name) < _LAST:
                    is_unfinished |= not self.sync_one(name)
                else:
                    is_unfinished = True
            except BlockingIOError:
                is_unfinished = True
            except OSError as error:
                report(name, error)
        return is_unfinished

    def _order(self, name: str) -> int:
        """Git's pointers go first, as they say which repository the other files belong to."""
        with contextlib.suppress(OSError):
            return _ORDER.get(self.gate.role(name), _LAST)
        return _LAST

    def sync_one(self, name: str) -> bool:
        """Offer one shadow to the gate. Return False if it is still open for writing."""
        shadow = self.files[name]
        is_open = bool(shadow.file and self._mounts.is_open_for_writing(shadow.file))
        state = self.state(name)
        decided = self._decided.pop(name, None)
        offered = shadow.base if decided and decided.shown == state else state
        own = os.lstat(self._mounts.path(shadow.file)) if shadow.file else None
        modified_ns = own.st_mtime_ns if own else None
        outcome = self.gate.offer(name, offered, shadow.base, not is_open, modified_ns)
        host = self.tree.entry(name)
        if (
            own
            and host
            and not is_open
            and outcome == (state, state)
            and host.modified_ns == modified_ns
        ):
            stamps = Stamp(own.st_ino, own.st_ctime_ns), Stamp(host.inode, host.changed_ns)
            self.written[f"{self.gate.root}/{name}"] = stamps
        is_unneeded = not is_open and name not in self.gate.held
        if outcome.shown != state or (is_unneeded and state == states.read_state(self.tree, name)):
            self.show(name, outcome)
            return True
        self._record(name, Shadow(shadow.file, outcome.base))
        if self._mounts.can_mount and not self._is_mounted(name, shadow.file):
            self._mount(name, shadow.file)
        return not is_open

    def _sync_folder(self, folder: str) -> None:
        entry = self.tree.entry(folder)
        inner = self.tree.children(folder) if entry and entry.kind == "directory" else []
        if not inner or not all(self.is_deleted(each.name) for each in inner):
            self._uncover_parents(folder)
            self.restore_folder(folder)  # either it goes, or the user has put something in it
            with contextlib.suppress(OSError):
                writing.remove(self.tree, folder, is_folder=True)
        elif folder in self._uncovered:
            self._uncovered.remove(folder)
            self.remove_folder(folder)

    def _is_mounted(self, name: str, file: str | None) -> bool:
        if self._removed_parents(name):
            return True
        seen = self._mounts.identity_in_view(f"{self.targets[0]}/{name}")
        return seen == (file and identity(self._mounts.path(file)))

    def _mount(self, name: str, file: str | None) -> None:
        if not self._mounts.can_mount:
            return
        self._uncover_parents(name)
        if not states.real_entry(self.tree, name):
            if self._mounts.is_idle:
                return
            for folder in writing.make_folders(self.tree, posixpath.dirname(name)):
                self.note_folder(folder)
            self._record_placeholder(f"{self.gate.root}/{name}", False)
            with contextlib.suppress(FileExistsError):
                states.make_placeholder(self.tree, name)
        for target in self.targets:
            if file:
                self._mounts.add("cover", self._mounts.path(file), f"{target}/{name}")
            else:
                self._mounts.add("whiteout", f"{target}/{name}", 0)

    def _drop(self, name: str) -> None:
        if shadow := self.files.pop(name, None):
            self._on_placeholders.discard(name)
            if shadow.file:
                self._mounts.discard(shadow.file)
            if self._is_mounted(name, shadow.file):
                self._uncover_parents(name)
                self._in_each_target("uncover", name)

    def _removed_parents(self, name: str) -> set[str]:
        return self.removed_folders.intersection(parents(name)) if self.removed_folders else set()

    def _uncover_parents(self, name: str) -> None:
        """Lift the whiteouts above `name`, which block mounts. `sync` restores them if need be."""
        for folder in sorted(self._removed_parents(name) - self._uncovered):
            self._uncovered.add(folder)
            self._in_each_target("uncover", folder)

    def _in_each_target(self, verb: str, name: str, *arguments: int) -> None:
        for target in self.targets:
            self._mounts.add(verb, f"{target}/{name}", *arguments)
