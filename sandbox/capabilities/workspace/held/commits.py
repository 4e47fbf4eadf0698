"""Warns of commits that contain an untrusted version of a protected file.

The file itself is held, but a checkout of that commit on the host would write it.
"""

import contextlib
import os

from fumehood.capabilities.workspace.held.own_tips import Checkout, split_ref
from fumehood.capabilities.workspace.held.roots import WritableRoots
from fumehood.capabilities.workspace.held.trust import Trust
from fumehood.capabilities.workspace.host_files.states import State
from fumehood.capabilities.workspace.notices import Notices
from fumehood.capabilities.workspace.protection.roles import Role
from fumehood.policies import protected
from fumehood.policies.escaping import short_list
from fumehood.runtimes.git import refs, repository
from fumehood.runtimes.git.errors import UnreadableError

MAX_EXAMINED = 100  # new tips after one command; past that, the result says so
_MAX_NAMED = 5


class CommitWatcher:
    """Notes the branches that a sandbox moves, and examines their new commits afterwards."""

    def __init__(
        self, roots: WritableRoots, trust: Trust, notices: Notices, workspace: str | None
    ) -> None:
        self._roots, self._trust, self._notices, self._workspace = roots, trust, notices, workspace
        # The commit that each moved branch was at before, by (git folder, branch or "HEAD").
        self._moved: dict[tuple[str, str], str | None] = {}
        self._examined: set[str] = set()

    @property
    def has_work(self) -> bool:
        return bool(self._moved)

    def before_branch_moves(self, path: str, new: State, old: State) -> None:
        """Call before writing `path`, which is a branch's ref or packed-refs."""
        common, branch = split_ref(path)
        fresh = self._trust.tips.before_branch_moves(path, new)
        if new and "/" not in branch:
            tips = refs.packed_tips(new.text)
            self._moved.update({(common, name): None for name in tips if tips[name] in fresh})
        elif new:
            before = old.text.strip() if old else refs.branch_tips(common).get(branch, "")
            self._moved.setdefault((common, branch), before if refs.is_object_id(before) else None)

    def before_head_moves(self, folder: str) -> None:
        """Call before writing a git folder's HEAD, since a commit may be on no branch."""
        if (folder, "HEAD") not in self._moved:
            with contextlib.suppress(UnreadableError):
                self._moved[folder, "HEAD"] = refs.head(folder, repository.common_folder(folder))

    def examine(self) -> None:
        """Add a notice for each moved branch whose commit has untrusted versions."""
        moved, self._moved = list(self._moved.items()), {}
        if len(moved) > MAX_EXAMINED:
            why = f"{len(moved) - MAX_EXAMINED} more branches moved, and were not examined"
            self._notices.add("branches", "protected", why)
        for (folder, branch), old in sorted(moved, key=lambda m: m[0][1] == "HEAD")[:MAX_EXAMINED]:
            try:
                self._examine(folder, branch, old)
            except (UnreadableError, OSError) as error:
                if os.path.exists(f"{folder}/HEAD"):
                    why = f"{branch} moved, and could not be examined: {error}"
                    self._notices.add(f"{folder}/{branch}", "protected", why)

    def _examine(self, folder: str, branch: str, old: str | None) -> None:
        common = repository.common_folder(folder)
        new = (
            refs.head(folder, common) if branch == "HEAD" else refs.branch_tips(common).get(branch)
        )
        checkout = self._checkout_of(common)
        if not new or new == old or new in self._examined or not checkout:
            return
        self._examined.add(new)

        def is_protected(path: str) -> bool:
            if not (found := self._roots.locate(path)):
                return protected.is_protected(checkout.name_of(path))
            return self._roots.protection.role(*found) in (Role.PROTECTED, Role.HOOK)

        if names := self._trust.untrusted_changes(checkout, old, new, is_protected):
            listed = short_list(names, _MAX_NAMED, quoted=False)
            where = "no branch" if branch == "HEAD" else branch.removeprefix("refs/heads/")
            risk = "a checkout, stash or reset on the host would make that live"
            target = f"commit {new} on {where}, which changes {listed}; {risk}"
            self._notices.add(f"{common}/{branch}", "protected", target)

    def _checkout_of(self, common: str) -> Checkout | None:
        """A git folder's checkout. A bare one has none, unless the workspace is its worktree."""
        candidates = [self._workspace] if self._workspace else []
        candidates.append(os.path.dirname(common))
        if worktree := repository.configured_checkout(common):
            candidates.append(worktree)
        for checkout in candidates:
            if (own := repository.git_folder(checkout)) and repository.common_folder(own) == common:
                return Checkout(checkout, own, common)
        return None
