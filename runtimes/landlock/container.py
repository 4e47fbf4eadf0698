"""A running sandbox that has no namespaces."""

import contextlib
import os
import socket
import threading
from collections.abc import Mapping

from fumehood.policies.compile import ROOT_STAND_IN
from fumehood.policies.mounts import SHARED_MEMORY
from fumehood.policies.report import EnforcementReport
from fumehood.policies.spec import ContainerSpec, HostRoot
from fumehood.runtimes.adapter import Broker, Disk, EngineDisk, Site, Totals, WorkspaceAccess
from fumehood.runtimes.landlock.broker import EmulatingBroker
from fumehood.runtimes.landlock.view import View
from fumehood.runtimes.linux import leftovers
from fumehood.runtimes.linux.cgroups import Cgroups
from fumehood.runtimes.linux.container import diagnose


class LandlockContainer:
    disk: Disk | None = None
    image_digest: str | None = None
    own_process_limit: int | None = None
    needs_heartbeat = False

    def __init__(
        self,
        spec: ContainerSpec,
        site: Site,
        view: View,
        stream: socket.socket,
        broker: EmulatingBroker,
        cgroups: Cgroups,
        report: EnforcementReport,
    ) -> None:
        assert isinstance(spec.root, HostRoot)
        self.spec, self.cwd, self.stream, self.report = spec, spec.cwd, stream, report
        self.env: Mapping[str, str] = {**spec.root.env, **spec.env}
        self.workspace_access: WorkspaceAccess = view.workspace_access
        # With nothing to guard, the broker has no question for the holder.
        self.broker: Broker | None = broker if spec.writable or spec.guards_reads else None
        self.engine_disk: EngineDisk | None = EngineDisk(
            image=None,
            user=(spec.user.uid, spec.user.gid),
            user_in_layers=(os.geteuid() or ROOT_STAND_IN, os.getegid() or ROOT_STAND_IN),
            folders=view.own_folders(but=SHARED_MEMORY),
            unsaved=(SHARED_MEMORY,) if SHARED_MEMORY in spec.scratch else (),
        )
        self.resources = contextlib.ExitStack()
        self._site, self._broker, self._cgroups = site, broker, cgroups
        self._inits = leftovers.marked(site, leftovers.INITS)
        self._destroying = threading.Lock()

    def oom_kills(self) -> int | None:
        return self._cgroups.oom_kills()

    def measure(self) -> Totals:
        return self._cgroups.measure()

    def diagnose(self) -> str:
        return diagnose(self._site, self.oom_kills())

    def destroy(self) -> None:
        with self._destroying:
            with contextlib.suppress(OSError):
                self.stream.shutdown(socket.SHUT_RDWR)
            self.stream.close()
            self._broker.close()
            leftovers.remove(
                self._site, search=False, inits=self._inits, cgroups=self._cgroups.folders
            )
            self.resources.close()
