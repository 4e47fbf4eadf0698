"""The blocking face of a workspace's changes."""

from fumehood.api.changes import AsyncChanges
from fumehood.api.faces import Face, blocking


class Changes(Face[AsyncChanges]):
    """The workspace's changes at one moment. It stays usable after the sandbox has closed."""

    def __init__(self, inner: AsyncChanges) -> None:
        super().__init__(inner)
        self.added, self.modified, self.deleted = inner.added, inner.modified, inner.deleted
        self.protected = inner.protected

    def __bool__(self) -> bool:
        return bool(self._inner)

    diff = blocking(AsyncChanges.diff)
    apply = blocking(AsyncChanges.apply)
