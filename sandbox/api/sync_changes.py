"""The blocking face of a workspace's changes."""

from fumehood.api.blocking import Blocking, blocking
from fumehood.api.changes import AsyncChanges, Paths
from fumehood.api.held import AsyncHeldChanges
from fumehood.base.hub.blocking import run_blocking


class Changes(Blocking[AsyncChanges]):
    """The workspace's changes at one moment. It stays usable after the sandbox has closed."""

    def __init__(self, inner: AsyncChanges) -> None:
        super().__init__(inner)
        self.added, self.modified, self.deleted = inner.added, inner.modified, inner.deleted
        self.protected = inner.protected

    def __bool__(self) -> bool:
        return bool(self._inner)

    diff = blocking(AsyncChanges.diff)
    apply = blocking(AsyncChanges.apply)


class HeldChanges(Changes):
    """The versions of protected files that wait for approval, at one moment.

    `conflicts` holds the paths that the host has changed too, which `apply` refuses.
    """

    _inner: AsyncHeldChanges

    def __init__(self, inner: AsyncHeldChanges) -> None:
        super().__init__(inner)
        self.conflicts = inner.conflicts

    def discard(self, paths: Paths | None = None) -> None:
        """Throw the versions away: all, or those under `paths`. The host's files stay."""
        run_blocking(self._inner.discard(paths))
