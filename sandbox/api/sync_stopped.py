"""The blocking form of a stopped sandbox."""

from typing import Any

from fumehood.api.blocking import Blocking, blocking, blocking_as, blocking_maker
from fumehood.api.snapshots import Snapshot
from fumehood.api.stopped import AsyncStoppedSandbox
from fumehood.api.sync_context import blocking_changes, blocking_context


def _blocking_one(aio: AsyncStoppedSandbox) -> "StoppedSandbox":
    return StoppedSandbox(aio)


def _blocking_all(found: list[AsyncStoppedSandbox]) -> "list[StoppedSandbox]":
    return [StoppedSandbox(each) for each in found]


class StoppedSandbox(Blocking[AsyncStoppedSandbox]):
    """A sandbox that no longer runs but still has files, like a stopped Docker container.

    Get one from `get` or `list`.

    Attributes:
        id: The id that it had while it ran.
        name: Its name, or None if it has been removed or another sandbox has taken the name.
        status: `"stopped"` has all its files. `"removed"` has only its unapplied work.
        expires_at: When its files go, in seconds since the epoch. None is never.
        loss: After a crash, what did not survive or may not have. Otherwise None.

    Example:
        ```python
        with StoppedSandbox.get("dev").start() as box:
            box.run_command("make")
        ```
    """

    def __init__(self, aio: AsyncStoppedSandbox) -> None:
        super().__init__(aio)
        self.id, self.name, self.status = aio.id, aio.name, aio.status
        self.expires_at, self.loss = aio.expires_at, aio.loss

    get = staticmethod(blocking_maker(_blocking_one, AsyncStoppedSandbox.get))
    list = staticmethod(blocking_maker(_blocking_all, AsyncStoppedSandbox.list))
    start = blocking_as(blocking_context, AsyncStoppedSandbox.start)
    changes = blocking_as(blocking_changes, AsyncStoppedSandbox.changes)
    snapshot = blocking_as(Snapshot, AsyncStoppedSandbox.snapshot)
    fork = blocking_as(blocking_context, AsyncStoppedSandbox.fork)
    remove = blocking(AsyncStoppedSandbox.remove)

    def to_dict(self) -> dict[str, Any]:
        """Convert it for JSON.

        Returns:
            What `fumehood ls --json` gives for it.
        """
        return self.aio.to_dict()
