"""Decides whether a command's version of a guarded file is written through to the host, or held.

The broker and the mirror both offer versions here. The host gets a copy of the very bytes that
were checked, so no descriptor or link that a command has ever leads to a guarded host file.
"""

import contextlib
import errno
import os
import posixpath
import stat
from collections.abc import Container, Iterator
from typing import NamedTuple

from fumehood.capabilities.files.beneath import Beneath
from fumehood.capabilities.files.entries import Entry, parents
from fumehood.capabilities.workspace.held.commits import CommitWatcher
from fumehood.capabilities.workspace.held.own_tips import split_ref
from fumehood.capabilities.workspace.held.roots import WritableRoots
from fumehood.capabilities.workspace.held.trust import Trust
from fumehood.capabilities.workspace.host_files import states
from fumehood.capabilities.workspace.host_files.states import FileState, State
from fumehood.capabilities.workspace.notices import Notices
from fumehood.capabilities.workspace.protection import git_files, roles
from fumehood.capabilities.workspace.protection.roles import Role
from fumehood.policies import protected
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.git import refs
from fumehood.runtimes.git.config_merge import merge
from fumehood.runtimes.git.config_secrets import redacted
from fumehood.runtimes.git.errors import UnreadableError
from fumehood.runtimes.hostfs.files import lasting_identity, links_and_target
from fumehood.state.registry import held
from fumehood.state.registry.database import Database

MAX_HELD_FILES = 10_000  # the most that one sandbox may hold in one folder
MAX_HELD_BYTES = 512 << 20


class Decision(NamedTuple):
    """The gate's answer for one file."""

    shown: State  # what the sandbox is to see
    base: State  # the host's version that this derives from, as the sandbox may see it


class Gate:
    """The gate of one writable host folder. Names are relative to it."""

    def __init__(
        self,
        root: str,
        roots: WritableRoots,
        spec: ContainerSpec,
        db: Database,
        trust: Trust,
        commits: CommitWatcher,
        notices: Notices,
    ) -> None:
        self.tree, self.root = roots.trees[root], root
        self.held: dict[str, Decision] = {}  # the held versions that the sandbox sees
        self._roots, self._spec, self._db = roots, spec, db
        self._trust, self._commits, self._notices = trust, commits, notices
        self._identity = lasting_identity(root)
        # Held versions that are not shown because the host's file changed, each with its base.
        self._conflicts: dict[str, State] = {}
        self._stored_sizes: dict[str, int] = {}
        self._stored_bytes = 0

    def role(self, name: str) -> Role | None:
        return self._roots.protection.role(self.tree, name)

    def current(self, name: str) -> State:
        """The host's version, as the sandbox may see it."""
        state = states.read_state(self.tree, name)
        if state and state.is_file and roles.git_role(self.tree, name) is Role.CONFIG:
            return state._replace(content=os.fsencode(redacted(state.text)))
        return state

    def offer(
        self,
        name: str,
        new: State,
        base: State,
        may_write: bool = True,
        modified_ns: int | None = None,
    ) -> Decision:
        """Write through or hold `new`, which the sandbox made from the host's version `base`.

        Raises OSError if it can be neither written nor held.
        """
        try:
            role, current = self.role(name), self.current(name)
            if new in (base, current):
                return self._release(name, current)
            is_config = role is Role.CONFIG and all(not s or s.is_file for s in (new, current))
            if is_config and new and may_write:
                return self._offer_config(name, new, base)
            if current != base and role is Role.BRANCH and self._keep_as_branch(name, new):
                return Decision(current, current)
            if current != base:
                self.hold_conflict(name, new, base)
                return Decision(current, current)
            if may_write and self._may_write(name, role, new, current):
                self._write_through(name, role, new, current, modified_ns)
                return self._release(name, new)
        except (PermissionError, UnreadableError):  # a command may have made its folder unreadable
            is_config = False
        return self._hold(name, Decision(new, base), is_config)

    def hold_conflict(self, name: str, new: State, base: State) -> None:
        """Hold the sandbox's version of a file that both sides changed. The host's stays."""
        self._store(name, new, base, is_config=False)
        if base != states.UNKNOWN:
            self._conflicts[name] = base
        if self.held.pop(name, None) != (new, base):
            self._notices.add_path(self.root, name, "conflict")

    def _keep_as_branch(self, name: str, new: State) -> bool:
        """Save the sandbox's commits on a new branch, when both sides committed on one branch."""
        tip, branch = new.text.strip() if new else "", split_ref(f"/{name}")[1]
        if not refs.is_object_id(tip) or "/" not in branch:
            return False
        suffix, branch = f"-sandbox-{tip[:7]}", branch.removeprefix("refs/heads/")
        self._write_through(name + suffix, Role.BRANCH, new, None)
        why = (
            f"you and a command both committed on {branch}. Yours stands, and the command's "
            f"commits are on the branch {branch}{suffix}, to be merged"
        )
        self._notices.add(f"{self.root}/{name}", "conflict", why, "filesystem.workspace")
        return True

    def restore(self) -> dict[str, Decision]:
        """Load the versions that earlier sandboxes left held, and return those to show.

        Git inside expects the working tree that the last sandbox left. A new folder at the same
        path, such as the next job's checkout, starts clean.
        """
        return self._load(None)

    @property
    def has_conflicts(self) -> bool:
        """Whether `take_resolved` could find anything."""
        return bool(self._conflicts)

    def take_resolved(self, busy: Container[str]) -> dict[str, Decision]:
        """Held versions to show again, since the host has their base again.

        That happens when the user switches to another branch and back. `busy` holds the names
        that a command has changed meanwhile, which are left for later.
        """
        if not self._conflicts:
            return {}
        waiting = held.paths_under(self._db, self.root)
        self._conflicts = {
            n: b for n, b in self._conflicts.items() if f"{self.root}/{n}" in waiting
        }
        resolved = {
            n for n, base in self._conflicts.items() if n not in busy and self._can_show(n, base)
        }
        for name in resolved:
            del self._conflicts[name]
            self._notices.withdraw(f"{self.root}/{name}")
        return self._load(resolved) if resolved else {}

    def _load(self, names: set[str] | None) -> dict[str, Decision]:
        """Read held versions from the registry, and return those that the sandbox is to see."""
        loaded = {}
        for file in held.under(self._db, self.root):
            name = file.path[len(self.root) + 1 :]
            if file.folder != self._identity or (names is not None and name not in names):
                continue
            new, base = (side and FileState(*side) for side in (file.version, file.base))
            if self._can_show(name, base, file.is_config):
                loaded[name] = self.held[name] = Decision(new, base)
            elif base != states.UNKNOWN:
                self._conflicts[name] = base
        return loaded

    def _can_show(self, name: str, base: State, is_config: bool = False) -> bool:
        """Whether a version that was made from `base` can be shown over what the host has now."""
        # A protected folder may be missing only because all that it contains is held.
        plain = (f for f in parents(name) if not roles.has_protected_name(self.root, f))
        try:
            if (folder := next(plain, None)) and not self.tree.entry(folder):
                return False
            return is_config or self.current(name) == base
        except OSError:
            return False

    def take_decided(self) -> dict[str, Decision]:
        """The held versions that the user has applied or discarded since."""
        waiting = held.paths_under(self._db, self.root) if self.held else set()
        decided = [name for name in self.held if f"{self.root}/{name}" not in waiting]
        return {name: self.held.pop(name) for name in decided}

    def check_new_name(self, name: str) -> None:
        """Call before a name is made. Raises if that would complete a risky git folder."""
        folder, leaf = posixpath.split(name)
        if leaf.casefold() not in protected.GIT_SHAPE or roles.is_git_folder(self.tree, folder):
            return
        if not roles.is_git_folder(self.tree, folder, adding=leaf):
            return
        view = _AsGitFolder(self.tree, folder)
        found = {
            each: (role, state)
            for each in git_files.control_files(self.tree, folder)
            if (role := roles.git_role(view, each))
            and (state := states.read_state(self.tree, each))
        }
        for each, (role, state) in found.items():
            if not git_files.is_harmless(view, each, role, state):
                obeyed = posixpath.relpath(each, folder or ".")
                raise OSError(errno.EPERM, f"git would then obey {obeyed}")
        # Rewrite each, as a command may have the old inode open.
        for each, (role, state) in found.items():
            self._write_through(each, role, state, state)

    def unseen_worktree(self, name: str) -> str:
        """If `name` is git's record of a worktree that the sandbox cannot see, that worktree.

        Git inside takes such a worktree for deleted, and must be kept from pruning it.
        """
        spec = self._spec
        shown = [bind.target for bind in spec.shown]
        if worktree := git_files.unseen_worktree(self.tree, name, shown, spec.hidden):
            why = f"git's record of your worktree {worktree} was kept, as it is not shown inside"
            self._notices.add(worktree, "protected", why)
        return worktree

    def _may_write(self, name: str, role: Role | None, new: State, host: State) -> bool:
        if role is None or (role is Role.BRANCH and (not new or new.is_file)):
            return True
        if role is Role.POINTER:
            roots = list(self._roots.trees)
            if new and host and git_files.leaves_roots(self.tree, name, new, roots):
                return False  # git on the host would prune the user's worktree
            return not self.unseen_worktree(name) and all(
                git_files.is_harmless_pointer(self.tree, name, state, roots)
                for state in (new, host)
                if state
            )
        if role is Role.CONFIG:
            return not new and self._may_delete_config(name)
        if not self._trust.trusts(f"{self.root}/{name}", new, host):
            return False
        return not new or not stat.S_ISLNK(new.mode) or self._leads_to_trusted(name, new.text)

    def _may_delete_config(self, name: str) -> bool:
        """Whether a config may be deleted: its repository is gone, and it held nothing special."""
        host = states.read_state(self.tree, name)
        if not host or self.tree.entry(posixpath.join(posixpath.dirname(name), "HEAD")):
            return False
        merged = merge("", "", host.text, allow_all=False, is_inner_folder=lambda value: True)
        return not merged.risky and redacted(host.text) == host.text

    def _leads_to_trusted(self, name: str, text: str) -> bool:
        """Whether a protected link leads only to trusted files, which are then protected too.

        They were plain files until now, so a command may have changed them.
        """
        start = os.path.join(self.root, posixpath.dirname(name), text)
        for path in links_and_target(start):
            if not (found := self._roots.locate(path)) or not os.path.lexists(path):
                continue
            tree, inner = found
            pending = [tree.entry(inner)] if inner else []
            while pending:
                if (entry := pending.pop()) and entry.kind == "directory":
                    pending += tree.children(entry.name)
                elif entry and not self._roots.protection.role(tree, entry.name):
                    target, state = f"{tree.root}/{entry.name}", states.state_of(tree, entry)
                    if not self._trust.trusts(target, state, state):
                        return False
                    self._trust.before_write(target, state, None)
        self._roots.protect(links_and_target(start))
        return True

    def _offer_config(self, name: str, new: FileState, base: State) -> Decision:
        allow_all = self._roots.protection.allows_any_key(self.tree, name)
        with self.git_lock(name):
            host = states.read_state(self.tree, name)
            merged = git_files.merge_config(self.tree, name, host, base, new, allow_all)
            accepted = FileState(host.mode if host else new.mode, os.fsencode(merged.accepted))
            if allow_all and base and new.mode != base.mode:
                accepted = accepted._replace(mode=new.mode)
            if accepted != host and (host or accepted.content or not merged.risky):
                states.write_state(self.tree, name, accepted)
        if (
            not host
            and posixpath.dirname(name) not in ("", ".git")
            and self._is_new_repository(name)
        ):
            self._trust.clones.add(f"{self.root}/{posixpath.dirname(name)}")
        self._roots.git_configs.add(f"{self.root}/{name}")
        current = self.current(name)
        mode = new.mode if not current or (base and new.mode != base.mode) else current.mode
        shown = FileState(mode, os.fsencode(merged.view))
        if merged.risky and redacted(host.text if host else "") == (base.text if base else ""):
            shown = shown._replace(content=new.content)  # the command may see its own tokens
        if shown == current:
            return self._release(name, current)
        return self._hold(name, Decision(shown, current), is_config=True)

    def _is_new_repository(self, config: str) -> bool:
        """Whether a repository is only being made. One of the user's has an index or branches."""
        folder = posixpath.dirname(config)
        has_index = self.tree.entry(f"{folder}/index")
        return not has_index and not refs.branch_tips(f"{self.root}/{folder}")

    @contextlib.contextmanager
    def git_lock(self, name: str) -> Iterator[None]:
        """Take git's lock on a file. Raises BlockingIOError while the host's git has it.

        A lock that is a placeholder belongs to a sandbox's git, and counts as ours.
        """
        lock = f"{name}.lock"
        try:
            states.make_placeholder(self.tree, lock)
        except FileExistsError:
            if not states.is_placeholder(self.tree.entry(lock)):
                raise BlockingIOError(errno.EAGAIN, f"the host's git holds {lock}") from None
            yield
            return
        try:
            yield
        finally:
            states.remove_placeholder(self.tree, lock)

    def _write_through(
        self, name: str, role: Role | None, new: State, host: State, modified_ns: int | None = None
    ) -> None:
        path = f"{self.root}/{name}"
        if role is Role.BRANCH:
            self._commits.before_branch_moves(path, new, host)
        elif role in (Role.PROTECTED, Role.HOOK):
            self._trust.before_write(path, new, host)
        states.write_state(self.tree, name, new, modified_ns)

    def _hold(self, name: str, outcome: Decision, is_config: bool) -> Decision:
        earlier = self.held.get(name)
        if earlier != outcome:
            self._store(name, *outcome, is_config)
            self.held[name] = outcome
        if not earlier or (earlier.shown != outcome.shown and earlier.base == outcome.base):
            self._notices.add_path(self.root, name, "protected")
        return outcome

    def _store(self, name: str, new: State, base: State, is_config: bool) -> None:
        sizes = self._stored_sizes
        size = sum(len(state.content) for state in (new, base) if state)
        total = self._stored_bytes - sizes.get(name, 0) + size
        if name not in sizes and len(sizes) >= MAX_HELD_FILES:
            raise OSError(errno.EDQUOT, f"over {MAX_HELD_FILES} files are held")
        if total > MAX_HELD_BYTES:
            raise OSError(errno.EDQUOT, f"over {MAX_HELD_BYTES >> 20} MiB are held")
        sizes[name], self._stored_bytes = size, total
        self._conflicts.pop(name, None)  # a file has one held version
        path = f"{self.root}/{name}"
        held.hold(self._db, held.HeldFile(path, new, base, is_config, self._identity))

    def _release(self, name: str, current: State) -> Decision:
        if earlier := self.held.pop(name, None):
            held.release(self._db, [(f"{self.root}/{name}", earlier.shown)])
            self._stored_bytes -= self._stored_sizes.pop(name, 0)
            self._notices.withdraw(f"{self.root}/{name}")
        return Decision(current, current)


class _AsGitFolder:
    """A view of a tree in which one folder has HEAD, objects and refs, as a git folder does."""

    def __init__(self, tree: Beneath, folder: str) -> None:
        self.root, self._tree = tree.root, tree
        self._added = {posixpath.join(folder, leaf) for leaf in ("HEAD", "objects", "refs")}

    def entry(self, name: str) -> Entry | None:
        return self._tree.entry(name) or (
            Entry(name, 0, 0, 0, 0, 0) if name in self._added else None
        )
