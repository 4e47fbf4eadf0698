"""Checks changes against the host's workspace, and writes them there. No link is followed."""

import errno
import posixpath
from collections.abc import Iterator, Sequence

from fumehood.capabilities.files.beneath import Beneath
from fumehood.capabilities.files.entries import Entry
from fumehood.capabilities.workspace.host_files import states, writing
from fumehood.capabilities.workspace.host_files.stamps import is_unchanged
from fumehood.capabilities.workspace.host_files.states import FileState, State
from fumehood.capabilities.workspace.protection import git_files, roles
from fumehood.capabilities.workspace.protection.paths import Protection
from fumehood.capabilities.workspace.protection.roles import Role
from fumehood.capabilities.workspace.review.special_paths import SpecialPaths
from fumehood.capabilities.workspace.review.versions import Change, ContentStore, Version
from fumehood.policies import protected
from fumehood.policies.errors import FumehoodError
from fumehood.policies.escaping import short_list
from fumehood.runtimes.hostfs.subtrees import Subtrees


class ApplyError(FumehoodError):
    """`apply()` refused some of the chosen changes, so it wrote none of them.

    To apply the rest, call it again with `exclude=error.protected + error.conflicts`.

    Args:
        protected: The paths that were refused as protected.
        conflicts: The paths that were refused as conflicts.

    Attributes:
        protected: The chosen paths that the policy hides, or that the host would run unasked, such
            as a git hook. They are relative to the workspace.
        conflicts: The chosen paths that have changed on the host too, since the sandbox last
            agreed with it. They are relative to the workspace.
        advice: What to do next, as the message's last sentence.
    """

    advice = "Leave those out with apply(exclude=[...])."

    def __init__(self, protected: Sequence[str], conflicts: Sequence[str]) -> None:
        super().__init__(protected, conflicts)
        self.protected, self.conflicts = list(protected), list(conflicts)

    def __str__(self) -> str:
        causes = {"protected": self.protected, "changed on the host meanwhile": self.conflicts}
        listed = "; ".join(
            f"{cause}: {short_list(names)}" for cause, names in causes.items() if names
        )
        return f"nothing was applied ({listed}). {self.advice}"


def _is_folder(version: Version | None) -> bool:
    return version is not None and version.entry.kind == "directory"


class ApplyPlan:
    """Checks and writes a set of changes. It is also a `TreeView` of the workspace afterwards."""

    def __init__(self, tree: Beneath, store: ContentStore, changes: Sequence[Change]) -> None:
        self.root, self._tree, self._store = tree.root, tree, store
        self._changes = {change.name: change for change in changes}

    def entry(self, name: str) -> Entry | None:
        if change := self._changes.get(name):
            return change.new.entry if change.new else None
        return self._tree.entry(name)

    def _new_state(self, name: str) -> State:
        if not (change := self._changes.get(name)):
            return states.read_state(self._tree, name)
        if not change.new:
            return None
        states.check_size(change.new.entry.size)
        return FileState.of(change.new.entry.mode, b"".join(self._store.pieces(change.new)))

    def protected(self, special: SpecialPaths) -> list[str]:
        """The changed names that must be refused, because they are hidden or could run."""
        linked = [f"{self.root}/{name}" for name in special.protected]
        lifted = [f"{self.root}/{name}" for name in special.lifted]
        protection, hidden = Protection(linked, lifted), Subtrees(special.hidden)
        return sorted(
            name
            for name in self._changes
            if name in hidden
            or self._can_run(name, protection)
            or self._completes_repository(name, protection)
        )

    def _can_run(self, name: str, protection: Protection) -> bool:
        change = self._changes[name]
        if all(not side or _is_folder(side) for side in (change.old, change.new)):
            return False
        role = protection.role(self, name) or protection.role(self._tree, name)
        marker = self._changes.get(roles.came_with_clone(name) or "")
        if role is None or (marker and not marker.old):
            return False
        if role in (Role.PROTECTED, Role.HOOK):
            return True
        try:
            new, host = self._new_state(name), states.read_state(self._tree, name)
        except OSError:
            return True
        if role is Role.CONFIG and host and all(not s or s.is_file for s in (new, host)):
            allow_all = protection.allows_any_key(self, name)
            return bool(git_files.merge_config(self, name, host, host, new, allow_all).risky)
        return not all(git_files.is_harmless(self, name, role, s) for s in (new, host) if s)

    def _completes_repository(self, name: str, protection: Protection) -> bool:
        """Whether a new name makes a git folder of one that already has risky config or hooks."""
        folder, leaf = posixpath.split(name)
        if leaf.casefold() not in protected.GIT_SHAPE or self._tree.entry(name):
            return False
        there = self._tree.entry(folder) if folder else None
        if folder and not (there and there.kind == "directory"):
            return False
        return any(
            each not in self._changes
            and not protection.role(self._tree, each)
            and (state := states.read_state(self._tree, each))
            and not git_files.is_harmless(self, each, protection.role(self, each), state)
            for each in git_files.control_files(self._tree, folder)
        )

    def branches(self) -> Iterator[tuple[str, State]]:
        """The branches' refs that are to be written, each with its new state."""
        for name, change in self._changes.items():
            if (
                change.new
                and not _is_folder(change.new)
                and roles.git_role(self, name) is Role.BRANCH
            ):
                yield name, self._new_state(name)

    def conflicts(self) -> list[str]:
        """The changed names that the host has changed too."""
        found = [name for name, change in self._changes.items() if self._conflicts(change)]
        git_changes = [name for name in self._changes if roles.in_git_data(name)]
        # `git status` rewrites the index on both sides. If that is all, keep the host's.
        if all(name.endswith(".git/index") for name in git_changes):
            dropped = set(git_changes).intersection(found)
            for name in dropped:
                del self._changes[name]
            return [name for name in found if name not in dropped]
        return found

    def _conflicts(self, change: Change) -> bool:
        now = self._tree.entry(change.name)
        if change.new and (parent := posixpath.dirname(change.name)):
            above = self.entry(parent)
            if not above or above.kind != "directory":
                return True
        if now and now.kind == "directory":
            if _is_folder(change.new):
                return False
            inner = self._tree.children(change.name)
            if change.new and any(self.entry(entry.name) for entry in inner):
                return True
        return not is_unchanged(now, change.expected) and bool(now or change.new)

    def write(self) -> Iterator[Change]:
        """Write the changes, yielding each when done. Git's objects go first, deletions last."""
        changes = sorted(self._changes.values(), key=lambda change: change.name)
        replaced = Subtrees(
            c.name for c in changes if c.new and _is_folder(c.old) != _is_folder(c.new)
        )
        deleted = [change for change in reversed(changes) if not change.new]
        in_the_way = {c.name for c in deleted if replaced.contains_parent_of(c.name)}
        folders = [change for change in changes if _is_folder(change.new)]
        files = [change for change in changes if change.new and not _is_folder(change.new)]
        files.sort(key=lambda change: ".git/objects/" not in change.name)
        first = [change for change in deleted if change.name in in_the_way]
        last = [change for change in deleted if change.name not in in_the_way]
        for change in (*first, *folders, *files, *last):
            self._write(change)
            if not _is_folder(change.new):
                yield change
        for change in reversed(folders):  # last, as a mode may forbid writing
            assert change.new
            writing.set_folder_mode(self._tree, change.name, change.new.entry.mode)
            yield change

    def _write(self, change: Change) -> None:
        name, new, before = change.name, change.new, self._tree.entry(change.name)
        if before and before.kind == "directory":
            if _is_folder(new):
                return
            try:
                writing.remove(self._tree, name, is_folder=True)
            except OSError as error:  # keep a folder in which the user has put something
                if new or error.errno != errno.ENOTEMPTY:
                    raise
        elif before and (not new or _is_folder(new)):
            writing.remove(self._tree, name)
        if _is_folder(new):
            writing.make_folders(self._tree, name, 0o700)
        elif new:
            writing.put(self._tree, name, new.entry.mode, self._store.pieces(new))
