"""Writes on the host what commands have changed in the private copy."""

import contextlib
import errno
import posixpath
from collections.abc import Iterable

from fumehood.capabilities.files.entries import Entry
from fumehood.capabilities.workspace.held.gate import Gate
from fumehood.capabilities.workspace.held.shared_folders import SharedFolders
from fumehood.capabilities.workspace.host_files import states, writing
from fumehood.capabilities.workspace.host_files.stamps import is_unchanged
from fumehood.capabilities.workspace.host_files.states import UNKNOWN, FileState, State
from fumehood.capabilities.workspace.mirrored.fetched import ContentStore, Version
from fumehood.capabilities.workspace.mirrored.indexes import IndexTranslator, is_index
from fumehood.capabilities.workspace.mirrored.snapshot import Snapshot
from fumehood.capabilities.workspace.protection import roles
from fumehood.capabilities.workspace.protection.roles import Role
from fumehood.runtimes.git.index_file import DamagedIndexError, IndexFile
from fumehood.runtimes.hostfs.subtrees import Subtrees


class _ConflictError(Exception):
    """The host has changed the name too."""


class Outgoing:
    """Writes changes to the host. `corrections` has the names to copy back into the sandbox."""

    def __init__(
        self,
        shared: SharedFolders,
        gate: Gate,
        host: Snapshot,
        inside: Snapshot,
        indexes: IndexTranslator,
    ) -> None:
        self._shared, self._gate, self._tree = shared, gate, gate.tree
        self._host, self._inside, self.indexes = host, inside, indexes
        self.bases: dict[str, State] = {}  # git's configs and indexes, as of the last sync
        self.corrections: set[str] = set()

    def write(self, changes: dict[str, Version | None], store: ContentStore) -> None:
        self._shared.survey()
        self.corrections.update(self._gate.take_decided())
        self._shared.trust.tips.invalidate()
        for name in self._in_order(changes):
            version = changes[name]
            try:
                self._write_one(name, version, store)
            except BlockingIOError:  # the host's git has it locked, so wait for the next sync
                continue
            except (OSError, _ConflictError) as error:
                self._hold_unwritten(name, version, store, error)
            self._inside.record(name, version and version.entry)
        for name, version in reversed(changes.items()):  # last, as a mode may forbid writing
            if version and version.entry.kind == "directory" and name not in self.corrections:
                with contextlib.suppress(OSError):
                    writing.set_folder_mode(self._tree, name, version.entry.mode)
                    self._host.record(name, self._tree.entry(name))

    def offer_held_again(self) -> None:
        """Offer the held files again: a new HEAD, for one, can make a deletion trusted."""
        for name in self._gate.held.keys() - self.corrections:
            self.offer_again(name)

    def _in_order(self, changes: dict[str, Version | None]) -> Iterable[str]:
        """Order the changes so that git's data is valid at every step.

        Folders and HEAD go first, so that later files are recognised as a repository's. Objects go
        before the branches that need them. Deletions go last, unless they are in the way.
        """
        replaced_folders = Subtrees(
            name
            for name, new in changes.items()
            if new
            and new.entry.kind != "directory"
            and (old := self._inside.entries.get(name))
            and old.kind == "directory"
        )

        def rank(name: str) -> tuple[int, str | int]:
            if not (version := changes[name]):
                return 0 if name in replaced_folders else 7, -name.count("/")
            if version.entry.kind == "directory":
                return 1, name
            if posixpath.basename(name) == "HEAD" and name not in self._host.entries:
                return 2, name
            if "objects/" in name or name.endswith("/config"):
                return 3, name
            if posixpath.basename(name) == "index":  # after the files that it describes
                return 6, name
            return 4 if roles.in_git_data(name) else 5, name

        return sorted(changes, key=rank)

    def _write_one(self, name: str, version: Version | None, store: ContentStore) -> None:
        now = states.real_entry(self._tree, name)
        is_folder = bool(version and version.entry.kind == "directory")
        if not version and (self._gate.unseen_worktree(name) or self._awaits_packed_refs(name)):
            self.corrections.add(name)
            return
        if version and not now:
            self._gate.check_new_name(name)
        if now and now.kind == "directory":
            if is_folder:
                return
            if not self._remove_folder(name, must=bool(version)):
                return
            now = None
        role = self._gate.role(name)
        if role is Role.LOCK and not is_folder:
            return
        if role and (now or not is_folder):
            new = None if is_folder or not version else _state(version, store)
            self._offer(name, new, now, version.entry.modified_ns if version else None)
        elif now and not is_unchanged(now, self._host.entries.get(name)):
            self._resolve(name, version, store, now)
        elif version and not is_folder:
            self._put(name, version, store, now)
        elif now:
            writing.remove(self._tree, name)
            self._host.record(name, None)
        if is_folder:
            writing.make_folders(self._tree, name, 0o700)
            if not (made := self._tree.entry(name)) or made.kind != "directory":
                raise _ConflictError

    def _awaits_packed_refs(self, name: str) -> bool:
        """Whether deleting this loose ref must wait until packed-refs has been written."""
        folder, found, _ = f"/{name}".partition("/refs/")
        return bool(found) and f"{folder}/packed-refs"[1:] in self.corrections

    def _remove_folder(self, name: str, must: bool) -> bool:
        """Remove a folder. Return False if held deletions or the user's new files keep it."""
        try:
            writing.remove(self._tree, name, is_folder=True)
        except OSError as error:
            if must or error.errno != errno.ENOTEMPTY:
                raise _ConflictError from None
            return False
        self._host.record(name, None)
        return True

    def _put(
        self, name: str, version: Version, store: ContentStore, expected: Entry | None
    ) -> None:
        def last_check() -> None:
            if not is_unchanged(states.real_entry(self._tree, name), expected):
                raise _ConflictError

        if expected and self._is_head(name):
            self._shared.commits.before_head_moves(posixpath.dirname(f"{self._gate.root}/{name}"))
        entry, content = version.entry, store.pieces(version)
        if is_index(self._tree, entry):
            self.bases[name] = state = _state(version, store)
            content = iter([self.indexes.for_host(state.content, self._gate.root)])
        writing.put(self._tree, name, entry.mode, content, entry.modified_ns, last_check)
        self._host.record(name, self._tree.entry(name))

    def _is_head(self, name: str) -> bool:
        folder, leaf = posixpath.split(name)
        return leaf == "HEAD" and roles.is_git_folder(self._tree, folder)

    def _resolve(self, name: str, version: Version | None, store: ContentStore, now: Entry) -> None:
        """Deal with an unguarded file that both sides have touched."""
        if not version or version.entry.kind == "directory":
            if version:
                raise _ConflictError
            self.corrections.add(name)
            return
        ours = store.keep(now, self._tree.open(name)) if now.kind == "file" else Version(now)
        if store.are_equal(ours, version):
            self._host.record(name, now)
        elif is_index(self._tree, version.entry):
            self._resolve_index(name, version, store, now)
        elif roles.in_git_data(f"{self._gate.root}/{name}") and not self._is_head(name):
            self.corrections.add(name)  # git's scratch files, such as ORIG_HEAD
        else:
            raise _ConflictError

    def _resolve_index(self, name: str, version: Version, store: ContentStore, now: Entry) -> None:
        """Compare what is staged, since `git status` on either side rewrites the index too."""
        sides = (self.bases.get(name), states.state_of(self._tree, now), _state(version, store))
        try:
            base, ours, theirs = (s and IndexFile(s.content).digest() for s in sides)
        except DamagedIndexError:
            raise _ConflictError from None
        if theirs in (base, ours):
            self.corrections.add(name)
        elif ours == base:
            self._put(name, version, store, now)
        else:  # the files themselves were synced, so only their staging is lost
            why = "you and a command both staged files. Yours stands; the command's are unstaged"
            self._shared.notices.add(name, "conflict", why, "filesystem.workspace")
            self.corrections.add(name)

    def _offer(self, name: str, new: State, now: Entry | None, modified_ns: int | None) -> None:
        if name in self._gate.held:
            base = self._gate.held[name].base
        elif is_unchanged(now, self._host.entries.get(name)):
            base = self._gate.current(name)
        else:
            base = self.bases.get(name, UNKNOWN)
        self._offer_to_gate(name, new, base, modified_ns)

    def offer_again(self, name: str) -> None:
        with contextlib.suppress(BlockingIOError):
            inside = self._inside.entries.get(name)
            self._offer_to_gate(
                name, *self._gate.held[name], inside.modified_ns if inside else None
            )

    def _offer_to_gate(self, name: str, new: State, base: State, modified_ns: int | None) -> None:
        outcome = self._gate.offer(name, new, base, modified_ns=modified_ns)
        self._host.record(name, states.real_entry(self._tree, name))
        if roles.git_role(self._tree, name) is Role.CONFIG:
            self.bases[name] = outcome.base
        if outcome.shown != new:
            self.corrections.add(name)
        elif not new and name not in self._gate.held:
            self._remove_emptied_parents(name)

    def _remove_emptied_parents(self, name: str) -> None:
        """Remove the folders that stayed on the host only while this deletion was held."""
        while (name := posixpath.dirname(name)) and name not in self._inside.entries:
            if not self._tree.entry(name) or not self._remove_folder(name, must=False):
                return

    def _hold_unwritten(
        self, name: str, version: Version | None, store: ContentStore, error: Exception
    ) -> None:
        """Hold a version that could not be written, so that neither side's is lost."""
        is_conflict = isinstance(error, _ConflictError | NotADirectoryError)
        try:
            if version and version.entry.kind != "directory":
                self._gate.hold_conflict(name, _state(version, store), UNKNOWN)
        except OSError as failure:
            error, is_conflict = failure, False
        if is_conflict:
            self.corrections.add(name)
        else:
            why = f"did not reach the host: {getattr(error, 'strerror', error)}"
            self._shared.notices.add_path(self._gate.root, name, "workspace", why)


def _state(version: Version, store: ContentStore) -> FileState:
    states.check_size(version.entry.size)
    return FileState.of(version.entry.mode, b"".join(store.pieces(version)))
