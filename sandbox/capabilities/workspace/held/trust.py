"""Which versions of a protected file need no approval.

Those are the ones that the user has had, in their working copy or at the tip of their own branch.
"""

import contextlib
import hashlib
import os
import re
import stat
from collections.abc import Callable, Iterator

from fumehood.capabilities.files.beneath import Beneath
from fumehood.capabilities.workspace.held.own_tips import SUBMODULE_MODE, Checkout, OwnTips, Staged
from fumehood.capabilities.workspace.host_files.states import FileState, State, read_state
from fumehood.runtimes.git import refs
from fumehood.runtimes.git.errors import UnreadableError
from fumehood.runtimes.git.objects import ObjectReader
from fumehood.state.registry import provenance
from fumehood.state.registry.database import Database

_GIT_MODES = {0o100644, 0o100755, 0o120777}  # as a checkout makes them, under the usual umask
_STASHED_DELETION = "deleted"  # in place of a digest
# Only a git hosting service runs these, and only at the top of a repository.
_FOR_THE_FORGE = re.compile(r"(?s)\.github/.+|\.gitlab-ci\.yml|\.gitmodules")


class Trust:
    """Judges versions of files by absolute path. Nothing in an unreadable repository is trusted."""

    def __init__(self, db: Database, reader: ObjectReader) -> None:
        self._db, self._reader = db, reader
        self.tips = OwnTips(db, reader)
        # The git folders of nested repositories that this sandbox made.
        self.clones: set[str] = set()

    def trusts(self, path: str, new: State, host: State) -> bool:
        """Whether `new` may replace `host` at once."""
        checkout = Checkout.holding(path)
        try:
            if new is None:
                return host is not None and self._may_delete(checkout, path, host)
            if new.mode not in _GIT_MODES and (not host or new.mode != host.mode):
                return False
            if provenance.had_state(self._db, path, _digest(new)):
                return True
            if not checkout:
                return False
            if self._came_with_clone(checkout, path) and (head := checkout.head()):
                if host and self._made_in(path, host) != checkout.path:
                    return False
                return _is_staged_as(new, self.tips.file(checkout, head, path))
            return any(_is_staged_as(new, staged) for staged in self._own_versions(checkout, path))
        except UnreadableError:
            return False

    def before_write(self, path: str, new: State, host: State) -> None:
        """Remember the version that is being replaced, so that `git stash pop` may restore it."""
        if host:
            provenance.add_state(self._db, path, _digest(host))
        if not new:
            provenance.forget_state(self._db, path, _STASHED_DELETION)
        elif (not host or self._made_in(path, host)) and (checkout := Checkout.holding(path)):
            provenance.add_checked_out(self._db, path, _digest(new), checkout.path)
            if not host and self._is_deletion_stashed(checkout, path):
                provenance.add_state(self._db, path, _STASHED_DELETION)

    def _is_deletion_stashed(self, checkout: Checkout, path: str) -> bool:
        with contextlib.suppress(UnreadableError, IndexError):
            if stash := refs.resolve(checkout.folder, checkout.common, "refs/stash"):
                base = self._reader.parents(checkout.common, stash)[0]
                before, after = (self.tips.file(checkout, each, path) for each in (base, stash))
                return bool(before) and not after
        return False

    def _made_in(self, path: str, host: FileState) -> str | None:
        """Return the checkout in which a sandbox's git created this file, if one did."""
        return provenance.checked_out_in(self._db, path, _digest(host))

    def untrusted_changes(
        self, checkout: Checkout, old: str | None, new: str, is_protected: Callable[[str], bool]
    ) -> list[str]:
        """The protected files that commit `new` changes to a version that the user never had."""
        own = self.tips.of(checkout)
        if new in own:
            return []
        changed = self._reader.changed(checkout.common, old or min(own, default=None), new)
        return [
            name
            for name, staged in sorted(changed.items())
            if is_protected(path := f"{checkout.path}/{name}")
            and not (staged and staged[0] == SUBMODULE_MODE)
            and not self._came_with_clone(checkout, path)
            and not _is_on_host(path, staged)
            and not (staged and staged in self._own_versions(checkout, path))
            and not (not staged and self._is_users_deletion(checkout, path, new))
        ]

    def _own_versions(self, checkout: Checkout, path: str) -> Iterator[Staged]:
        """The file at each of the user's tips, and for a new clone, at the outer repository's."""
        yield from (staged for _, staged in self.tips.each_version(checkout, path))
        if checkout.common in self.clones and (outer := Checkout.holding(checkout.path)):
            same = f"{outer.path}/{checkout.name_of(path)}"
            yield from (staged for _, staged in self.tips.each_version(outer, same))

    def _came_with_clone(self, checkout: Checkout, path: str) -> bool:
        is_for_forge = bool(_FOR_THE_FORGE.fullmatch(checkout.name_of(path)))
        return is_for_forge and checkout.common in self.clones

    def _may_delete(self, checkout: Checkout | None, path: str, host: FileState) -> bool:
        """Whether git itself would delete the file: with its checkout, or in a stash or switch."""
        made_in = self._made_in(path, host)
        if made_in and not os.path.lexists(f"{made_in}/.git"):
            return True
        if made_in and provenance.had_state(self._db, path, _STASHED_DELETION):
            return True
        if not checkout or not (head := checkout.head()) or "/.git/" in path[len(checkout.path) :]:
            return False
        at_head = self.tips.file(checkout, head, path)
        if self._came_with_clone(checkout, path):
            return not at_head and made_in == checkout.path
        if not at_head and self._is_stashed(checkout, path, host):
            return True
        if not any(_is_staged_as(host, s) for _, s in self.tips.each_version(checkout, path)):
            return False
        if at_head and self._reader.tracked(checkout.folder, [checkout.name_of(path)]):
            return False
        return self._is_users_deletion(checkout, path, head)

    def _is_users_deletion(self, checkout: Checkout, path: str, commit: str) -> bool:
        """Whether a branch of the user's deleted it, or the commit builds on none that has it.

        An old branch that never had the file is no reason to delete it from a newer one.
        """
        versions = self.tips.versions(checkout, path)
        having = [tip for tip, staged in versions.items() if staged]
        if not (lacking := [tip for tip, staged in versions.items() if not staged]):
            return False
        if self.tips.of_current_branch(checkout) in lacking:
            return True
        if not self._reader.ancestors_among(checkout.common, commit, having):
            return True
        return bool(self._reader.in_history(checkout.common, lacking, [checkout.name_of(path)]))

    def _is_stashed(self, checkout: Checkout, path: str, host: FileState) -> bool:
        if not (stash := refs.resolve(checkout.folder, checkout.common, "refs/stash")):
            return False
        untracked = self._reader.parents(checkout.common, stash)[2:3]
        return any(
            _is_staged_as(host, self.tips.file(checkout, c, path)) for c in (stash, *untracked)
        )


def _git_mode(mode: int) -> int:
    return 0o120000 if stat.S_ISLNK(mode) else 0o100755 if mode & stat.S_IXUSR else 0o100644


def _digest(state: FileState) -> str:
    return f"{_git_mode(state.mode):o} {hashlib.sha256(state.content).hexdigest()}"


def _is_staged_as(state: FileState, staged: Staged) -> bool:
    if not staged or staged[0] != _git_mode(state.mode):
        return False
    contents = {state.content}
    if state.content.count(b"\r\n") == state.content.count(b"\n"):  # as core.autocrlf checks out
        contents.add(state.content.replace(b"\r\n", b"\n"))
    algorithm = "sha1" if len(staged[1]) == 40 else "sha256"
    blobs = (b"blob %d\0%s" % (len(content), content) for content in contents)
    return any(hashlib.new(algorithm, blob).hexdigest() == staged[1] for blob in blobs)


def _is_on_host(path: str, staged: Staged) -> bool:
    try:
        with Beneath("/") as root:
            state = read_state(root, path[1:])
    except OSError:
        return False
    return _is_staged_as(state, staged) if state else staged is None
