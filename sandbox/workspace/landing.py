"""Checks changes against the host's workspace, and writes them there. No link is followed."""

import contextlib
import errno
import os
import posixpath
from collections.abc import Iterator, Sequence

from fumehood.files.beneath import Beneath, reachable, spare_name
from fumehood.files.entries import Entry, parents
from fumehood.policies import protected
from fumehood.policies.errors import FumehoodError
from fumehood.policies.paths import within_any
from fumehood.workspace import judge
from fumehood.workspace.manifest import same
from fumehood.workspace.places import Places
from fumehood.workspace.snapshot import PERMISSIONS, Change, Store, Version


class ApplyError(FumehoodError):
    """Changes were refused, and nothing was written."""

    def __init__(self, protected: Sequence[str], conflicts: Sequence[str]) -> None:
        super().__init__(protected, conflicts)
        self.protected, self.conflicts = list(protected), list(conflicts)

    def __str__(self) -> str:
        causes = {"protected": self.protected, "changed on the host meanwhile": self.conflicts}
        listed = "; ".join(
            f"{cause}: {', '.join(map(ascii, names[:10]))}" + ", ..." * (len(names) > 10)
            for cause, names in causes.items()
            if names
        )
        return f"nothing was applied ({listed}). Leave those out with apply(exclude=[...])."


def _is_folder(version: Version | None) -> bool:
    return version is not None and version.entry.kind == "directory"


class Landing:
    """Also a view of the workspace as it would be afterwards."""

    def __init__(self, tree: Beneath, store: Store, changes: Sequence[Change]) -> None:
        self.root, self._tree, self._store = tree.root, tree, store
        self._changes = {change.name: change for change in changes}

    def entry(self, name: str) -> Entry | None:
        if change := self._changes.get(name):
            return change.new.entry if change.new else None
        return self._tree.entry(name)

    def start_of(self, name: str, size: int) -> bytes:
        if (change := self._changes.get(name)) and change.new:
            return next(self._store.pieces(change.new), b"")[:size]
        return self._tree.start_of(name, size)

    def protected(self, places: Places) -> list[str]:
        guarded = {*places.protected, *places.hidden}
        for name in self._changes:  # what is there already may become part of a git folder
            folder, leaf = posixpath.split(name)
            if leaf.casefold() in judge.SHAPE and not self._tree.entry(name):
                parts = (posixpath.join(folder, part) for part in protected.GIT_PARTS)
                if any(p not in self._changes and self._can_run(p, untouched=True) for p in parts):
                    guarded.add(name)
        return sorted(
            name
            for name in self._changes
            if not within_any(name, places.lifted)
            and (not guarded.isdisjoint([name, *parents(name)]) or self._can_run(name))
        )

    def _can_run(self, name: str, untouched: bool = False) -> bool:
        if not (role := judge.role(self, name)) or (untouched and judge.role(self._tree, name)):
            return False
        if not (entry := self.entry(name)):
            return role == "named" and not untouched
        marker = self._changes.get(judge.came_with_clone(name) or "")
        if marker and not marker.old:
            return False
        return untouched or bool(judge.hazards(self, entry, role))

    def conflicts(self) -> list[str]:
        found = [name for name, change in self._changes.items() if self._conflicts(change)]
        git_changes = [name for name in self._changes if judge.in_git_data(name)]
        # `git status` rewrites the index on both sides. With no other change, the host's stands.
        if all(name.endswith(".git/index") for name in git_changes):
            for name in set(git_changes) & set(found):
                found.remove(name)
                del self._changes[name]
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
        return not same(now, change.expected) and bool(now or change.new)

    def write(self) -> Iterator[Change]:
        """Yields each as it lands. What is only deleted goes last, and git's objects first."""
        changes = sorted(self._changes.values(), key=lambda change: change.name)
        replaced = {c.name for c in changes if c.new and _is_folder(c.old) != _is_folder(c.new)}
        deleted = [change for change in reversed(changes) if not change.new]
        in_the_way = {c.name for c in deleted if not replaced.isdisjoint(parents(c.name))}
        folders = [change for change in changes if _is_folder(change.new)]
        files = [change for change in changes if change.new and not _is_folder(change.new)]
        files.sort(key=lambda change: ".git/objects/" not in change.name)
        first = [change for change in deleted if change.name in in_the_way]
        last = [change for change in deleted if change.name not in in_the_way]
        for change in (*first, *folders, *files, *last):
            with self._tree.parent(change.name) if change.new else self._if_there(change) as place:
                if place:
                    self._write(change, *place)
            if not _is_folder(change.new):
                yield change
        for change in reversed(folders):  # last, as a mode may forbid writing
            assert change.new
            fd = self._tree.open_folder(change.name)
            try:
                kept = os.fstat(fd).st_mode & 0o7000
                os.chmod(reachable(fd), change.new.entry.mode & PERMISSIONS | kept)
            finally:
                os.close(fd)
            yield change

    def _if_there(
        self, change: Change
    ) -> contextlib.AbstractContextManager[tuple[int, str] | None]:
        there = self._tree.entry(change.name)
        return self._tree.parent(change.name) if there else contextlib.nullcontext()

    def _write(self, change: Change, folder: int, leaf: str) -> None:
        try:
            before = os.stat(leaf, dir_fd=folder, follow_symlinks=False)
            kind = Entry.of(leaf, before).kind
        except FileNotFoundError:
            before, kind = os.fstat(folder), None
        if kind == "directory" and _is_folder(change.new):
            return
        if kind == "directory":
            try:
                os.rmdir(leaf, dir_fd=folder)
            except OSError as error:  # one that the host has put something in stays
                if change.new or error.errno != errno.ENOTEMPTY:
                    raise
        elif kind and (not change.new or _is_folder(change.new)):
            os.unlink(leaf, dir_fd=folder)
        if change.new:
            self._create(change.new, folder, leaf, before)

    def _create(self, new: Version, folder: int, leaf: str, owner: os.stat_result) -> None:
        spare = leaf if _is_folder(new) else spare_name()
        try:
            if _is_folder(new):
                os.mkdir(leaf, 0o700, dir_fd=folder)
            elif new.entry.kind == "symlink":
                os.symlink(new.entry.link, spare, dir_fd=folder)
            else:
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                with open(os.open(spare, flags, 0o600, dir_fd=folder), "wb") as file:
                    file.writelines(self._store.pieces(new))
                    os.fchmod(file.fileno(), new.entry.mode & PERMISSIONS)
            if os.geteuid() == 0:
                os.chown(spare, owner.st_uid, owner.st_gid, dir_fd=folder, follow_symlinks=False)
            os.rename(spare, leaf, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(spare, dir_fd=folder)
            raise
