"""Checks one repository's changes against the host as it is now. Only locks are written."""

import contextlib
import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from fumehood.capabilities.workspace.review.git import staged, states, trees
from fumehood.capabilities.workspace.review.git.checkouts import CheckoutChange
from fumehood.capabilities.workspace.review.git.configs import ConfigChange, values_of
from fumehood.capabilities.workspace.review.git.folders import is_repository
from fumehood.capabilities.workspace.review.git.host_repository import HostRepository
from fumehood.capabilities.workspace.review.git.ref_changes import RefChange
from fumehood.capabilities.workspace.review.git.repositories import RepositoryChange
from fumehood.capabilities.workspace.review.git.sent_objects import SentObjects
from fumehood.capabilities.workspace.review.git.staged import Index
from fumehood.capabilities.workspace.review.git.states import STASH, CheckoutState
from fumehood.capabilities.workspace.review.git.trees import join
from fumehood.capabilities.workspace.review.reasons import NEEDS_FORCE
from fumehood.runtimes.git.errors import UnreadableError
from fumehood.runtimes.git.refs import MAX_REF_BYTES, is_object_id
from fumehood.runtimes.hostfs.subtrees import all_parents


class Selection(NamedTuple):
    is_chosen: Callable[[str], bool]
    force: bool
    landing: Collection[str]  # the plain files that land in the same apply


@dataclass
class Verdicts:
    """What stands in the way of an apply, and what it takes or leaves, in all repositories."""

    protected: list[str] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)  # each with the reason
    refs: list[RefChange] = field(default_factory=list)
    kept: list[RefChange] = field(default_factory=list)  # for want of force
    paths: list[str] = field(default_factory=list)


@dataclass
class CheckoutPlan:
    change: CheckoutChange
    inner: str  # its git folder, relative to the repository's
    host: CheckoutState
    is_taken: bool  # otherwise the index only follows a branch that moves
    head: str
    commit: str | None
    index: Index = field(default_factory=dict)  # the host's
    updates: Index = field(default_factory=dict)
    is_index_agreed: bool = False


class RepositoryPlan:
    """Takes git's locks on `host`, so what it finds holds until that is closed."""

    def __init__(
        self,
        change: RepositoryChange,
        host: HostRepository,
        objects: SentObjects,
        selection: Selection,
        verdicts: Verdicts,
    ) -> None:
        self.change, self.host, self.objects = change, host, objects
        self._is_chosen, self._force, self._landing = selection
        self._verdicts = verdicts
        self.is_new = not is_repository(host.files, change.folder)
        self.refs = [*self._chosen_refs()]  # those that land, or that the host has already
        self.moves: dict[str, str | None] = {}  # the refs to write, each with its new value
        self.checkouts: list[CheckoutPlan] = []
        self.configs: list[tuple[ConfigChange, str | None, str]] = []  # to write, and then agreed
        self.state = states.RefsState()
        self.is_partial = False  # whether it is a partial clone, which may lack files

    def inner(self, path: str) -> str:
        return path[len(self.change.folder) :].lstrip("/")

    def check(self) -> None:
        change, host = self.change, self.host
        if host.is_blocked or (self.is_new and not change.is_new):
            self._verdicts.conflicts.append(change.folder or ".")
            return
        self._lock()
        self.state = states.read_refs(host.files, change.folder)
        self._check_format()
        self._plan_refs()
        after = {name: v for name, v in {**self.state.refs, **self.moves}.items() if v is not None}
        self._check_names(after)
        for checkout in change.checkouts:
            self._plan_checkout(checkout, after)
        self._check_checked_out()
        for config in change.configs:
            self._plan_config(config)
        self._verdicts.refs += self.refs

    def _chosen_refs(self) -> Iterator[RefChange]:
        checked_out = {each.after.branch for each in self.change.checkouts}
        for ref in self.change.refs:
            if not ref.name.startswith("refs/") or not self._is_chosen(ref.path):
                continue
            if self._force or not ref.needs_force:
                yield ref
            elif ref.name in checked_out:  # the files go with it, so it cannot just stay behind
                self._verdicts.refused[ref.path] = NEEDS_FORCE
            else:
                self._verdicts.kept.append(ref)

    def _lock(self) -> None:
        names = {ref.name for ref in self.refs}
        if any(ref.new is None for ref in self.refs):
            names.add("packed-refs")
        if self.change.after.shallow:
            names.add("shallow")
        for checkout in self.change.checkouts:
            if trees.is_folder(self.host.files, checkout.folder):
                names.update(join(self.inner(checkout.folder), leaf) for leaf in ("HEAD", "index"))
        for config in self.change.configs:
            if trees.is_folder(self.host.files, os.path.dirname(config.path)):
                names.add(self.inner(config.path))
        for name in sorted(names):
            self.host.lock(name)

    def _check_format(self) -> None:
        tree = self.change.volume.after if self.is_new else self.host.files
        config = values_of(states.read_text(tree, join(self.change.folder, "config")))
        self.is_partial = any(key.endswith((".promisor", ".partialclone")) for key in config)
        if "reftable" in config.get("extensions.refstorage", ()) and self.refs:
            raise UnreadableError(
                "its config asks for the reftable format, which apply cannot write"
            )
        length = 64 if "sha256" in config.get("extensions.objectformat", ()) else 40
        ids = self.change.after.tips
        for checkout in self.change.checkouts:
            ids += filter(None, [checkout.after.commit])
            ids += (e.id for name in checkout.changed for e in checkout.index.get(name, ()))
        if any(len(each) != length for each in ids):
            raise UnreadableError("it mixes SHA-1 and SHA-256 ids")

    def _plan_refs(self) -> None:
        before, after = self.change.before.refs, self.change.after.refs
        for ref in (each for each in self.refs if each.name != STASH):
            old, new, now = (each.get(ref.name) for each in (before, after, self.state.refs))
            if now == new:
                continue
            if now != old:
                # The user moved it too. That is fine if both moved it forward along one line.
                ids = [each for each in (now, new, old) if each and is_object_id(each)]
                if ref.needs_force or len(ids) != 2 + bool(old) or "refs/tags/" in ref.name:
                    self._verdicts.conflicts.append(ref.path)
                    continue
                pairs = [(new, now), (now, new), (old or now, now)]
                has_it, *is_between = self.objects.ask("are_ancestors", self.state.shallow, pairs)
                if has_it or not all(is_between):
                    self._verdicts.conflicts += [] if has_it else [ref.path]
                    continue
            self.moves[ref.name] = new

    def _check_names(self, after: dict[str, str]) -> None:
        """No ref can be another's folder, nor differ only in a case that the disk folds."""
        folds_case = trees.is_folder(self.host.files, join(self.change.folder, "REFS"))
        fold: Callable[[str], str] = str.casefold if folds_case else str
        spellings: dict[str, int] = {}
        for name in map(fold, after):
            spellings[name] = spellings.get(name, 0) + 1
        folders = all_parents(spellings)
        for name in (name for name, value in self.moves.items() if value):
            is_taken = spellings[fold(name)] > 1 or fold(name) in folders
            if is_taken or not all_parents([fold(name)]).isdisjoint(spellings):
                why = "another ref is in the way of its name; delete that one, or apply with force"
                self._verdicts.refused[join(self.change.folder, name)] = why

    def _plan_checkout(self, change: CheckoutChange, refs: dict[str, str]) -> None:
        host = states.read_checkout(self.host.files, change.folder, self.state)
        is_taken = self._takes(change, host, refs)
        head = change.after.head if is_taken else host.head
        plan = CheckoutPlan(
            change, self.inner(change.folder), host, is_taken, head, states.resolve(refs, head)
        )
        if is_taken:
            path = join(change.folder, "HEAD")
            self.refs += (ref for ref in self.change.refs if ref.path == path)
            self._verdicts.paths.append(change.path)
        if change.top is not None and head:
            self._plan_index(plan)
        self.checkouts.append(plan)

    def _takes(self, change: CheckoutChange, host: CheckoutState, refs: dict[str, str]) -> bool:
        """Whether the sandbox's HEAD and index land."""
        before, after, verdicts = change.before, change.after, self._verdicts
        left_out = {ref.name for ref in self.change.refs} - {ref.name for ref in self.refs}
        if not self._is_chosen(change.path):
            return False
        marker = join(change.top or "", ".git")
        if change.pointer and marker not in self._landing and not self.host.files.lookup(marker):
            return False  # a record without its worktree would only block the branch
        if change.problem:
            verdicts.refused[change.path] = change.problem
            return False
        if (
            after.branch in left_out
            or join(self.change.folder, after.branch or "") in verdicts.conflicts
        ):
            return False
        if not self._force and any(
            r.needs_force and r.path == change.path for r in self.change.refs
        ):
            verdicts.refused[change.path] = NEEDS_FORCE
            return False
        is_expected = host.head in (before.head, after.head)
        if change.pointer:
            gitdir = self.host.read(join(self.inner(change.folder), "gitdir"), MAX_REF_BYTES)
            is_expected &= gitdir in (None, change.pointer)
        if before != after:
            is_expected &= host.operation in (before.operation, after.operation)
        if host.head != after.head:  # the files that land belong to the sandbox's two commits
            left_at = states.resolve(self.change.after.refs, before.head)
            is_expected &= host.commit in (before.commit, left_at)
            is_expected &= states.resolve(refs, after.head) == after.commit
        if not is_expected:
            verdicts.conflicts.append(change.path)
        return is_expected

    def _plan_index(self, plan: CheckoutPlan) -> None:
        change, path = plan.change, join(plan.change.folder, "index")
        is_in_step = not change.is_moved or plan.commit == change.after.commit
        takes_staged = plan.is_taken and is_in_step and self._is_chosen(path)
        # Once its commits have landed, the sandbox's index must not come back as staged changes.
        has_landed = change.before.head == change.after.head and any(
            ref.name == change.after.branch for ref in self.refs
        )
        plan.is_index_agreed = takes_staged or (
            (plan.is_taken or has_landed)
            and not (change.staged and is_in_step)
            and not change.problem
        )
        committed, wanted = Index(), Index()
        if plan.commit != plan.host.commit:
            pairs = [(plan.commit, plan.host.commit), (plan.host.commit, plan.commit)]
            committed, wanted = map(staged.as_index, self.objects.ask("tree_changes", pairs))
        if takes_staged:
            wanted = {name: change.index.get(name, ()) for name in (*wanted, *change.changed)}
        if wanted:
            staged.check(wanted.values())
            plan.index = staged.read_index(self.host.files, change.folder, self.objects)
            plan.updates = staged.updates(plan.index, change.agreed_index, committed, wanted)
            if staged.has_file_as_folder(plan.index | plan.updates, plan.updates):
                self._verdicts.conflicts.append(change.path)

    def _check_checked_out(self) -> None:
        """As git's own fetch does, refuse to move a branch under files that would not follow it."""
        if not self.moves:
            return
        files, folder = self.host.files, self.change.folder
        config = values_of(states.read_text(files, join(folder, "config")))
        folders = [] if "true" in config.get("core.bare", ()) else [folder]
        folders += (
            os.path.dirname(entry.path)
            for entry in trees.files_under(files, join(folder, "worktrees"))
            if self.inner(entry.path).split("/")[2:] == ["HEAD"]
        )
        plans = {plan.change.folder: plan for plan in self.checkouts}
        for each in folders:
            host, plan = states.read_checkout(files, each, self.state), plans.get(each)
            used = {states.target_of(plan.head) if plan else host.branch}
            for rebase in ("rebase-merge", "rebase-apply"):
                with contextlib.suppress(UnreadableError):
                    used.add(states.read_text(files, join(each, f"{rebase}/head-name")).strip())
            for name in used.intersection(self.moves):
                if not (plan and name and self._follows(plan, name)):
                    self._verdicts.conflicts.append(join(folder, name or ""))

    def _follows(self, plan: CheckoutPlan, branch: str) -> bool:
        before, after = plan.change.before, plan.change.after
        if plan.is_taken:
            return branch == after.branch or plan.change.ends_operation
        return branch == before.branch and not plan.host.operation and bool(self.moves[branch])

    def _plan_config(self, config: ConfigChange) -> None:
        is_chosen, risky = self._is_chosen(config.path), config.risky
        if risky and is_chosen:
            self._verdicts.protected.append(config.path)
        # Leaving out a config for its protected keys does not hold back the harmless ones.
        if not (is_chosen or self.is_new or (risky and self._is_chosen(self.change.folder or "."))):
            return
        landed = {ref.name for ref in self.refs}
        kept = [r.name for r in self.change.refs if r.new is None and r.name not in landed]
        host = states.read_text(self.host.files, config.path)
        merged = config.merged(host, kept)
        if is_chosen and set(merged.risky) - set(risky):
            self._verdicts.conflicts.append(config.path)
        new = merged.accepted if merged.accepted != host else None
        self.configs.append((config, new, config.merged(config.before, kept).accepted))
        self._verdicts.paths += [config.path] if new is not None else []
