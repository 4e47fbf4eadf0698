"""Guards one sandbox's writable host folders, from before its first command to its end."""

import errno
import logging
from collections.abc import Awaitable, Callable

from fumehood.base.hub.blocking import run_blocking
from fumehood.base.hub.loop import in_worker
from fumehood.base.results import Blocked
from fumehood.base.rpc.operations import FileOperations
from fumehood.capabilities.files.sending import pack_content, send_tree
from fumehood.capabilities.workspace.notices import MAX_NAMED, Notices
from fumehood.capabilities.workspace.sharing import Activity, FolderSharing
from fumehood.policies.errors import FumehoodError, StartError
from fumehood.policies.spec import OWN_FOLDER, ContainerSpec
from fumehood.runtimes.adapter import Broker, Site
from fumehood.state.audit.recorder import Audit
from fumehood.state.registry.database import Database

_GIT_FAILED = (128, 129)


class WorkspaceGuard:
    """Starts the broker or the mirror, syncs around each command, and reports what was held."""

    def __init__(
        self,
        spec: ContainerSpec,
        site: Site,
        db: Database,
        broker: Broker | None,
        files: FileOperations,
        activity: Activity,
        audit: Audit,
    ) -> None:
        self.notices = Notices(spec.workspace.path if spec.workspace else None)
        self._spec, self._site, self._db, self._broker = spec, site, db, broker
        self._files, self._activity, self._audit = files, activity, audit
        self._sharing: FolderSharing | None = None

    async def prepare(self, start_tracking: Callable[[], Awaitable[None]]) -> None:
        spec = self._spec
        try:
            if self._broker or spec.writable:
                self._sharing = await in_worker(self._make_sharing)
                await self._sharing.start()
            if spec.git_files:
                await in_worker(self._send_git_files)
            await start_tracking()
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EIO) and not self._broker
            fix = (
                "Raise limits.scratch and limits.memory, or use" if is_full else "Try again, or use"
            )
            what = f"workspace {spec.workspace.path!r}" if spec.workspace else "writable folders"
            raise StartError(
                f"the {what} could not be prepared: {error}. {fix} a smaller workspace."
            ) from None

    def _make_sharing(self) -> FolderSharing:
        """Create the broker's or the mirror's `FolderSharing`. Runs in a worker."""
        common = self._spec, self._site, self._db, self.notices, self._activity
        if self._broker:
            # Imported late, so that a start loads only the kind of sharing that it uses.
            from fumehood.capabilities.workspace.brokered import sharing as brokered  # noqa: PLC0415

            return brokered.BrokeredSharing(*common, self._broker)
        from fumehood.capabilities.workspace.mirrored import sharing as mirrored  # noqa: PLC0415

        return mirrored.MirroredSharing(*common, self._files)

    def _send_git_files(self) -> None:
        pieces = (
            pack_content(
                path.removeprefix(f"{OWN_FOLDER}/"), 0o100644, text.encode(errors="surrogateescape")
            )
            for path, text in self._spec.git_files.items()
        )
        run_blocking(send_tree(self._files, pieces, OWN_FOLDER))

    async def before_command(self) -> None:
        if self._sharing:
            await self._sharing.before_command()

    @property
    def needs_sync(self) -> bool:
        """Whether a command that ends now must wait for `after_command`."""
        return self._sharing is not None and self._sharing.needs_sync

    async def after_command(self) -> None:
        if self._sharing and self._sharing.needs_sync:
            await self._sharing.after_command()

    def blocked_since(self, mark: int, code: int | None) -> list[Blocked]:
        """The notices for a command that ended with `code`. Each is audited the first time."""
        named, unreported = self.notices.take(mark)
        for blocked in unreported[:MAX_NAMED]:
            self._audit("denied", **vars(blocked))
        if others := [blocked.target for blocked in unreported[MAX_NAMED:]]:
            summary = Blocked("protected", f"and {len(others)} more", "filesystem.write")
            self._audit("denied", **vars(summary), targets=others)
        if code in _GIT_FAILED and (top := self._spec.sharing.unseen_repository):
            why = (
                f"git cannot see the repository {top!r} that holds the workspace; make that the "
                f"workspace, or add it to filesystem.read and {f'{top}/.git'!r} to filesystem.write"
            )
            named.append(Blocked("path", why, "filesystem.read"))
        if code in _GIT_FAILED and (folder := self._spec.sharing.read_only_repository):
            why = (
                f"git cannot write {folder!r}, which lies outside the overlay; to commit in an "
                "overlay, make a clone the workspace, and not a linked worktree or a submodule"
            )
            named.append(Blocked("path", why, "filesystem.workspace"))
        return named

    async def before_close(self) -> None:
        if self._sharing:
            await self._sharing.before_close()

    async def finish(self) -> None:
        """Do the last sync, and log its notices, since no command's result can carry them now."""
        log = logging.getLogger("fumehood")
        try:
            if self._sharing:
                await self._sharing.close()
        except (OSError, FumehoodError) as error:
            log.warning("the last writes to protected paths could not be held: %s", error)
        for blocked in self.blocked_since(self.notices.count, None):
            log.warning("%s: %s", blocked.kind, blocked.target)
