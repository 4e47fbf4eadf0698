"""A running container of an engine."""

import contextlib
import socket
import threading
from collections.abc import Mapping

from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.adapter import Broker, Cause, Disk, Site, Totals, WorkspaceAccess
from fumehood.runtimes.controls import Evidence, judge
from fumehood.runtimes.docker import leftovers
from fumehood.runtimes.docker.cgroup import Cgroup
from fumehood.runtimes.docker.engine import ENGINE_ERRORS, Engine
from fumehood.runtimes.docker.images import Image
from fumehood.runtimes.docker.relay import Relay


class EngineContainer:
    needs_heartbeat = True
    broker: Broker | None = None
    disk: Disk | None = None
    own_process_limit: int | None = None  # RLIMIT_NPROC would count the uid's other processes too

    def __init__(
        self,
        spec: ContainerSpec,
        site: Site,
        engine: Engine,
        image: Image,
        relay: Relay,
        cgroup: Cgroup | None,
        evidence: Evidence,
    ) -> None:
        self.report = judge(spec, evidence)
        self.stream = relay.stream
        self.env: Mapping[str, str] = {**image.env, **spec.env}
        self.spec, self.cwd = spec, spec.cwd
        self.image_digest: str | None = image.digest
        self.workspace_access: WorkspaceAccess = evidence.workspace_access
        self._site, self._relay = site, relay
        self._engine, self._cgroup = engine, cgroup
        self.resources = contextlib.ExitStack()
        self._destroying = threading.Lock()
        self._destroyed = False

    def oom_kills(self) -> int | None:
        return self._cgroup.oom_kills() if self._cgroup else None

    def measure(self) -> Totals:
        if self._cgroup:
            return self._cgroup.measure()
        try:
            stats = self._engine.api.stats(
                leftovers.name_of(self._site), stream=False, one_shot=True
            )
        except ENGINE_ERRORS:
            return Totals(None, None, None)
        used = stats.get("cpu_stats", {}).get("cpu_usage", {}).get("total_usage")
        return Totals(
            None if used is None else used / 1e9,
            stats.get("memory_stats", {}).get("usage"),
            stats.get("pids_stats", {}).get("current"),
        )

    def diagnose(self) -> str:
        if said := self._relay.stderr_tail():
            return f"its container said: {said}"
        if not self._engine.answers():
            return str(
                Cause(f"the engine at {self._engine.endpoint} has stopped", "start it again")
            )
        return "its container was stopped from outside, or ran out of memory"

    def destroy(self) -> None:
        with self._destroying, self.resources:
            with contextlib.suppress(OSError):
                self.stream.shutdown(socket.SHUT_RDWR)
            self.stream.close()
            if not self._destroyed:
                has_volumes = not self._engine.sees_our_files
                leftovers.remove(self._engine, self._site, search=has_volumes)
                self._destroyed = True
