"""Looks after one sandbox's host folders, from before its first command to after its last."""

import errno
import logging
import shutil
from collections.abc import Iterator
from typing import TYPE_CHECKING, Protocol

from fumehood.base.hub.loop import in_worker
from fumehood.base.results import Blocked
from fumehood.capabilities.workspace.notices import Notices
from fumehood.capabilities.workspace.places import host_mounts, places_of
from fumehood.policies.errors import FumehoodError, StartError
from fumehood.policies.spec import OWN_FOLDER

if TYPE_CHECKING:
    from fumehood.capabilities.workspace.manifest import Manifest
    from fumehood.capabilities.workspace.shared import SharedFolders
    from fumehood.holder.sandbox import HeldSandbox

_GIT_FAILED = (128, 129)


class Sharing(Protocol):
    """How edits cross between the host's folders and the sandbox: by the broker, or by copying."""

    @property
    def is_unsettled(self) -> bool:
        """Whether a command that ends now must wait for `after_command`."""

    async def start(self) -> None: ...

    async def before_command(self) -> None: ...

    async def after_command(self) -> None: ...

    async def before_close(self) -> None:
        """The commands have ended, and the guest still answers."""

    async def close(self) -> None: ...


class WorkspaceGuard:
    def __init__(self, sandbox: "HeldSandbox") -> None:
        self._sandbox = sandbox
        self.manifest: Manifest | None = None
        self.originals = sandbox.started.site.folder / "originals"
        self.notices = Notices()
        self._shared: SharedFolders | None = None
        self._sharing: Sharing | None = None

    async def prepare(self) -> None:
        spec, container = self._sandbox.started.spec, self._sandbox.container
        try:
            if container.broker or spec.writable:
                await self._start_sharing()
            if spec.git_files:
                await self._send(OWN_FOLDER, self._git_files())
            if spec.workspace and spec.workspace.mode != "read-only":
                await self._track_changes()
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EIO) and not container.broker
            fix = (
                "Raise limits.scratch and limits.memory, or use" if is_full else "Try again, or use"
            )
            what = f"workspace {spec.workspace.path!r}" if spec.workspace else "writable folders"
            raise StartError(
                f"the {what} could not be prepared: {error}. {fix} a smaller workspace."
            ) from None

    async def _start_sharing(self) -> None:
        from fumehood.capabilities.workspace.shared import SharedFolders

        sandbox, started = self._sandbox, self._sandbox.started
        shared = SharedFolders(started.spec, started.store.db, started.store.path, self.notices)
        self._shared = shared
        if broker := sandbox.container.broker:
            from fumehood.capabilities.workspace.brokered.sharing import BrokeredSharing

            self._sharing = BrokeredSharing(sandbox, shared, broker)
        else:
            from fumehood.capabilities.workspace.mirrored.sharing import MirroredSharing

            self._sharing = MirroredSharing(sandbox, shared)
        await self._sharing.start()

    def _git_files(self) -> Iterator[bytes]:
        from fumehood.capabilities.files.sending import pack_content

        for path, text in self._sandbox.started.spec.git_files.items():
            content = text.encode(errors="surrogateescape")
            yield pack_content(path.removeprefix(f"{OWN_FOLDER}/"), 0o100644, content)

    async def _send(self, folder: str, pieces: Iterator[bytes]) -> None:
        from fumehood.capabilities.files.entries import Entry
        from fumehood.capabilities.files.sending import send
        from fumehood.holder.own_service import OwnService

        def with_root() -> Iterator[bytes]:
            yield Entry("", 0o40755, 0, 0, 0, 0).encode()
            yield from pieces

        await send(OwnService(self._sandbox), with_root(), folder)

    async def _track_changes(self) -> None:
        started, access = self._sandbox.started, self._sandbox.container.workspace_access
        places = places_of(started.spec)
        is_in_place = places.root in started.spec.writable
        is_asked = started.config.track_changes and not started.config.fresh_per_command
        if is_in_place and not is_asked and access != "copy":
            return
        from fumehood.capabilities.workspace.manifest import Manifest

        leave_out = places.hidden + (places.mounted if access != "bind" else [])
        if access == "overlayfs":  # or all that they hold would seem to have been deleted
            leave_out += await in_worker(host_mounts, places.root)
        self.manifest = manifest = await in_worker(Manifest, places.root, leave_out)
        if is_in_place:
            await in_worker(manifest.keep_originals, self.originals)
        elif access == "copy":
            await self._copy_in(manifest)
        if "copy" in access:
            await self._list_inside(manifest)

    async def _copy_in(self, manifest: "Manifest") -> None:
        from fumehood.capabilities.files.beneath import Beneath
        from fumehood.capabilities.files.entries import parents
        from fumehood.capabilities.files.sending import Transfer, pack_content, pack_entries

        def pieces(tree: Beneath) -> Iterator[bytes]:
            yield from pack_entries(tree, manifest.host.values(), Transfer())
            for path, (mode, content) in self._sandbox.started.spec.stand_ins.items():
                if (name := path.removeprefix(f"{manifest.root}/")) != path:
                    yield from (pack_content(up, 0o40755, b"") for up in sorted(parents(name)))
                    yield pack_content(name, mode, content)

        with Beneath(manifest.root) as tree:
            await self._send(manifest.root, pieces(tree))

    async def _list_inside(self, manifest: "Manifest") -> None:
        from fumehood.capabilities.files.entries import ANY_DEPTH
        from fumehood.capabilities.files.jobs import read_entries
        from fumehood.holder.own_service import OwnService

        listing = await read_entries(OwnService(self._sandbox), "list", manifest.root, ANY_DEPTH)
        manifest.inside = {entry.name: entry for entry in listing if entry.name}

    async def before_command(self) -> None:
        if self._sharing:
            await self._sharing.before_command()

    @property
    def is_unsettled(self) -> bool:
        return self._sharing is not None and self._sharing.is_unsettled

    async def after_command(self) -> None:
        if self._sharing and self._sharing.is_unsettled:
            await self._sharing.after_command()

    def blocked_since(self, mark: int, code: int | None) -> list[Blocked]:
        """What a command that ended with `code` is told. Each is put on record once."""
        named, untold = self.notices.take(mark)
        for blocked in untold:
            self._sandbox.audit("denied", **vars(blocked))
        if code in _GIT_FAILED and (top := self._sandbox.started.spec.sharing.unseen_repository):
            why = (
                f"git cannot see the repository {top!r} that holds the workspace; make that the "
                f"workspace, or add it to filesystem.read and {f'{top}/.git'!r} to filesystem.write"
            )
            named.append(Blocked("path", why, "filesystem.read"))
        return named

    async def before_close(self) -> None:
        if self._sharing:
            await self._sharing.before_close()

    async def finish(self) -> None:
        """What background processes left has no command to be reported with, so it is logged."""
        log = logging.getLogger("fumehood")
        try:
            if self._sharing:
                await self._sharing.close()
        except (OSError, FumehoodError) as error:
            log.warning("the last writes to protected paths could not be held: %s", error)
        finally:
            if self._shared:
                self._shared.close()
        for blocked in self.blocked_since(self.notices.count, None):
            log.warning("%s: %s", blocked.kind, blocked.target)

    def remove_originals(self) -> None:
        if self.manifest:
            shutil.rmtree(self.originals, ignore_errors=True)
