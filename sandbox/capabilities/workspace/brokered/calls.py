"""Performs a command's system calls on guarded names, on the sandbox's own view of the folder.

Each method returns the broker's verdict, or the shadow on which the broker is to make the call.
The broker has checked what the kernel would: that the names exist, and the rights to their folders.
"""

import errno
import os
import posixpath
import stat
from collections.abc import Iterator

from fumehood.capabilities.files.entries import Entry
from fumehood.capabilities.workspace.brokered.shadows import Shadows
from fumehood.capabilities.workspace.held.gate import Decision
from fumehood.capabilities.workspace.host_files import states, writing
from fumehood.capabilities.workspace.host_files.states import FileState, State
from fumehood.capabilities.workspace.protection import git_files, roles
from fumehood.capabilities.workspace.protection.roles import Role
from fumehood.policies.paths import within
from fumehood.runtimes.broker.questions import DONE, PROCEED
from fumehood.runtimes.hostfs.subtrees import add_parents

Answer = int | str

_EXCHANGE = 2
_OFFERED_AT_ONCE = (
    Role.CONFIG,
    Role.BRANCH,
    Role.POINTER,
)  # other programs wait for these git files, so they are not left for the next sync
_NEW_FILE = stat.S_IFREG | 0o666  # the broker gives it its mode, once it has opened it


class GuardedCalls:
    """The calls that the broker asks about, for one writable folder."""

    def __init__(self, shadows: Shadows, mount_points: set[str]) -> None:
        """`mount_points` holds the names at which something else is mounted."""
        self._shadows, self._mount_points = shadows, mount_points
        self._gate, self._tree = shadows.gate, shadows.tree

    def _is_guarded(self, name: str) -> bool:
        return name in self._shadows or self._gate.role(name) is not None

    def _visible_entry(self, name: str) -> Entry | None:
        """Return the host's entry, or None if the sandbox has deleted it."""
        return None if self._shadows.is_deleted(name) else self._tree.entry(name)

    def _children(self, name: str) -> list[Entry]:
        return [e for e in self._tree.children(name) if not self._shadows.is_deleted(e.name)]

    def open(self, name: str, flags: int) -> Answer:
        exists = bool(self._visible_entry(name))
        if exists and flags & os.O_CREAT and flags & os.O_EXCL:
            raise OSError(errno.EEXIST, name)
        if not exists:
            self._check_new_file(name)
        if not self._is_guarded(name):
            return PROCEED
        if exists:
            return self.alter(name)
        if self._gate.role(name) is Role.LOCK:
            return self._shadows.make_lock(name, _NEW_FILE)
        return self._own_file(name, FileState(_NEW_FILE, b""))

    def alter(self, name: str) -> Answer:
        if not self._is_guarded(name):
            return PROCEED
        return self._shadows.file_of(name) or self._own_file(name, self._content(name))

    def _own_file(self, name: str, state: FileState) -> str:
        self._shadows.show(name, Decision(state, self._shadows.base(name)), keeps_file=True)
        file = self._shadows.file_of(name)
        assert file
        return file

    def _content(self, name: str) -> FileState:
        """Read a file to copy it. Refuse one that the command may not read, even if we can."""
        if name not in self._shadows:
            if self._gate.role(name) is Role.LOCK:
                raise OSError(errno.EACCES, "the host's git holds this lock")
            status = os.lstat(f"{self._gate.root}/{name}")
            if not stat.S_ISREG(status.st_mode) and not stat.S_ISLNK(status.st_mode):
                raise OSError(errno.EPERM, "only files and links can be held")
            if status.st_uid != os.stat(self._gate.root).st_uid and not status.st_mode & 0o004:
                raise OSError(errno.EACCES, name)
        return self._shadows.state(name) or FileState(stat.S_IFREG | 0o644, b"")

    def _check_new_file(self, name: str) -> None:
        """Raise if a file or link of this name must not be made."""
        folder, leaf = posixpath.split(name)
        if name in self._shadows.removed_folders:
            raise OSError(errno.EPERM, "the deletion of a folder of that name is held")
        is_stray = leaf.casefold() == "commondir" and not roles.is_worktree_folder(
            self._tree, folder
        )
        if is_stray and self._gate.role(name) is Role.POINTER:  # even its placeholder breaks git
            raise OSError(errno.EPERM, "it would send git to another folder's config and hooks")
        self._gate.check_new_name(name)

    def make_folder(self, name: str) -> Answer:
        if name in self._shadows.removed_folders:
            self._shadows.restore_folder(name)
            return DONE
        if name in self._shadows.locks:
            raise OSError(errno.EEXIST, name)
        if name in self._shadows and not (
            self._shadows.sync_one(name) and name not in self._shadows
        ):
            raise OSError(errno.EPERM, "the deletion of a file of that name is held")
        self._gate.check_new_name(name)
        if self._gate.role(name) is Role.PROTECTED:
            self._shadows.note_folder(name)
        return PROCEED

    def make_special(self, name: str) -> Answer:
        self._check_new_file(name)
        if self._is_guarded(name):
            raise OSError(errno.EPERM, "only files and links can be held")
        return PROCEED

    def make_link(self, name: str, text: str) -> Answer:
        self._check_new_file(name)
        if not self._is_guarded(name):
            return PROCEED
        self._write(name, FileState.of(stat.S_IFLNK, os.fsencode(text)))
        return DONE

    def link(self, name: str, other: str) -> Answer:
        """Copy a guarded file instead of linking it, since a hard link would bypass the guard."""
        self._check_new_file(other)
        if not self._is_guarded(name) and not self._is_guarded(other):
            return PROCEED
        self._write(other, self._content(name))
        return DONE

    def unlink(self, name: str) -> Answer:
        if not name.endswith(".lock") and self._gate.unseen_worktree(name):
            return DONE
        if name in self._shadows.locks:
            self._shadows.drop_lock(name)
        elif self._gate.role(name) is Role.LOCK or not self._is_guarded(name):
            return PROCEED
        else:
            self._write(name, None)
        return DONE

    def remove_folder(self, name: str) -> Answer:
        if self._gate.unseen_worktree(name):
            return DONE
        self._refuse_mount_point(name)
        if self._children(name) or not self._tree.children(name):
            return PROCEED
        self._shadows.remove_folder(name)
        return DONE

    def _write(self, name: str, state: State) -> None:
        role = self._gate.role(name)
        if role is Role.LOCK:
            raise OSError(errno.EACCES, "only git's own way of making a lock is supported")
        if role is None and name not in self._shadows:
            states.write_state(self._tree, name, state)
            return
        base = self._shadows.base(name)
        at_once = role in _OFFERED_AT_ONCE or state == base
        self._shadows.show(
            name, self._gate.offer(name, state, base) if at_once else Decision(state, base)
        )

    def rename(self, name: str, other: str, flags: int) -> Answer:
        source, target = self._visible_entry(name), self._visible_entry(other)
        if not source:  # the host may still have it, and the broker would move that unchecked
            raise OSError(errno.ENOENT, name)
        if name == other:
            return PROCEED
        for each in (name, other):
            self._refuse_mount_point(each)
        if not name.endswith(".lock") and self._gate.unseen_worktree(name):
            raise OSError(errno.EBUSY, name)
        if flags & _EXCHANGE:
            if self._moves_freely(source, other) and target and self._moves_freely(target, name):
                return PROCEED
            raise OSError(errno.EINVAL, "guarded names cannot be exchanged")
        self._check_rename(source, target, other)
        if not target:
            (self._gate.check_new_name if source.kind == "directory" else self._check_new_file)(
                other
            )
        if self._moves_freely(source, other):
            return PROCEED
        if not all(
            self._moves_freely(each, other + each.name[len(name) :])
            for each in self._git_folders(source)
        ):
            # Moved file by file, it would not look like a git folder, so its hooks would be
            # unguarded.
            raise OSError(errno.EXDEV, "mv will copy it")
        self._move(source, other)
        return DONE

    def _check_rename(self, source: Entry, target: Entry | None, other: str) -> None:
        if within(other, source.name):
            raise OSError(errno.EINVAL, other)
        if target and (target.kind == "directory") != (source.kind == "directory"):
            raise OSError(errno.EISDIR if target.kind == "directory" else errno.ENOTDIR, other)
        if target and target.kind == "directory" and self._children(other):
            raise OSError(errno.ENOTEMPTY, other)

    def _refuse_mount_point(self, name: str) -> None:
        if any(within(point, name) for point in self._mount_points):
            raise OSError(errno.EBUSY, name)

    def _git_folders(self, top: Entry) -> Iterator[Entry]:
        """The outermost git folders at or below `top`."""
        pending = [top]
        while pending:
            if (entry := pending.pop()).kind != "directory":
                continue
            if roles.is_git_folder(self._tree, entry.name):
                yield entry
            else:
                pending += self._children(entry.name)

    def _moves_freely(self, source: Entry, other: str) -> bool:
        """Whether a rename on the host changes nothing that is guarded."""
        return self._obstacle(source, other) is None

    def _obstacle(self, source: Entry, other: str) -> str | None:
        """A name at or below `source` that rules out a plain rename on the host, if any.

        A whole repository that runs nothing may move, since it is known by its shape anywhere.
        """
        for shadowed in self._shadows.names:
            if within(shadowed, source.name):
                return shadowed
            if within(shadowed, other):
                return source.name
        pending = [(source, False)]
        while pending:
            entry, in_repository = pending.pop()
            if entry.kind == "directory":
                whole = all(
                    self._tree.entry(f"{entry.name}/{n}") for n in ("HEAD", "objects", "refs")
                )
                pending += (
                    (each, in_repository or whole) for each in self._tree.children(entry.name)
                )
                continue
            before = self._gate.role(entry.name)
            after = self._gate.role(other + entry.name[len(source.name) :])
            if before is None and after is None:
                continue
            state = states.state_of(self._tree, entry) if in_repository else None
            if not state or after not in (None, before):
                return entry.name
            if not git_files.is_harmless(self._tree, entry.name, before, state):
                return entry.name
        return None

    def _move(self, top: Entry, destination: str) -> None:
        """Move a tree in parts: guarded files go through the gate, and the rest is renamed."""
        obstructed: set[str] = set()  # folders above a known obstacle, which need no new search
        pending = [(top, False)]
        while pending:
            source, is_emptied = pending.pop()
            name, other = source.name, destination + source.name[len(top.name) :]
            if is_emptied:
                writing.set_folder_mode(self._tree, other, source.mode)
                if self.remove_folder(name) == PROCEED:
                    writing.remove(self._tree, name, is_folder=True)
                continue
            obstacle = name if name in obstructed else self._obstacle(source, other)
            if obstacle is None:
                self._rename_on_host(name, other)
            elif source.kind != "directory":
                self._move_file(name, other)
            else:
                add_parents(obstructed, obstacle)
                if not self._visible_entry(other) and self.make_folder(other) == PROCEED:
                    writing.make_folders(self._tree, other)
                pending.append((source, True))
                pending += ((entry, False) for entry in reversed(self._children(name)))

    def _rename_on_host(self, name: str, other: str) -> None:
        self._gate.check_new_name(other)
        with self._tree.parent(name) as (old, leaf), self._tree.parent(other) as (new, new_leaf):
            os.rename(leaf, new_leaf, src_dir_fd=old, dst_dir_fd=new)

    def _move_file(self, name: str, other: str) -> None:
        if not self._visible_entry(other):
            self._check_new_file(other)
        self._write(other, self._content(name))
        if self.unlink(name) == PROCEED:
            writing.remove(self._tree, name)
