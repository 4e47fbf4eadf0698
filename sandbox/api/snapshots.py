"""Snapshots, as users see them."""

import builtins
import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from fumehood.api.arguments import Folder
from fumehood.api.blocking import Blocking, blocking, blocking_maker
from fumehood.api.client import Client, resolved_settings
from fumehood.base.hub.bridge import off_loop
from fumehood.base.settings.locations import configured_state_dir
from fumehood.base.settings.resolved import Settings
from fumehood.policies.errors import UsageError
from fumehood.state import snapshots
from fumehood.state.folder import StateFolder, open_store

if TYPE_CHECKING:
    from fumehood.base.settings.config import SandboxConfig

# Finding what to free reads every snapshot, so the files of a small one wait for routine pruning.
_FREED_AT_ONCE_BYTES = 16 << 20


class AsyncSnapshot:
    """A sandbox's files at one moment, like an image that `docker commit` made.

    It outlives its sandbox: one with a name until it is removed, and the others under `keep_for`
    and `keep_size`. Get one from `snapshot`, `get` or `list`. `Snapshot` is the blocking form.

    Attributes:
        id: 16 hexadecimal digits, which always stand for these files.
        name: The name that it was given, or None.
        size: The bytes that commands wrote. Snapshots share what they have in common.
        created: When it was taken, in seconds since the epoch.
        image: The name of its image, or None if it was made on the host's system folders.
        workspace: The path of the workspace that it holds, or None.
    """

    def __init__(self, store: StateFolder, summary: Mapping[str, Any]) -> None:
        self._store, self._summary = store, dict(summary)
        self.id: str = summary["id"]
        self.name: str | None = summary["name"]
        self.size: int = summary["size"]
        self.created: float = summary["created"]
        self.image: str | None = summary["image"]
        self.workspace: Path | None = summary["workspace"] and Path(summary["workspace"])

    @classmethod
    async def get(cls, key: str, *, state_dir: Folder = None) -> Self:
        """Find a snapshot that any program took.

        Args:
            key: Its name or id.
            state_dir: Its state folder. The default is the configured one.

        Returns:
            The snapshot.

        Raises:
            UsageError: There is no such snapshot.
        """
        store, key = open_store(state_dir or configured_state_dir()), key_of(key)
        return cls(store, (await off_loop(lambda: snapshots.find(store, key))).summary())

    @classmethod
    async def list(cls, *, state_dir: Folder = None) -> builtins.list[Self]:
        """List the snapshots of every program and sandbox.

        Args:
            state_dir: Their state folder. The default is the configured one.

        Returns:
            The snapshots, the oldest first.
        """
        store = open_store(state_dir or configured_state_dir())
        return [
            cls(store, each.summary()) for each in await off_loop(lambda: snapshots.select(store))
        ]

    async def remove(self) -> None:
        """Remove the snapshot. Sandboxes that started from it go on. This may be repeated."""
        await off_loop(lambda: snapshots.remove(self._store, self.id))
        if self.size >= _FREED_AT_ONCE_BYTES:
            await off_loop(self._store.layers.collect)

    def to_dict(self) -> dict[str, Any]:
        """Convert it for JSON.

        Returns:
            Its attributes, and as `sandbox` the id of the sandbox that it was taken of.
        """
        return dict(self._summary)

    def __eq__(self, other: object) -> bool:
        return self.id == other.id if isinstance(other, AsyncSnapshot) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"<Snapshot {self.id}{f' {self.name!r}' if self.name else ''}: {self.size} bytes>"


def _blocking_one(aio: AsyncSnapshot) -> "Snapshot":
    return Snapshot(aio)


def _blocking_all(found: list[AsyncSnapshot]) -> "list[Snapshot]":
    return [Snapshot(each) for each in found]


class Snapshot(Blocking[AsyncSnapshot]):
    """A sandbox's files at one moment, like an image that `docker commit` made.

    It outlives its sandbox: one with a name until it is removed, and the others under `keep_for`
    and `keep_size`. Get one from `SandboxContext.snapshot`, `get` or `list`.

    Attributes:
        id: 16 hexadecimal digits, which always stand for these files.
        name: The name that it was given, or None.
        size: The bytes that commands wrote. Snapshots share what they have in common.
        created: When it was taken, in seconds since the epoch.
        image: The name of its image, or None if it was made on the host's system folders.
        workspace: The path of the workspace that it holds, or None.

    Example:
        ```python
        ready = box.snapshot("ready")
        with SandboxContext(SandboxConfig(snapshot=ready)) as other:
            other.run_command("pytest")
        ```
    """

    def __init__(self, aio: AsyncSnapshot) -> None:
        super().__init__(aio)
        self.id, self.name, self.size, self.created = aio.id, aio.name, aio.size, aio.created
        self.image, self.workspace = aio.image, aio.workspace

    get = staticmethod(blocking_maker(_blocking_one, AsyncSnapshot.get))
    list = staticmethod(blocking_maker(_blocking_all, AsyncSnapshot.list))
    remove = blocking(AsyncSnapshot.remove)

    def to_dict(self) -> dict[str, Any]:
        """Convert it for JSON.

        Returns:
            Its attributes, and as `sandbox` the id of the sandbox that it was taken of.
        """
        return self.aio.to_dict()

    def __eq__(self, other: object) -> bool:
        return self.aio == (other.aio if isinstance(other, Snapshot) else other)

    def __hash__(self) -> int:
        return hash(self.aio)


def key_of(snapshot: object) -> str:
    """The name or id by which to look up what a caller gave as a snapshot."""
    key = snapshot.id if isinstance(snapshot, Snapshot | AsyncSnapshot) else snapshot
    if not isinstance(key, str):
        raise UsageError(f"give a Snapshot, or its name or id, not {snapshot!r:.60}")
    return key


async def take(
    client: Client, name: str | None, workspace: bool, replace: bool = False, for_fork: bool = False
) -> AsyncSnapshot:
    if not isinstance(workspace, bool) or not isinstance(replace, bool):
        raise UsageError("workspace and replace must each be True or False")
    name = None if name is None else snapshots.check_name(name)
    holder = await client.holder()
    taken = await holder.snapshot(
        name=name, workspace=workspace, replace=replace, for_fork=for_fork
    )
    return AsyncSnapshot(client.store, taken)


def fork_settings(source: Settings, taken: AsyncSnapshot, workspace: bool) -> Settings:
    """The settings of a fork. The snapshot gives it the image, and any overlay workspace."""
    kept = source.workspace if workspace and not taken.workspace else None
    return source._replace(snapshot=taken.id, image=None, workspace=kept)


@contextlib.contextmanager
def with_snapshot_pinned(config: "SandboxConfig") -> "Iterator[SandboxConfig | Settings]":
    """For a run of many sandboxes: all get the same files, whatever happens to the snapshot."""
    if not config.snapshot:
        yield config
        return
    store = open_store(config.state_dir)
    with store.layers.lease() as lease:
        yield snapshots.pinned(store, resolved_settings(config, None), lease)
