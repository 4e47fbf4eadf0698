"""A running container of an engine."""

import contextlib
import functools
import socket
import threading
from collections.abc import Mapping

from fumehood.policies.errors import StateError
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.adapter import (
    Broker,
    Cause,
    Disk,
    EngineDisk,
    RootChanges,
    Site,
    Totals,
    WorkspaceAccess,
)
from fumehood.runtimes.controls import Evidence, judge
from fumehood.runtimes.docker import endpoint, images, leftovers
from fumehood.runtimes.docker.cgroup import Cgroup
from fumehood.runtimes.docker.engine import ENGINE_ERRORS, Engine, explained, retrying, said_by
from fumehood.runtimes.docker.images import Image
from fumehood.runtimes.docker.layout import Layout
from fumehood.runtimes.docker.relay import Relay
from fumehood.runtimes.docker.request import outlives_holder

_ADDED, _DELETED = 1, 2
_DIFF_SECONDS = 600


def engine_disk(
    spec: ContainerSpec,
    site: Site,
    engine: Engine,
    image: Image,
    layout: Layout,
    has_root_changes: bool,
) -> EngineDisk:
    unfilled = None
    if has_root_changes:
        unfilled = (*(tmpfs.target for tmpfs in layout.scratch), *image.volumes)
    ask = functools.partial(root_changes, engine, site)
    return EngineDisk(
        image.pinned,
        (layout.uid, layout.gid),
        layout.own_folders,
        unfilled,
        ask,
        outlives_holder(spec),
    )


def root_changes(engine: Engine, site: Site) -> RootChanges:
    try:
        with engine.patient_client(_DIFF_SECONDS) as api:
            found = retrying(lambda: api.diff(leftovers.name_of(site))) or ()
    except ENGINE_ERRORS as error:
        raise StateError(
            f"{engine.title} cannot say what the sandbox has changed: {said_by(error)}. "
            "Fix: try again, or mend that in the engine"
        ) from None
    added, deleted = ([c["Path"] for c in found if c["Kind"] == k] for k in (_ADDED, _DELETED))
    return RootChanges(added, deleted)


class EngineContainer:
    needs_heartbeat = True
    broker: Broker | None = None
    disk: Disk | None = None
    own_process_limit: int | None = None  # RLIMIT_NPROC would count the uid's other processes too

    def __init__(
        self,
        runtime: str,
        spec: ContainerSpec,
        site: Site,
        engine: Engine,
        image: Image,
        relay: Relay,
        cgroup: Cgroup | None,
        evidence: Evidence,
        engine_disk: EngineDisk,
    ) -> None:
        self.engine_disk: EngineDisk | None = engine_disk
        self.report = judge(spec, evidence)
        self.stream = relay.stream
        self.env: Mapping[str, str] = {**image.env, **spec.env}
        self.spec, self.cwd = spec, spec.cwd
        self.image_digest: str | None = image.digest
        self.workspace_access: WorkspaceAccess = evidence.workspace_access
        self._site, self._relay = site, relay
        self._engine, self._cgroup = engine, cgroup
        self._runtime, self._image = runtime, image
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

    def is_outdated(self) -> bool:
        """Whether a start would now get another image, or go to another engine."""
        runtime, engine, own = self._runtime, self._engine, self._image
        if endpoint.find(runtime) != engine.endpoint:
            return True
        if self.spec.disk.image:
            return False
        with explained(runtime, engine.endpoint):
            now = images.obtain(runtime, engine, own.pinned.name, self._site.state_dir)
        return now.id != own.id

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
                leftovers.remove(self._engine, self._site)
                self._destroyed = True
