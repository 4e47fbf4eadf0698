"""The commits that count as the user's own, and the files in them.

Those are the tips of local branches that no sandbox moved, and the commits at which such a tip
pins its submodules. Old history and fetched branches do not count.
"""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fumehood.capabilities.workspace.host_files.states import State
from fumehood.runtimes.git import refs, repository
from fumehood.runtimes.git.errors import UnreadableError
from fumehood.runtimes.git.objects import ObjectReader
from fumehood.runtimes.hostfs.files import lasting_identity, read_text
from fumehood.state.registry import provenance
from fumehood.state.registry.database import Database

SUBMODULE_MODE = 0o160000

Staged = tuple[int, str] | None  # git's mode and the object's id, or nothing


class Checkout(NamedTuple):
    """A working tree, with its git folders."""

    path: str
    folder: str  # its git folder
    common: str  # the git folder with the objects and branches; differs for a linked worktree

    @classmethod
    def holding(cls, path: str) -> "Checkout | None":
        top = repository.enclosing_checkout(os.path.dirname(path))
        if not top or not (folder := repository.git_folder(top)):
            return None
        return cls(top, folder, repository.common_folder(folder))

    def name_of(self, path: str) -> str:
        return path[len(self.path) + 1 :]

    def head(self) -> str | None:
        return refs.head(self.folder, self.common)


class OwnTips:
    """Finds the user's own tips in each repository, and records those that a sandbox makes."""

    def __init__(self, db: Database, reader: ObjectReader) -> None:
        self._db, self._reader = db, reader
        self._tips: dict[str, set[str]] = {}  # by common folder; the tips of deleted branches stay
        self._by_branch: dict[str, dict[str, str]] = {}
        # The user's tip before this sandbox first moved the branch.
        self._tips_before_move: dict[tuple[str, str], str] = {}
        self._files: dict[tuple[str, str, str], Staged] = {}
        self._is_fresh: set[str] = set()

    def invalidate(self) -> None:
        """Read the branches afresh next time, since the user may have moved one."""
        self._is_fresh.clear()

    def before_branch_moves(self, path: str, new: State) -> set[str]:
        """Record the commits that a sandbox is about to put on branches. Returns the new ones."""
        common, ref = split_ref(path)
        if not os.path.isdir(common):
            return set()
        self.invalidate()
        own = self._of_branches(common)
        if tip := self._by_branch[common].get(ref):
            self._tips_before_move.setdefault((common, ref), tip)
        if not new:
            return set()
        if "/" not in ref:
            ids = set(refs.packed_tips(new.text).values())
        else:
            ids = set(re.findall("^[0-9a-f]{40}(?:[0-9a-f]{24})?", new.text.lower()))
        return provenance.add_sandbox_tips(self._db, lasting_identity(common), ids - own)

    def add_sandbox_commits(self, common: str, ids: Iterable[str]) -> None:
        """Record commits that are about to be applied, other than the user's own tips."""
        self.invalidate()
        own = self._of_branches(common)
        provenance.add_sandbox_tips(self._db, lasting_identity(common), set(ids) - own)

    def of(self, checkout: Checkout) -> set[str]:
        tips = set(self._of_branches(checkout.common))
        is_submodule = "/modules/" in checkout.common
        if is_submodule and (outer := Checkout.holding(checkout.path)):
            pinned = self.versions(outer, checkout.path).values()
            tips.update(staged[1] for staged in pinned if staged and staged[0] == SUBMODULE_MODE)
        return tips

    def of_current_branch(self, checkout: Checkout) -> str | None:
        """Return the user's own last tip of the branch that is checked out."""
        self._of_branches(checkout.common)
        branch = read_text(f"{checkout.folder}/HEAD").removeprefix("ref: ").strip()
        tip = self._tips_before_move.get((checkout.common, branch))
        return tip or self._by_branch[checkout.common].get(branch)

    def versions(self, checkout: Checkout, path: str) -> dict[str, Staged]:
        return dict(self.each_version(checkout, path))

    def each_version(self, checkout: Checkout, path: str) -> Iterator[tuple[str, Staged]]:
        """Yield `(tip, version of path)` for each of the user's tips, HEAD first."""
        head = checkout.head()
        for tip in sorted(self.of(checkout), key=lambda tip: tip != head):
            with contextlib.suppress(UnreadableError):
                yield tip, self.file(checkout, tip, path)

    def file(self, checkout: Checkout, commit: str, path: str) -> Staged:
        common, name = checkout.common, checkout.name_of(path)
        if (key := (common, commit, name)) not in self._files:
            self._files[key] = self._reader.files(common, commit, [name]).get(name)
        return self._files[key]

    def _of_branches(self, common: str) -> set[str]:
        known = self._tips.setdefault(common, set())
        if common not in self._is_fresh:
            tips = refs.branch_tips(common)
            own = provenance.own_tips(self._db, lasting_identity(common), common, tips)
            self._by_branch[common] = own
            known.update(own.values())
            self._is_fresh.add(common)
        return known


def split_ref(path: str) -> tuple[str, str]:
    """The git folder of a branch's file or of packed-refs, and the rest of the path."""
    if found := re.search("(?i)/refs/heads/", path):
        return path[: found.start()], path[found.start() + 1 :]
    return os.path.split(path)
