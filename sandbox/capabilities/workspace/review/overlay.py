"""The review of an overlay workspace: its files and git's refs, and applying them. It blocks."""

import contextlib
import errno
import logging
import posixpath
import stat
from collections.abc import Callable, Collection, Sequence
from functools import partial

from fumehood.base.file_errors import file_error, on_host
from fumehood.capabilities.files.beneath import Beneath
from fumehood.capabilities.workspace.held.own_tips import OwnTips
from fumehood.capabilities.workspace.protection import roles
from fumehood.capabilities.workspace.protection.paths import Protection
from fumehood.capabilities.workspace.review import applying
from fumehood.capabilities.workspace.review.choosing import Choice
from fumehood.capabilities.workspace.review.comparing import Comparison, Stacks
from fumehood.capabilities.workspace.review.git.review import GitReview
from fumehood.capabilities.workspace.review.outcomes import Applied, ApplyError
from fumehood.capabilities.workspace.review.planning import Plan
from fumehood.capabilities.workspace.review.refusing import protected_steps
from fumehood.capabilities.workspace.review.special_paths import SpecialPaths
from fumehood.capabilities.workspace.review.staging import staging, workspace_lock
from fumehood.capabilities.workspace.review.stored import add_layer
from fumehood.capabilities.workspace.review.versions import Change, Version
from fumehood.policies.disk import DiskState
from fumehood.policies.errors import StateError
from fumehood.policies.escaping import short_list
from fumehood.runtimes.git.objects import ObjectReader
from fumehood.runtimes.layers.store import Lease
from fumehood.state.folder import StateFolder


class OverlayReview:
    def __init__(
        self,
        state: StateFolder,
        lease: Lease,
        special: SpecialPaths,
        stacks: Stacks,
        stale: Collection[str] = (),
    ) -> None:
        """`stale` holds paths that are conflicts, whatever the stacks say."""
        self.root, self._state, self._lease, self._stale = special.root, state, lease, stale
        self._protection = special.protection()
        leave_out = [*special.hidden, *special.mounted]
        self._agreed = stacks.before
        found = Comparison(state.layers, stacks, self.root, leave_out)
        self.git = GitReview(
            self.root,
            found.before,
            found.after,
            [change.name for change in found.changes],
            folder=state.path,
            is_protected=partial(_is_protected, self.root, self._protection),
            is_ignored=found.rules.is_ignored,
            lifted=special.lifted,
        )
        self.changes = [change for change in found.changes if change.name in self.git.files]
        self.ignored = {change.name for change in self.changes if found.is_ignored(change)}
        self._new_repositories = {c.name for c in found.changes if not c.old and _is_git(c.name)}
        self.landed: dict[str, Version | None] = {}  # each with the version that is now agreed
        self._unsaved: set[str] = set()

    def refusals(self) -> tuple[list[str], list[str]]:
        """The protected paths and the conflicts, among the changes that land by default."""
        choice = Choice(self.changes, self.ignored, (), None, set(), with_ignored=False)
        with on_host(), contextlib.suppress(FileNotFoundError), Beneath(self.root) as tree:
            return self._refusals(Plan(tree, choice.changes), choice)
        return [], []

    def apply(self, choice: Choice, force: bool, log: Callable[[list[str]], None]) -> Applied:
        chosen = [change for change in choice.changes if change.name not in self.landed]
        new, written = {change.name: change.new for change in chosen}, []
        tips, state_dir = OwnTips(self._state.db, ObjectReader()), self._state.path
        with (
            on_host(),
            Beneath(self.root) as tree,
            workspace_lock(self.root, state_dir) as lock,
            self.git.plan(
                tree,
                choice.includes,
                force=force,
                ignored=choice.with_ignored,
                tips=tips,
                landing=new,
            ) as git,
        ):
            plan = Plan(tree, chosen)
            protected, conflicts = self._refusals(plan, choice)
            protected, conflicts = [*protected, *git.protected], [*conflicts, *git.conflicts]
            if protected or conflicts or git.refused:
                raise ApplyError(sorted(protected), sorted(conflicts), git.refused)
            log([*plan.steps, *git.paths])
            try:
                if plan.steps:
                    with staging(tree, state_dir, lock) as staged:
                        for name in applying.write(plan, staged):
                            written.append(name)
                            self._note(name, new[name])
                # For a merged file too, the sandbox's version is what later edits there build on.
                for name, version in new.items():
                    self._note(name, version)
                for name, content in git.write():
                    self._note(name, Version.of_content(name, stat.S_IFREG | 0o644, content))
            except OSError as error:
                raise _interrupted(error, written) from None
            return Applied(_file_names(chosen), plan.merged, git.refs, git.kept)

    def save_agreed(self) -> str | None:
        """Store what has landed since the last call as a layer, to be laid on the agreed state."""
        versions = {name: self.landed[name] for name in self._unsaved}
        if not versions:
            return None
        try:
            self._agreed = add_layer(self._state.layers, self._lease, versions, self._agreed)
        except (OSError, StateError) as error:
            why = "what was applied could not be recorded, so the next review lists it again: %s"
            logging.getLogger("fumehood").warning(why, error)
            return None
        self._unsaved.clear()
        return self._agreed[-1]

    def _note(self, name: str, version: Version | None) -> None:
        self.landed[name] = version
        self._unsaved.add(name)

    def _refusals(self, plan: Plan, choice: Choice) -> tuple[list[str], list[str]]:
        clones = {
            name
            for name in self._new_repositories
            if name in self.landed or (choice.includes(name) and not plan.tree.entry(name))
        }
        conflicts = {*plan.conflicts, *(name for name in self._stale if name in plan.steps)}
        return protected_steps(plan, self._protection, clones), sorted(conflicts)


def _is_protected(root: str, protection: Protection, name: str) -> bool:
    with contextlib.suppress(OSError), Beneath(root) as tree:
        return protection.role(tree, name) is not None
    return roles.has_protected_name(root, name)


def has_changes(state: StateFolder, disk: DiskState, count_ignored: bool) -> bool:
    """Whether a review of `disk`, whose layers the caller has leased, would show unapplied work."""
    if not disk.workspace or not disk.volumes[disk.workspace].changes + disk.applied:
        return False
    special = SpecialPaths(disk.workspace, [], [], [], [])
    with state.layers.lease() as lease:
        review = OverlayReview(state, lease, special, Stacks.of_workspace(disk))
        counted = Choice(review.changes, review.ignored, (), None, set(), count_ignored)
        return bool(counted.changes or review.git)


def _is_git(name: str) -> bool:
    return posixpath.basename(name) == ".git"


def _file_names(changes: Sequence[Change]) -> list[str]:
    return [c.name for c in changes if not c.is_of_folder and not roles.in_git_data(c.name)]


def _interrupted(error: OSError, written: list[str]) -> OSError:
    """The error, saying what had landed. Its `applied` has the whole list."""
    cause = str(error.strerror or error).removesuffix(" (on the host)")
    landed = f"Only {len(written)} paths were applied ({short_list(written)})"
    advice = f"{landed if written else 'No file was applied'}; mend that and apply again to finish"
    found = file_error(error.errno or errno.EIO, error.filename, f"{cause} (on the host). {advice}")
    vars(found)["applied"] = sorted(written)
    return found
