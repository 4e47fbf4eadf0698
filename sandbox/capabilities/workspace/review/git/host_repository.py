"""Writes in a git folder of the host as git does, with locks and reflogs, and through no link."""

import contextlib
import errno
import fcntl
import os
import posixpath
import re
import stat
import time
from collections.abc import Collection, Iterable

from fumehood.capabilities.files.beneath import Beneath
from fumehood.capabilities.workspace.host_files import writing
from fumehood.capabilities.workspace.review.git import trees
from fumehood.capabilities.workspace.review.git.trees import HostTree, join
from fumehood.runtimes.git import refs

LOCK_SECONDS = 3.0  # an editor's `git status` holds the index's lock for a moment
_OUR_LOCK = b"locked by fumehood apply\n"
_KEPT_FOLDERS = re.compile(r"(logs/)?refs(/[^/]+)?|logs|")


class BusyError(Exception):
    """Another program holds one of git's locks, which the argument names."""


class HostRepository:
    """Names are relative to the git folder, which need not exist yet."""

    def __init__(self, tree: Beneath, folder: str) -> None:
        self._tree, self.folder, self.files = tree, folder, HostTree(tree)
        own = tree.entry(folder or ".")
        self.is_there = own is not None and own.kind == "directory"
        self.is_blocked = own is not None and not self.is_there
        # As in the git folder itself, so that a repository that a group shares stays so.
        self._mode = stat.S_IMODE(own.mode) & 0o777 if own and self.is_there else 0o755
        self._locks: set[str] = set()
        self._own: int | None = None

    def close(self) -> None:
        try:
            for name in sorted(self._locks):
                self.unlock(name)
        finally:
            if self._own is not None:
                os.close(self._own)

    def lock(self, name: str) -> None:
        """Take git's lock on a file. Raises BusyError."""
        if name in self._locks or not self.is_there:
            return
        lock, deadline = join(self.folder, f"{name}.lock"), time.monotonic() + LOCK_SECONDS
        while not self._try_lock(lock):
            if time.monotonic() > deadline:
                raise BusyError(lock)
            time.sleep(0.05)
        self._locks.add(name)

    def _try_lock(self, lock: str) -> bool:
        if not self._exclude_other_applies():
            return False
        try:
            self.make_folder(posixpath.dirname(lock)[len(self.folder) :].lstrip("/"))
            self._write(lock, os.O_EXCL, _OUR_LOCK)
        except NotADirectoryError:  # a ref is in the place of its folder, and that one is locked
            return True
        except (FileExistsError, FileNotFoundError):
            # No other apply is running, so a lock of ours is what a killed one left.
            with contextlib.suppress(OSError), self._tree.open(lock) as file:
                return file.read(100) == _OUR_LOCK
            return False
        return True

    def _exclude_other_applies(self) -> bool:
        if self._own is None:
            with self._tree.parent(join(self.folder, "x")) as (folder, _):
                self._own = os.open(".", os.O_RDONLY, dir_fd=folder)
        try:
            fcntl.flock(self._own, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # any other error is a file system's without such locks
            return not isinstance(error, BlockingIOError)
        return True

    def unlock(self, name: str) -> None:
        if name in self._locks:
            self._locks.remove(name)
            self.remove(f"{name}.lock")

    def read(self, name: str, limit: int) -> bytes | None:
        return trees.read(self.files, join(self.folder, name), limit)

    def make_folder(self, name: str) -> None:
        for each in writing.make_folders(self._tree, join(self.folder, name)):
            if self.is_there:
                writing.set_folder_mode(self._tree, each, self._mode | stat.S_IRWXU)

    def put(self, name: str, content: Iterable[bytes], is_object: bool = False) -> None:
        """Replace a file whole. An object's file is made read-only, and flushed to the disk."""
        path = join(self.folder, name)
        self.make_folder(posixpath.dirname(name))
        old = self._tree.entry(path)
        if old and old.kind == "directory":  # git leaves empty folders of refs and logs behind
            self.remove_tree(name, only_folders=True)
        mode = old.mode if old and old.kind == "file" else self._mode & 0o666
        writing.put(
            self._tree, path, stat.S_IFREG | mode & (0o444 if is_object else 0o777), content
        )
        if is_object:
            with self._tree.open(path) as file:
                os.fsync(file.fileno())

    def remove(self, name: str) -> None:
        """Remove a file if it is there, with the folders of refs or logs that this empties."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
            writing.remove(self._tree, join(self.folder, name))
        while name.startswith(("refs/", "logs/")):
            if _KEPT_FOLDERS.fullmatch(name := posixpath.dirname(name)):
                return
            try:
                writing.remove(self._tree, join(self.folder, name), is_folder=True)
            except OSError:
                return

    def remove_tree(self, name: str, only_folders: bool = False) -> None:
        path = join(self.folder, name)
        if not trees.is_folder(self.files, path):
            self.remove(name)
            return
        for entry in reversed([*self.files.walk(path)]):
            is_folder = only_folders or entry.kind == "directory"
            writing.remove(self._tree, entry.path, is_folder)
        writing.remove(self._tree, path, is_folder=True)

    def delete_refs(self, names: Collection[str]) -> None:
        """The caller holds their locks, and that of packed-refs."""
        packed = self.read("packed-refs", refs.MAX_PACKED_BYTES) or b""
        deleted = set(map(os.fsencode, names))
        kept = re.sub(
            rb"(?m)^[0-9a-f]+ (refs/[^\n]*)\n(?:\^[0-9a-f]+\n)?",
            lambda line: b"" if line[1] in deleted else line[0],
            packed,
        )
        if kept != packed:
            self.put("packed-refs", [kept])
        for name in names:
            self.remove(name)
            self.remove(f"logs/{name}")
            self.unlock(name)

    def log(self, ref: str, old: str | None, new: str | None, message: str) -> None:
        """Add a line to a reflog, which is named as the ref is, or by "worktrees/NAME/HEAD"."""
        if not (either := old or new):
            return
        folder, leaf = posixpath.split(ref)
        name = f"logs/{ref}" if ref.startswith("refs/") else join(folder, f"logs/{leaf}")
        ids = " ".join(each or "0" * len(either) for each in (old, new))
        self.make_folder(posixpath.dirname(name))
        if trees.is_folder(self.files, join(self.folder, name)):
            self.remove_tree(name, only_folders=True)
        line = os.fsencode(f"{ids} {signature()}\t{message}\n")
        self._write(join(self.folder, name), os.O_APPEND, line)

    def _write(self, path: str, flags: int, content: bytes) -> None:
        flags |= os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
        with self._tree.parent(path) as (folder, leaf):
            is_new = bool(flags & os.O_EXCL) or not self._tree.entry(path)
            descriptor = os.open(leaf, flags, 0o600, dir_fd=folder)
            try:
                if is_new:
                    os.fchmod(descriptor, self._mode & 0o666)
                    writing.give_to_owner(folder, leaf, os.fstat(folder))
                if os.write(descriptor, content) < len(content):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)
            except OSError:
                if is_new:
                    os.unlink(leaf, dir_fd=folder)
                raise
            finally:
                os.close(descriptor)


def signature() -> str:
    """Who made a change and when, as a reflog has it."""
    return f"fumehood <apply@fumehood.invalid> {int(time.time())} {time.strftime('%z')}"
