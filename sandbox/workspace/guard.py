"""Looks after one sandbox's workspace, from before its first command to after its last."""

import dataclasses
import errno
import logging
import os
import shutil
from typing import TYPE_CHECKING

from fumehood.hub.loop import in_worker
from fumehood.policies.errors import StartError
from fumehood.policies.report import Control
from fumehood.results import Blocked
from fumehood.workspace.places import Places, host_mounts, places_of

if TYPE_CHECKING:
    from fumehood.holder.sandbox import HeldSandbox
    from fumehood.workspace.manifest import Manifest
    from fumehood.workspace.sentry import Sentry

_ONLY_A_COPY = (
    "the sandbox is on another machine, so its workspace is a copy: writes are lost unless they "
    "are fetched, with changes().apply(), `fumehood apply NAME` or `fumehood run --diff`"
)


class WorkspaceGuard:
    def __init__(self, sandbox: "HeldSandbox") -> None:
        self._sandbox = sandbox
        self.places: Places | None = None
        self.manifest: Manifest | None = None
        self.originals = sandbox.started.site.folder / "originals"
        self._sentry: Sentry | None = None
        self.caution: str | None = None
        self._quiet = True

    async def prepare(self) -> None:
        started = self._sandbox.started
        if not (workspace := started.spec.workspace) or workspace.mode == "read-only":
            return
        self.places = places = places_of(started.spec, started.policy)
        access = started.container.workspace_access
        tracked = started.config.track_changes and not started.config.fresh_per_command
        try:
            if access != "bind" or tracked:
                await self._take_manifest(places, access)
            if access == "bind":
                await self._post_sentry(places)
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EIO) and access == "copy"
            fix = "Raise limits.scratch and limits.memory, or use" if full else "Try again, or use"
            raise StartError(
                f"the workspace {places.root!r} could not be prepared: {error}. "
                f"{fix} a smaller workspace."
            ) from None
        if access != "bind":
            self._report("new ones stay in the sandbox, and apply() refuses them")
            if workspace.mode == "read-write":
                self.caution = _ONLY_A_COPY
                logging.getLogger("fumehood").warning(_ONLY_A_COPY)

    async def _take_manifest(self, places: Places, access: str) -> None:
        from fumehood.workspace.manifest import Manifest

        leave_out = places.hidden + (places.mounted if access != "bind" else [])
        if access == "overlayfs":  # or all that they hold would seem to have been deleted
            leave_out += await in_worker(host_mounts, places.root)
        self.manifest = await in_worker(Manifest, places.root, leave_out)
        if access == "bind":
            await in_worker(self.manifest.keep_originals, self.originals)
        elif access == "copy":
            await self._copy_in(self.manifest)

    async def _copy_in(self, manifest: "Manifest") -> None:
        from fumehood.files.beneath import Beneath
        from fumehood.files.entries import ANY_DEPTH
        from fumehood.files.jobs import read_entries
        from fumehood.files.sending import Transfer, pack_entries, send
        from fumehood.holder.own_service import OwnService

        service = OwnService(self._sandbox)
        with Beneath(manifest.root) as tree:
            pieces = pack_entries(tree, manifest.host.values(), Transfer())
            await send(service, pieces, manifest.root)
        listing = await read_entries(service, "list", manifest.root, ANY_DEPTH)
        manifest.inside = {entry.name: entry for entry in listing if entry.name}

    async def _post_sentry(self, places: Places) -> None:
        from fumehood.workspace.sentry import Sentry

        self._sentry = sentry = Sentry(places, self._is_idle)
        await in_worker(sentry.survey)
        how = "a scan, as inotify is absent or used up" if sentry.watcher.scans else "inotify"
        self._report(f"new ones are moved aside and reported when their command ends ({how})")

    def _report(self, addition: str) -> None:
        container, name = self._sandbox.container, "filesystem.protected"
        controls = {control.name: control for control in container.report}
        old = controls.get(name)
        detail = f"{old.detail}; {addition}" if old else addition
        controls[name] = Control(name, old.enforced if old else True, detail)
        container.report = dataclasses.replace(container.report, controls=(*controls.values(),))

    def _is_idle(self) -> bool:
        return self._quiet and not self._sandbox.link.channels and not self._sandbox.commands

    def after_command(self) -> list[Blocked]:
        return self._sweep("/")

    def after_write(self, path: str) -> list[Blocked]:
        """Only what concerns `path`: the rest waits for the command that did it."""
        return self._sweep(os.path.normpath(os.path.join(self._sandbox.launcher.cwd, path)))

    def _sweep(self, about: str) -> list[Blocked]:
        if not self._sentry:
            return []
        self._quiet = all(channel.gone for channel in self._sandbox.link.channels.values())
        self._sentry.sweep()
        return self._sentry.take_reports(about)

    def finish(self) -> None:
        """What background processes left has no command to be reported with, so it is logged."""
        sentry, self._sentry = self._sentry, None
        if sentry:
            sentry.stand_down()
            try:
                if not self._is_idle():
                    sentry.sweep()
                for blocked in sentry.take_reports():
                    logging.getLogger("fumehood").warning("protected path: %s", blocked.target)
            finally:
                sentry.close()
        if self.manifest:
            shutil.rmtree(self.originals, ignore_errors=True)
