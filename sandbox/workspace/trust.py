"""Which versions of a protected file the person has had: in their working copy, or at the tip of
a branch of their own. Old history and fetched branches do not count, nor what a sandbox committed.
"""

import contextlib
import hashlib
import os
import re
import stat
from collections.abc import Callable, Iterator

from fumehood.files.beneath import Beneath
from fumehood.runtimes.git import refs, repository
from fumehood.runtimes.git.objects import ObjectReader, UnreadableError
from fumehood.store import provenance
from fumehood.store.database import Database
from fumehood.workspace.states import FileState, State, read_state

_GIT_MODES = {0o100644, 0o100755, 0o120777}  # as a checkout makes them, under the usual umask
_Staged = tuple[int, str] | None  # git's mode and the blob's id, or nothing


class Trust:
    """Paths are absolute. A repository that cannot be read vouches for nothing."""

    def __init__(self, db: Database, reader: ObjectReader) -> None:
        self._db, self._reader = db, reader
        self._tips: dict[str, set[str]] = {}  # by common folder; a deleted branch's stays here
        self._files: dict[tuple[str, str, str], _Staged] = {}
        self._is_fresh: set[str] = set()

    def look_again(self) -> None:
        """The person may have moved a branch since the last question."""
        self._is_fresh.clear()

    def before_branch_moves(self, path: str, new: State) -> set[str]:
        """Write down the ids that a sandbox is about to give to branches. Gives the new ones."""
        common, ref = split_ref(path)
        if not os.path.isdir(common):
            return set()
        self.look_again()
        own = self._own_tips(common)
        if not new:
            return set()
        if "/" not in ref:
            ids = set(refs.packed_tips(new.text).values())
        else:
            ids = set(re.findall("^[0-9a-f]{40}(?:[0-9a-f]{24})?", new.text.lower()))
        return provenance.add_sandbox_tips(self._db, _identity(common), ids - own)

    def vouches_for(self, path: str, new: State, host: State) -> bool:
        """Whether `new` may replace `host` at once."""
        try:
            if new is None:
                return host is not None and self._may_delete(path, host)
            if new.mode not in _GIT_MODES and (not host or new.mode != host.mode):
                return False
            if provenance.had_state(self._db, path, _digest(new)):
                return True
            return any(_is_staged_as(new, staged) for staged in self._at_own_tips(path))
        except UnreadableError:
            return False

    def before_landing(self, path: str, new: State, host: State) -> None:
        """A stash takes the person's edit away, and must be able to bring it back."""
        if host:
            provenance.add_state(self._db, path, _digest(host))
        elif new and (checkout := repository.enclosing_checkout(os.path.dirname(path))):
            provenance.add_checked_out(self._db, path, _digest(new), checkout)

    def unvouched(
        self, checkout: str, old: str | None, new: str, is_protected: Callable[[str], bool]
    ) -> list[str]:
        """The protected names that a commit gives a state which none of the person's tips has."""
        if not (folder := repository.git_folder(checkout)):
            return []
        common = repository.common_folder(folder)
        own = self._own_tips(common)
        if new in own:
            return []
        changed = self._reader.changed(common, old or min(own, default=None), new)
        return [
            name
            for name, staged in sorted(changed.items())
            if is_protected(name)
            and not (staged and stat.S_IFMT(staged[0]) == 0o160000)  # a submodule
            and not any(self._file(common, tip, name) == staged for tip in own)
            and not _is_on_host(f"{checkout}/{name}", staged)
        ]

    def _may_delete(self, path: str, host: FileState) -> bool:
        """Only as git does it: for a branch of the person's that lacks it, or with a worktree."""
        checkout = provenance.checked_out_in(self._db, path, _digest(host))
        if checkout and not os.path.lexists(f"{checkout}/.git"):
            return True
        at_tips = list(self._at_own_tips(path))
        if None not in at_tips or not any(_is_staged_as(host, staged) for staged in at_tips):
            return False
        name, folder, common = _located(path) or ("", "", "")
        head = refs.head(folder, common)
        return head is not None and self._file(common, head, name) is None

    def _at_own_tips(self, path: str) -> Iterator[_Staged]:
        if located := _located(path):
            name, folder, common = located
            head = refs.head(folder, common)
            for tip in sorted(self._own_tips(common), key=lambda tip: tip != head):
                with contextlib.suppress(UnreadableError):
                    yield self._file(common, tip, name)

    def _file(self, common: str, commit: str, name: str) -> _Staged:
        if (key := (common, commit, name)) not in self._files:
            self._files[key] = self._reader.files(common, commit, [name]).get(name)
        return self._files[key]

    def _own_tips(self, common: str) -> set[str]:
        known = self._tips.setdefault(common, set())
        if common not in self._is_fresh:
            tips = refs.branch_tips(common)
            known.update(provenance.own_tips(self._db, _identity(common), common, tips))
            self._is_fresh.add(common)
        return known


def split_ref(path: str) -> tuple[str, str]:
    """The git folder of a branch's file or of packed-refs, and the rest of the path."""
    if found := re.search("(?i)/refs/heads/", path):
        return path[: found.start()], path[found.start() + 1 :]
    return os.path.split(path)


def _identity(common: str) -> str:
    """The folder's inode, which stays the same when a repository is moved."""
    return str(os.stat(common).st_ino)


def _located(path: str) -> tuple[str, str, str] | None:
    """The path's name in its checkout, and that checkout's git folder and common folder."""
    checkout = repository.enclosing_checkout(os.path.dirname(path))
    if not checkout or not (folder := repository.git_folder(checkout)):
        return None
    return path[len(checkout) + 1 :], folder, repository.common_folder(folder)


def _git_mode(mode: int) -> int:
    return 0o120000 if stat.S_ISLNK(mode) else 0o100755 if mode & stat.S_IXUSR else 0o100644


def _digest(state: FileState) -> str:
    return f"{_git_mode(state.mode):o} {hashlib.sha256(state.content).hexdigest()}"


def _is_staged_as(state: FileState, staged: _Staged) -> bool:
    if not staged or staged[0] != _git_mode(state.mode):
        return False
    contents = {state.content}
    if state.content.count(b"\r\n") == state.content.count(b"\n"):  # as core.autocrlf checks out
        contents.add(state.content.replace(b"\r\n", b"\n"))
    algorithm = "sha1" if len(staged[1]) == 40 else "sha256"
    blobs = (b"blob %d\0%s" % (len(content), content) for content in contents)
    return any(hashlib.new(algorithm, blob).hexdigest() == staged[1] for blob in blobs)


def _is_on_host(path: str, staged: _Staged) -> bool:
    try:
        with Beneath("/") as root:
            state = read_state(root, path[1:])
    except OSError:
        return False
    return _is_staged_as(state, staged) if state else staged is None
