"""The files that the host would run and that commands wrote, to be reviewed and then applied."""

import contextlib
import hashlib
import os
from collections.abc import Sequence

from fumehood.api.changes import AsyncChanges, Paths
from fumehood.base.descriptors import methods_report_shortage
from fumehood.base.file_errors import on_host
from fumehood.base.hub.bridge import off_loop
from fumehood.base.settings.ceilings import require_approval
from fumehood.base.settings.resolved import Settings
from fumehood.capabilities.files.beneath import Beneath
from fumehood.capabilities.files.entries import parents
from fumehood.capabilities.workspace.host_files import states, writing
from fumehood.capabilities.workspace.host_files.states import FileState, State
from fumehood.capabilities.workspace.protection import git_files
from fumehood.capabilities.workspace.protection.roles import has_protected_name
from fumehood.capabilities.workspace.review.choosing import Choice
from fumehood.capabilities.workspace.review.outcomes import Applied, ApplyError
from fumehood.capabilities.workspace.review.versions import Change, Version
from fumehood.policies.errors import UsageError
from fumehood.runtimes.git import repository
from fumehood.runtimes.git.config_secrets import redacted
from fumehood.state.audit.log import stamped
from fumehood.state.folder import StateFolder
from fumehood.state.registry import held


@methods_report_shortage
class AsyncHeldChanges(AsyncChanges):
    """Versions of protected files that commands wrote and that wait for approval, for async code.

    A protected file is one that the host would run unasked, such as a git hook. `apply` makes the
    versions live, and `discard` throws them away. Get one from `AsyncSandboxContext.held`.

    Attributes:
        added: The new files, as sorted paths relative to the workspace. Git's config and hooks
            are included.
        modified: Those whose content or mode would change.
        deleted: Those that would go.
        conflicts: The paths that the host has changed too, which `apply` refuses.
    """

    def __init__(self, state: StateFolder, root: str, folders: Sequence[str]) -> None:
        self._state, self._root = state, root
        self._records: dict[str, held.HeldFile] = {}
        self._reviewed: dict[str, tuple[State, State]] = {}  # (the host's version, the held one)
        self._changes = []
        self._conflicts: list[str] = []
        files = {file.path: file for folder in folders for file in held.under(state.db, folder)}
        with Beneath(os.sep) as tree:
            for path in sorted(files):
                self._add(tree, files[path])
        super().__init__(root, self._changes)
        self.conflicts = self._conflicts

    def _add(self, tree: Beneath, file: held.HeldFile) -> None:
        name = os.path.relpath(file.path, self._root)
        new, base = (side and FileState(*side) for side in (file.version, file.base))
        host: State = states.UNKNOWN
        with contextlib.suppress(OSError):
            host = states.read_state(tree, file.path[1:])
        if file.is_config and new and (not host or host.is_file):
            approved = git_files.merge_config(tree, file.path[1:], host, base, new).approved
            new = new._replace(content=os.fsencode(approved))
        elif base not in (host, _without_tokens(host)) and host != new:
            self._conflicts.append(name)
        if host == new:
            held.release(self._state.db, [(file.path, file.version)])
            return
        self._records[name], self._reviewed[name] = file, (host, new)
        self._changes.append(Change(name, _version(name, host), _version(name, new)))

    def _sides(self, change: Change) -> tuple[Version | None, Version | None]:
        return change.old, change.new

    async def _apply(self, choice: Choice, force: bool) -> Applied:
        names = [change.name for change in self._undecided(choice)]
        await off_loop(lambda: self._apply_held(names))
        return Applied(names)

    async def discard(self, paths: Paths | None = None) -> None:
        """Throw the versions away. The host's files stay as they are.

        A running sandbox sees the host's versions again from its next command.

        Args:
            paths: The files and folders to discard. The default is all.

        Raises:
            UsageError: Nothing is held at one of `paths`.
        """
        chosen = [change.name for change in self._undecided(self._choice(paths))]
        await off_loop(lambda: self._decide("held_discarded", chosen))

    def _digests(self, choice: Choice) -> dict[str, str]:
        """By absolute path, as the registry has them."""
        records = (self._records[change.name] for change in choice.changes)
        return {r.path: hashlib.sha256(repr(r.version).encode()).hexdigest() for r in records}

    def _apply_held(self, names: list[str]) -> None:
        require_approval("held")
        with on_host(), Beneath(os.sep) as tree:
            conflicts = [
                name
                for name in names
                if name in self.conflicts
                or states.read_state(tree, self._records[name].path[1:]) != self._reviewed[name][0]
            ]
            if conflicts:
                raise HeldConflictError([], conflicts)
            self._log("changes_applied", names)
            for name in sorted(names, key=lambda name: bool(self._reviewed[name][1])):
                states.write_state(tree, self._records[name].path[1:], self._reviewed[name][1])
                self._release([name])

    def _decide(self, event: str, names: list[str]) -> None:
        self._log(event, names)
        self._release(names)

    def _log(self, event: str, names: list[str]) -> None:
        if names:
            self._state.audit_log.append([stamped(event, workspace=self._root, paths=names)])

    def _release(self, names: list[str]) -> None:
        records = [self._records[name] for name in names]
        held.release(self._state.db, [(record.path, record.version) for record in records])
        held.set_reviews(self._state.db, dict.fromkeys(record.path for record in records))
        self.decided.update(names)
        with Beneath(os.sep) as tree:
            for record in records:
                self._remove_emptied_folders(tree, record.path)

    def _remove_emptied_folders(self, tree: Beneath, path: str) -> None:
        """Remove empty protected parent folders, as git does, unless a held file belongs in one."""
        with contextlib.suppress(OSError):
            for folder in parents(path):
                name = os.path.relpath(folder, self._root)
                if not has_protected_name(self._root, name) or name.startswith(".."):
                    return
                if held.paths_under(self._state.db, folder):
                    return
                states.remove_placeholder(tree, path[1:])
                writing.remove(tree, folder[1:], is_folder=True)


class HeldConflictError(ApplyError):
    advice = (
        "The diff shows each against your own version: take from it what you want, and discard "
        "the held one. To apply the rest, name them."
    )


def _version(name: str, state: State) -> Version | None:
    if not state or not (state.is_file or state.content):
        return None
    return Version.of_content(name, state.mode, state.content)


def _without_tokens(state: State) -> State:
    if not state or not state.is_file:
        return state
    return state._replace(content=os.fsencode(redacted(state.text)))


async def collect_held(settings: Settings, state: StateFolder) -> AsyncHeldChanges:
    workspace = os.path.realpath(settings.workspace) if settings.workspace else None
    written = settings.policy.filesystem.write
    paths = (os.path.join(workspace or "/", os.path.expanduser(path)) for path in written)
    folders = [*filter(None, [workspace]), *map(os.path.realpath, paths)]
    if not folders:
        raise UsageError("held() needs a workspace; open the sandbox with workspace=FOLDER")
    return await off_loop(lambda: held_in(state, folders))


def held_in(state: StateFolder, folders: Sequence[str]) -> AsyncHeldChanges:
    """Collect the files held in `folders`, and in a linked worktree's git folder.

    Names are relative to the first folder.
    """
    git_folder = repository.git_folder(folders[0])
    shared = git_folder and repository.verified_git_folder(folders[0], git_folder)
    return AsyncHeldChanges(state, folders[0], [*folders, *filter(None, [shared])])
