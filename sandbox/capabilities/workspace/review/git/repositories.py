"""What a sandbox did to one repository: its refs, its stash, its checkouts and its config."""

import contextlib
import hashlib
import os
import posixpath
import re
from collections.abc import Iterator
from typing import Any

from fumehood.capabilities.workspace.protection import roles
from fumehood.capabilities.workspace.review.git import staged, states, trees
from fumehood.capabilities.workspace.review.git.checkouts import CheckoutChange
from fumehood.capabilities.workspace.review.git.configs import ConfigChange, values_of
from fumehood.capabilities.workspace.review.git.folders import is_repository, was_repository
from fumehood.capabilities.workspace.review.git.ref_changes import Commit, RefChange
from fumehood.capabilities.workspace.review.git.sent_objects import SentObjects
from fumehood.capabilities.workspace.review.git.states import RECORD, STASH, Agreed, RefsState
from fumehood.capabilities.workspace.review.git.trees import join
from fumehood.capabilities.workspace.review.git.volume import ReviewedVolume
from fumehood.policies.escaping import short_list
from fumehood.runtimes.git.errors import UnreadableError
from fumehood.runtimes.git.refs import is_object_id

MAX_CHANGED_REFS = 20_000  # in one repository
MAX_CHANGED_WORKTREES = 100

_WORKTREE = re.compile("worktrees/[^/]+(?=/)")
_CONFIG = re.compile(r"config|(worktrees/[^/]+/)?config\.worktree")
# The host would run these, so the review of files refuses them by name.
_RUN_BY_HOST = re.compile(r"(?is)hooks(/(?![^/]*\.sample\Z).*)?|commondir|gitdir")
# What is reviewed here in another form, and git's caches, logs and working notes.
_UNDERSTOOD = re.compile(
    r"""(?sx) (worktrees/[^/]+/)? (
        (objects/(?!info/alternates)|refs/|logs/|lfs/|rr-cache/|rebase-|sequencer/|hooks/).*
        | [A-Z_]+ | index | sharedindex\.\w+ | packed-refs | shallow | config(\.worktree)?
        | commondir | gitdir | locked | info/refs | gc\.\w+ | .*\.lock )"""
)
_SECONDARY = re.compile("refs/(tags|remotes|notes)/")
_OF_AN_OPERATION = ("refs/bisect/", "refs/rewritten/", "refs/prefetch/")
_FORMAT_KEYS = ("extensions.objectformat", "extensions.refstorage")
_FROM_TEMPLATE = ("description", "info/exclude")

_Move = tuple[str, str | None, str | None]  # a ref's name, and its value before and after


class RepositoryChange:
    """`names` are the changed paths in the git folder. Call `examine` before reading the rest."""

    def __init__(self, volume: ReviewedVolume, folder: str, names: list[str]) -> None:
        self.volume, self.folder, self.names = volume, folder, names
        self.agreed = Agreed.read(volume.before, folder)
        self.is_new = not was_repository(volume.before, folder)
        # Git takes no other spelling for `.git`, except where the file system does.
        is_misspelt = posixpath.basename(folder).casefold() == ".git" != folder[-4:]
        self.exists = is_repository(volume.after, folder) and not is_misspelt
        self._inner = {name[len(join(folder, "x")) - 1 :]: name for name in names if name != folder}
        self.before = self.after = RefsState()
        self.refs: list[RefChange] = []
        self.old_commits: dict[str, str | None] = {}  # by an id in `refs`, which may be a tag's
        self.checkouts: list[CheckoutChange] = []
        self.configs: list[ConfigChange] = []
        self.notes: list[str] = []  # of what is never applied
        self.problem: str | None = None  # why nothing of it can be
        self._is_examined = False

    @property
    def plain_files(self) -> list[str]:
        """The hooks and pointers, which are applied or refused as files."""
        found = (name for inner, name in self._inner.items() if _RUN_BY_HOST.fullmatch(inner))
        sides = self.volume.before, self.volume.after
        return [
            name
            for name in (found if self.exists else ())
            if any((entry := tree.lookup(name)) and entry.kind != "directory" for tree in sides)
        ]

    @property
    def paths(self) -> list[str]:
        """What `apply` can be told to take or to leave out."""
        found = [self.folder or ".", *(ref.path for ref in self.refs)]
        found += (config.path for config in self.configs)
        for checkout in self.checkouts:
            found += (checkout.path, join(checkout.folder, "index"))
        return found

    def digests(self) -> dict[str, str]:
        """For each path that would land, a digest that changes if what would land does."""
        facts: dict[str, object] = {ref.path: ref.new for ref in self.refs}
        if (stash := join(self.folder, STASH)) in facts:
            facts[stash] = self.after.stash
        for checkout in self.checkouts:
            if checkout.before != checkout.after:
                facts[checkout.path] = checkout.after, checkout.pointer
            if checkout.changed:
                facts[join(checkout.folder, "index")] = [
                    (name, staged.content_of(checkout.index.get(name)))
                    for name in sorted(checkout.changed)
                ]
        facts |= {config.path: config.after for config in self.configs}
        return {
            path: hashlib.sha256(ascii(each).encode()).hexdigest() for path, each in facts.items()
        }

    def lines(self) -> list[str]:
        """What there is to say, other than of the refs."""
        if self.problem:
            return [f"{self.folder or '.'}: cannot be applied: {self.problem}"]
        lines = [f"{self.folder}: a new repository"] if self.is_new and self.exists else []
        lines += (line for checkout in self.checkouts for line in checkout.lines(self.volume))
        lines += (line for config in self.configs for line in config.lines())
        return lines + [note for note in self.notes if note not in self.agreed.notes]

    def objects(self) -> "contextlib.closing[SentObjects]":
        return contextlib.closing(SentObjects(self.volume, self.folder, self.names))

    def examine(self) -> None:
        if self._is_examined:
            return
        self._is_examined = True
        if not self.exists:
            why = "it is no git repository" if self.is_new else "apply never deletes a repository"
            self._note(self.folder or ".", "added" if self.is_new else "deleted", why)
            return
        try:
            with self.objects() as objects:
                self._examine(objects)
        except UnreadableError as error:
            self.refuse(str(error))

    def refuse(self, reason: str) -> None:
        self.refs, self.checkouts, self.configs = [], [], []
        self.problem, self._is_examined = reason, True

    def settle(self, refs: list[RefChange], checkouts: list[CheckoutChange]) -> None:
        """Record what has landed. A later apply of this review then leaves it to the user."""
        agreed = self.agreed
        stash = [each.id for each in self.before.stash] if agreed.stash is None else agreed.stash
        for ref in refs:
            if ref.name == STASH:
                stash = [each for each in (*stash, ref.new) if each and each != ref.old]
                agreed.stash = stash
            elif ref.name.startswith("refs/"):
                agreed.refs[ref.name] = self.after.refs.get(ref.name)
        for checkout in checkouts:
            agreed.heads[checkout.folder] = checkout.after.head
            agreed.finished += [checkout.folder] if checkout.ends_operation else []
            checkout.before = checkout.after
        self.is_new, landed = False, set(map(id, refs))
        self.refs = [ref for ref in self.refs if id(ref) not in landed]
        self.checkouts = list(filter(None, self.checkouts))

    def _note(self, name: str, what: str, why: str) -> None:
        self.notes.append(f"{name}: {what} in the sandbox, and not applied: {why}")

    def _examine(self, objects: SentObjects) -> None:
        before, after, folder = self.volume.before, self.volume.after, self.folder
        if any(inner.startswith("reftable/") for inner in self._inner):
            raise UnreadableError(
                "its refs are in the reftable format, which apply cannot read; take the commits "
                "out with `git bundle`, or run `git refs migrate --ref-format=files` first"
            )
        self.before = states.read_refs(before, folder, self.agreed)
        self.after = states.read_refs(after, folder)
        if len(set(map(len, (*self.before.tips, *self.after.tips)))) > 1:
            raise UnreadableError("it mixes SHA-1 and SHA-256 ids")
        self.checkouts = [*self._changed_checkouts(objects)]
        self._find_configs()
        self._describe([*self._ref_moves(), *self._stash_moves()], objects)
        self._note_the_rest()

    def _changed_checkouts(self, objects: SentObjects) -> Iterator[CheckoutChange]:
        volume = self.volume
        linked = {found[0] for inner in self._inner if (found := _WORKTREE.match(inner))}
        if len(linked) > MAX_CHANGED_WORKTREES:
            raise UnreadableError(f"over {MAX_CHANGED_WORKTREES} of its worktrees have changed")
        for inner in ("", *sorted(linked)):
            folder = join(self.folder, inner)
            change = CheckoutChange(
                folder,
                self._top(),
                states.read_checkout(volume.before, folder, self.before, self.agreed),
                states.read_checkout(volume.after, folder, self.after),
            )
            if inner and not self._locate_worktree(change):
                continue
            if change or self.is_new or join(inner, "index") in self._inner:
                change.compare_indexes(volume, objects)
            if change:
                yield change

    def _top(self) -> str | None:
        """The working tree of the repository's own git folder."""
        parent, leaf = posixpath.split(self.folder)
        if leaf == ".git":
            return parent
        tree = self.volume.after if self.is_new else self.volume.before
        config = values_of(states.read_text(tree, join(self.folder, "config")))
        named = config.get("core.worktree", [None])[-1]
        if named:
            return self.volume.name_of(self.folder, named)
        with contextlib.suppress(UnreadableError):  # as `git init --separate-git-dir` makes it
            pointer = states.read_text(tree, ".git").removeprefix("gitdir:").strip()
            if pointer and "true" not in config.get("core.bare", ()):
                return "" if self.volume.name_of("", pointer) == self.folder else None
        return None

    def _locate_worktree(self, change: CheckoutChange) -> bool:
        """Set a linked worktree's place. Returns whether it is in the volume and can be applied."""
        volume, file = self.volume, join(change.folder, "gitdir")
        named = states.read_text(volume.before if change.before.head else volume.after, file)
        marker = volume.name_of(change.folder, named.removesuffix("\n")) or ""
        top, leaf = posixpath.split(marker)
        is_inside = bool(top) and leaf == ".git" and not roles.in_git_data(top)
        change.top = top
        if not change.after.head:
            if is_inside and change.before.head:
                self._note(change.folder, "removed", "run `git worktree prune` on the host")
            return False
        is_inside = is_inside and volume.after.lookup(marker) is not None and marker.isprintable()
        if not is_inside:
            if change.before.head != change.after.head:
                self._note(change.folder, "changed", "that worktree is not in the workspace")
        elif not change.before.head:
            change.pointer = os.fsencode(f"{volume.root}/{marker}\n")
        return is_inside

    def _find_configs(self) -> None:
        volume = self.volume
        folders = {self.folder, *(checkout.folder for checkout in self.checkouts)}
        for inner, name in self._inner.items():
            is_config = _CONFIG.fullmatch(inner) and posixpath.dirname(name) in folders
            if is_config and volume.after.lookup(name):
                old, new = (states.read_text(tree, name) for tree in (volume.before, volume.after))
                formats = [
                    [values_of(text).get(key) for key in _FORMAT_KEYS] for text in (old, new)
                ]
                if old and not self.is_new and formats[0] != formats[1]:
                    raise UnreadableError("the format of its objects or refs has changed")
                change = ConfigChange(volume.root or "", name, old, new, name in volume.lifted)
                self.configs += [change] if change.lines() else []

    def _ref_moves(self) -> Iterator[_Move]:
        before, after = self.before.refs, self.after.refs
        names = sorted({name for name, _ in before.items() ^ after.items()})
        if len(names) > MAX_CHANGED_REFS:
            raise UnreadableError(f"over {MAX_CHANGED_REFS:,} of its refs have changed")
        passed_over = []
        for name in names:
            old, new = before.get(name), after.get(name)
            target = states.target_of(new)
            # A branch that named another ref would move with a later fetch, unreviewed.
            is_valid = new != "" and old != "" and (not target or _are_remote(name, target))
            if is_valid and states.is_applied_name(name):
                yield name, old, new
            elif not name.startswith(_OF_AN_OPERATION):
                passed_over.append(name)
        if passed_over:
            why = "only valid branches, tags, remote branches, notes and the stash are"
            self._note(short_list(passed_over, quoted=False), "changed", why)
        for checkout in self.checkouts:
            if checkout.before.head != checkout.after.head and not checkout.problem:
                name = join(checkout.folder, "HEAD")[len(join(self.folder, "x")) - 1 :]
                yield name, checkout.before.head or None, checkout.after.head

    def _stash_moves(self) -> Iterator[_Move]:
        old, new = (dict.fromkeys(e.id for e in each.stash) for each in (self.before, self.after))
        if len(old.keys() ^ new.keys()) > MAX_CHANGED_REFS:
            raise UnreadableError(f"over {MAX_CHANGED_REFS:,} entries of its stash have changed")
        yield from ((STASH, each, None) for each in old if each not in new)
        yield from ((STASH, None, each) for each in new if each not in old)

    def _describe(self, moves: list[_Move], objects: SentObjects) -> None:
        if not moves:
            return
        own = states.read_checkout(self.volume.before, self.folder, self.before, self.agreed)
        tips = {
            "before": [*self.before.tips, own.commit],
            "after": [*self.after.tips, *(each.after.commit for each in self.checkouts)],
        }
        ids = [
            (*(v if v and is_object_id(v) else None for v in values), not _SECONDARY.match(name))
            for name, *values in moves
        ]
        shallow = self.before.shallow, self.after.shallow
        facts, listed = objects.ask("describe_moves", *shallow, ids, tips, own.commit)
        top = self._top() or ""
        protected = self._protected_among({*(n for f in facts for n in f["changed"])}, listed, top)
        commits = {
            each: Commit(each, subject, author, time, paths, sorted(protected & {*(paths or ())}))
            for each, (subject, author, time, paths) in listed.items()
        }
        for (name, old, new), fact in zip(moves, facts, strict=True):
            if not fact["is_commit"] and not name.startswith("refs/tags/"):
                raise UnreadableError(f"{name!r} does not point at a commit")
            gained, lost = ([commits[each] for each in fact[key]] for key in ("commits", "lost"))
            if name.startswith("refs/") and not (states.target_of(old) and new):
                is_forward = fact["is_forward"] and not name.startswith("refs/tags/")
                needs_force = old is not None and not is_forward
            else:
                needs_force = bool(lost)
            carried = {*fact["changed"], *(n for commit in gained for n in commit.protected)}
            self.old_commits[old or ""] = fact["old_commit"]
            self.refs.append(
                RefChange(
                    name,
                    states.target_of(old) or old,
                    states.target_of(new) or new,
                    gained,
                    lost,
                    fact["commits_count"],
                    fact["lost_count"],
                    needs_force,
                    sorted(carried & protected),
                    self.folder,
                )
            )

    def _protected_among(self, names: set[str], commits: dict[str, Any], top: str) -> set[str]:
        names.update(name for *_, paths in commits.values() for name in paths or ())
        return {
            name
            for name in names
            if self.volume.is_protected(path := join(top, name))
            and not (self.is_new and roles.came_with_clone(path) == join(top, ".git"))
        }

    def _note_the_rest(self) -> None:
        sides, plain = (self.volume.before, self.volume.after), set(self.plain_files)
        was_made_inside = not is_repository(self.volume.before, self.folder)
        unremarkable = (RECORD, *(_FROM_TEMPLATE if was_made_inside else ()))
        names = [
            name
            for inner, name in self._inner.items()
            if not _UNDERSTOOD.fullmatch(inner)
            and name not in plain
            and inner not in unremarkable
            and not any(trees.is_folder(tree, name) for tree in sides)
        ]
        if names:
            why = "of git's own data, only refs, commits, the index and the config are"
            self._note(short_list(names, quoted=False), "changed", why)
        if set(self.before.shallow) - set(self.after.shallow):
            self._note(join(self.folder, "shallow"), "deepened", "fetch that history on the host")


def _are_remote(*names: str) -> bool:
    return all(name.startswith("refs/remotes/") and states.is_applied_name(name) for name in names)
