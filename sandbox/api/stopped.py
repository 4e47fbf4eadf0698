"""Stopped sandboxes, as users see them."""

import builtins
import logging
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self

from fumehood.api import arguments, ending
from fumehood.api.arguments import Environment, Folder
from fumehood.api.context import AsyncSandboxContext, start_fork
from fumehood.api.forward import open_forward
from fumehood.api.snapshots import AsyncSnapshot, Snapshot, key_of
from fumehood.base.hub.bridge import off_loop
from fumehood.base.settings.locations import configured_state_dir
from fumehood.base.settings.resolved import SavedDisk, Settings
from fumehood.base.settings.snapshot import hiding_of
from fumehood.base.settings.stored import settings_to_start
from fumehood.policies.errors import FumehoodError, UsageError
from fumehood.state import snapshots, stopped
from fumehood.state.folder import StateFolder, open_store
from fumehood.state.stopped import StoppedRecord

if TYPE_CHECKING:
    from fumehood.api.changes import AsyncChanges
    from fumehood.runtimes.adapter import Runtime

_log = logging.getLogger("fumehood")


class AsyncStoppedSandbox:
    """A sandbox that no longer runs but still has files, like a stopped Docker container.

    Get one from `get` or `list`. `StoppedSandbox` is the blocking form.

    Attributes:
        id: The id that it had while it ran.
        name: Its name, or None if it has been removed or another sandbox has taken the name.
        status: `"stopped"` has all its files. `"removed"` has only its unapplied work.
        expires_at: When its files go, in seconds since the epoch. None is never.
        loss: After a crash, what did not survive or may not have. Otherwise None.
    """

    def __init__(self, store: StateFolder, record: StoppedRecord) -> None:
        self._store, self._summary = store, record.summary()
        self.id: str = record.id
        self.name: str | None = self._summary["name"]
        self.status: Literal["stopped", "removed"] = self._summary["status"]
        self.expires_at: float | None = record.expires_at
        self.loss: str | None = record.loss

    @classmethod
    async def get(cls, key: str, *, state_dir: Folder = None) -> Self:
        """Find one. If its keeper died, this stores its files first.

        Args:
            key: Its name or id.
            state_dir: Its state folder. The default is the configured one.

        Returns:
            The stopped sandbox.

        Raises:
            SandboxClosedError: There is no such sandbox.
            UsageError: It still runs.
            StateError: Its files cannot be stored, as on a full disk. They are not lost.
        """
        store = open_store(state_dir or configured_state_dir())
        key = arguments.text("a sandbox's name", key)
        return cls(store, await off_loop(lambda: ending.settled(store, key)))

    @classmethod
    async def list(cls, *, state_dir: Folder = None) -> builtins.list[Self]:
        """List the stopped sandboxes, and the removed ones whose work is kept.

        Args:
            state_dir: Their state folder. The default is the configured one.

        Returns:
            The sandboxes, in the order in which they stopped.
        """
        store = open_store(state_dir or configured_state_dir())
        return [cls(store, record) for record in await off_loop(lambda: stopped.select(store))]

    async def start(
        self,
        name: str | None = None,
        *,
        env: Environment = None,
        runtime: "str | Runtime | None" = None,
    ) -> AsyncSandboxContext:
        """Start it again as a detached sandbox, with its files and settings and a new id.

        Passed variables and secrets are taken from this program's environment.

        Args:
            name: The name to run under. The default is the one that it had.
            env: Values for the policy's `environment.set`, which are never stored. One is needed
                only if the earlier value is in neither the policy's file nor the environment.
            runtime: A runtime's name or an adapter, in place of the one that it was made with.

        Returns:
            A context that is connected to it.

        Raises:
            UsageError: The name is taken, or a variable's value is missing.
            StartError: It could not start, and is still stopped.
        """
        # Imported late, so that a client of a detached sandbox does not load asyncio.
        from fumehood.holder.keeper.launch import start_keeper  # noqa: PLC0415

        record = await self._record()
        if not (name := name or (record.name if record.has_name else None)):
            raise UsageError(
                f"the sandbox {record.id} has no name of its own. Give it one: "
                f"`fumehood start {record.id} --name NAME`."
            )
        settings = await self._settings(record, env)
        settings = settings._replace(snapshot=SavedDisk(record.disk))
        settings = settings._replace(runtime=runtime or settings.runtime)
        await start_keeper(name, settings, record.details.get("idle_timeout", 3600), record.id)
        box = await AsyncSandboxContext.connect(name, state_dir=self._store.path)
        for port, host_port, all_users in record.forwards:
            try:
                await open_forward(box.client, port, host_port, all_users, with_start=True)
            except FumehoodError as error:
                _log.warning("port %d is no longer forwarded: %s", port, error)
        return box

    async def changes(
        self, *, since: AsyncSnapshot | Snapshot | str | None = None, path: Folder = None
    ) -> "AsyncChanges":
        """Find its unapplied work, as `changes` does for a running sandbox.

        Args:
            since: A snapshot to compare with, in place of the start.
            path: A folder of the sandbox, in place of the workspace.

        Returns:
            The changes, to list, diff and apply.

        Raises:
            UsageError: It had no overlay workspace, and no `path` is given.
        """
        # Imported late, because only this call needs the git readers.
        from fumehood.api.review import review_disk  # noqa: PLC0415

        store, record = self._store, await self._record()

        async def on_applied(layer: str) -> None:
            await off_loop(lambda: stopped.add_applied(store, record.id, layer))

        earlier = None if since is None else key_of(since)
        folder = None if path is None else arguments.text("path", path)
        settings = record.settings._replace(state_dir=store.path)
        return await review_disk(
            store, record.disk, settings, record.id, on_applied, earlier, folder
        )

    async def snapshot(
        self, name: str | None = None, workspace: bool = True, *, replace: bool = False
    ) -> AsyncSnapshot:
        """Make a snapshot of its files.

        Args:
            name: As for a running sandbox's `snapshot`.
            workspace: Whether to include the workspace. A read-write one must be left out.
            replace: Whether to take the name from a snapshot that has it.

        Returns:
            The snapshot.

        Raises:
            UsageError: The name is invalid or taken, or the workspace is read-write.
        """
        record = await self._record()
        take = partial(_take, self._store, record, name, workspace, replace, "snapshot")
        return await off_loop(take)

    async def fork(
        self,
        name: str | None = None,
        workspace: bool = True,
        *,
        idle_timeout: float | None = 3600,
        env: Environment = None,
    ) -> AsyncSandboxContext:
        """Start another sandbox with its files and settings. This one stays as it is.

        Args:
            name: With a name the fork is detached. Without one it belongs to this program.
            workspace: Whether the fork gets the workspace. A read-write one must be left out.
            idle_timeout: For a detached fork, as in `create`.
            env: As in `start`.

        Returns:
            A new context, which has started.

        Raises:
            UsageError: As from `start`, or the workspace is read-write.
            StartError: The fork could not start.
        """
        record, idle_seconds = await self._record(), arguments.seconds(idle_timeout)
        settings = await self._settings(record, env)
        taken = await off_loop(lambda: _take(self._store, record, None, workspace, False, "forked"))
        return await start_fork(settings, taken, name, workspace, idle_seconds, None)

    async def remove(self, *, discard: bool = False) -> None:
        """Remove it. Unapplied work in its overlay is kept for `keep_for`, with a logged warning.

        Args:
            discard: Whether to give that work up too. One that is `"removed"` needs this.
        """
        await off_loop(lambda: ending.remove_if_there(self._store, self.id, discard))

    def to_dict(self) -> dict[str, Any]:
        """Convert it for JSON.

        Returns:
            What `fumehood ls --json` gives for it.
        """
        return dict(self._summary)

    def __repr__(self) -> str:
        return f"<StoppedSandbox {self.name or self.id}: {self.status}>"

    async def _record(self) -> StoppedRecord:
        """Its record as it is now: another program may have applied its work, or started it."""
        record = await off_loop(lambda: ending.settled(self._store, self.id))
        if record.loss:
            _log.warning("the sandbox %r did not stop in order: %s", record.key, record.loss)
        return record

    async def _settings(self, record: StoppedRecord, env: Environment) -> Settings:
        given = arguments.environment(env) or {}
        settings = await off_loop(lambda: settings_to_start(record.stored_settings, given))
        return settings._replace(state_dir=self._store.path)


def _take(
    store: StateFolder,
    record: StoppedRecord,
    name: str | None,
    with_workspace: bool,
    replace: bool,
    event: str,
) -> AsyncSnapshot:
    settings, disk = record.settings, record.disk
    mode = settings.policy.filesystem.workspace
    if with_workspace and settings.workspace and not disk.workspace and mode == "read-write":
        raise snapshots.read_write_error(str(settings.workspace))
    disk = disk if with_workspace else disk.without_workspace()
    with store.layers.lease() as lease:
        lease.add(disk.layers)
        taken = snapshots.create(
            store,
            disk,
            name,
            sandbox=record.id,
            hiding=hiding_of(settings.policy),
            omits_workspace=bool(settings.workspace and not disk.workspace),
            replace=replace,
        )
    stopped.audit(store, event, record, snapshot=taken.id, snapshot_name=name, size=taken.size)
    return AsyncSnapshot(store, taken.summary())
