"""What the two ways of sharing a host folder, by the broker and by a mirror, have in common."""

from typing import Protocol


class FolderSharing(Protocol):
    """How edits cross between the host's folders and the sandbox. Its methods run on the hub, and
    only schedule: whatever reads a folder or grows with one is done in a worker."""

    @property
    def needs_sync(self) -> bool:
        """Whether a command that ends now must wait for `after_command`."""

    async def start(self) -> None: ...

    async def before_command(self) -> None: ...

    async def after_command(self) -> None: ...

    async def before_close(self) -> None:
        """Called after the commands have ended, while the guest still answers."""

    async def close(self) -> None: ...


class Activity(Protocol):
    """What a `FolderSharing` needs to know of its sandbox, and a way to end it."""

    def has_processes(self) -> bool: ...

    def has_commands(self) -> bool: ...

    async def is_idle(self) -> bool: ...

    def abort(self, cause: str) -> None: ...
