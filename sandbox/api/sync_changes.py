"""The blocking form of a workspace's changes."""

from fumehood.api.blocking import Blocking, blocking
from fumehood.api.changes import AsyncChanges, Paths
from fumehood.api.held import AsyncHeldChanges
from fumehood.base.hub.blocking import run_blocking


class Changes(Blocking[AsyncChanges]):
    """What commands changed in the workspace or another folder, much as `git status` shows.

    It is frozen at the moment that it was taken, so what was reviewed is what gets applied, and it
    stays usable after the sandbox has closed. It is true if anything but ignored files changed.
    Get one from `SandboxContext.changes`. Its paths are sorted, relative and untrusted.

    Attributes:
        added: The new files and links, without git's own data.
        modified: Those whose content or mode changed.
        deleted: Those that are gone.
        ignored: The changed files that git ignored at the start. They are in no other list.
        folders: The empty folders that were made or removed. A patch cannot show them.
        modes: The new permissions that a patch cannot show, by path: those of a folder, bits other
            than the executable ones, and a new file that anyone may write.
        refs: What would happen to git's branches, tags and stash.
        git_notes: A line for each other change to git's data, such as a staged file or a setting.
        protected: The changed paths that `apply` would refuse, because the host would run them.
        conflicts: Those that it would refuse, because the host has changed them too.
    """

    def __init__(self, aio: AsyncChanges) -> None:
        super().__init__(aio)
        self.added, self.modified, self.deleted = aio.added, aio.modified, aio.deleted
        self.ignored, self.folders, self.modes = aio.ignored, aio.folders, aio.modes
        self.refs, self.git_notes = aio.refs, aio.git_notes
        self.protected, self.conflicts = aio.protected, aio.conflicts

    def __bool__(self) -> bool:
        return bool(self.aio)

    diff = blocking(AsyncChanges.diff)
    stat = blocking(AsyncChanges.stat)
    apply = blocking(AsyncChanges.apply)


class HeldChanges(Changes):
    """Versions of protected files that commands wrote and that wait for approval.

    A protected file is one that the host would run unasked, such as a git hook. `apply` makes the
    versions live, and `discard` throws them away. Get one from `SandboxContext.held`.

    Attributes:
        added: The new files, as sorted paths relative to the workspace. Git's config and hooks
            are included.
        modified: Those whose content or mode would change.
        deleted: Those that would go.
        conflicts: The paths that the host has changed too, which `apply` refuses.
    """

    aio: AsyncHeldChanges
    """Its async twin."""

    def discard(self, paths: Paths | None = None) -> None:
        """Throw the versions away. The host's files stay as they are.

        A running sandbox sees the host's versions again from its next command.

        Args:
            paths: The files and folders to discard. The default is all.

        Raises:
            UsageError: Nothing is held at one of `paths`.
        """
        run_blocking(self.aio.discard(paths))
