"""A running container on this machine, whichever runtime started it."""

import contextlib
import socket
import threading
from collections.abc import Mapping

from fumehood.policies.escaping import one_line
from fumehood.policies.report import EnforcementReport
from fumehood.runtimes.adapter import Broker, Cause, Disk, EngineDisk, Site, Totals, WorkspaceAccess
from fumehood.runtimes.linux import causes, leftovers
from fumehood.runtimes.linux.broker import BrokerProcess
from fumehood.runtimes.linux.cgroups import Cgroups
from fumehood.runtimes.linux.disk import LocalDisk
from fumehood.runtimes.linux.plan import Plan

_LOG_TAIL_BYTES = 2000


class LocalContainer:
    engine_disk: EngineDisk | None = None
    needs_heartbeat = False

    def __init__(
        self,
        plan: Plan,
        stream: socket.socket,
        cgroups: Cgroups,
        report: EnforcementReport,
        own_process_limit: int | None,
        counts_processes: bool,
        broker: BrokerProcess | None,
        disk: LocalDisk,
    ) -> None:
        self.disk: Disk | None = disk
        self._disk = disk
        self.broker: Broker | None = broker
        self._broker = broker
        self.stream = stream
        self.report = report
        self.env: Mapping[str, str] = plan.env
        self.spec, self.cwd = plan.spec, plan.spec.cwd
        self.image_digest = plan.disk.image.digest if plan.disk.image else None
        self.resources = contextlib.ExitStack()
        self.workspace_access: WorkspaceAccess = plan.mounts.workspace_access
        self.own_process_limit = own_process_limit
        self._counts_processes = counts_processes
        self._site = plan.site
        self._cgroups = cgroups
        self._processes = leftovers.marked(plan.site)
        self._destroying = threading.Lock()

    def oom_kills(self) -> int | None:
        return self._cgroups.oom_kills()

    def measure(self) -> Totals:
        totals = self._cgroups.measure()
        return totals if self._counts_processes else totals._replace(processes=None)

    def diagnose(self) -> str:
        return diagnose(self._site, self.oom_kills())

    def destroy(self) -> None:
        with self._destroying:
            self._disk.close()
            with contextlib.suppress(OSError):
                self.stream.shutdown(socket.SHUT_RDWR)
            self.stream.close()
            if self._broker:
                self._broker.close()
            leftovers.remove(
                self._site, search=False, processes=self._processes, cgroups=self._cgroups.folders
            )
            self.resources.close()  # last, when no process still uses its ids or image


def diagnose(site: Site, oom_kills: int | None) -> str:
    if output := log_tail(site):
        return str(causes.of_output(output))
    if oom_kills:
        detail = "the memory limit has killed processes, and probably the sandbox's first"
        return str(Cause(detail, "raise limits.memory"))
    return "the sandbox ended without a word: something outside it may have killed it"


def log_tail(site: Site) -> str:
    """The end of the log, on one printable line: the sandbox may have written it."""
    try:
        with (site.folder / leftovers.LOG).open("rb") as log:
            log.seek(max(0, log.seek(0, 2) - _LOG_TAIL_BYTES))
            text = log.read(_LOG_TAIL_BYTES).decode(errors="replace")
    except OSError:
        return ""
    return one_line(text)
