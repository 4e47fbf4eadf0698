"""The blocking form of a workspace's changes."""

from fumehood.api.blocking import Blocking, blocking
from fumehood.api.changes import AsyncChanges, Paths
from fumehood.api.held import AsyncHeldChanges
from fumehood.base.hub.blocking import run_blocking


class Changes(Blocking[AsyncChanges]):
    """What commands changed in the workspace, at one moment, much as `git status` shows.

    It has its own copy of each version, so what was reviewed is what gets applied, and it stays
    usable after the sandbox has closed. It is true if anything changed. Get one from
    `SandboxContext.changes`.

    Attributes:
        added: The new files and links, as sorted relative paths, without git's own data.
        modified: Those whose content or mode changed.
        deleted: Those that are gone.
        protected: The changed paths that `apply` would refuse, because the host would run them.
    """

    def __init__(self, aio: AsyncChanges) -> None:
        super().__init__(aio)
        self.added, self.modified, self.deleted = aio.added, aio.modified, aio.deleted
        self.protected = aio.protected

    def __bool__(self) -> bool:
        return bool(self.aio)

    diff = blocking(AsyncChanges.diff)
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

    def __init__(self, aio: AsyncHeldChanges) -> None:
        super().__init__(aio)
        self.conflicts = aio.conflicts

    def discard(self, paths: Paths | None = None) -> None:
        """Throw the versions away. The host's files stay as they are.

        A running sandbox sees the host's versions again from its next command.

        Args:
            paths: The files and folders to discard. The default is all.

        Raises:
            UsageError: Nothing is held at one of `paths`.
        """
        run_blocking(self.aio.discard(paths))
