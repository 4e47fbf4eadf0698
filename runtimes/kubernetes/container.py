"""One sandbox's pod, from its admission to its deletion."""

import contextlib
import logging
import shutil
import socket
import threading
import time
from collections.abc import Mapping

from fumehood.policies.disk import PinnedImage
from fumehood.policies.errors import StartError
from fumehood.policies.mounts import SHARED_MEMORY
from fumehood.policies.report import EnforcementReport
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.adapter import Broker, Cause, Disk, EngineDisk, Site, Totals, WorkspaceAccess
from fumehood.runtimes.controls import judge
from fumehood.runtimes.guest.handshake import GREETING_SECONDS
from fumehood.runtimes.host.locks import has_given_up
from fumehood.runtimes.kubernetes import causes, preamble
from fumehood.runtimes.kubernetes.causes import ClusterError, Pod
from fumehood.runtimes.kubernetes.cluster import Cluster
from fumehood.runtimes.kubernetes.evidence import pod_evidence
from fumehood.runtimes.kubernetes.manifest import (
    CARRIED_GUEST,
    INSTALL,
    RELAY,
    SANDBOX,
    image_name,
    mount_plan,
    scratch_folders,
)
from fumehood.runtimes.kubernetes.placement import Placement
from fumehood.runtimes.kubernetes.pump import Pump
from fumehood.runtimes.kubernetes.settings import KubernetesSettings
from fumehood.runtimes.kubernetes.watcher import PodWatcher

_STATUS_SECONDS = 10  # a kubelet reports an exit some time after the stream ends


def pinned_image(spec: ContainerSpec, image_id: str) -> PinnedImage:
    """The image that the node runs. A snapshot's files are never laid on another than their own."""
    reference = image_id.rpartition("://")[2]
    digest = reference.rpartition("@")[2] or None
    if not (pinned := spec.disk.image):
        config = {"reference": reference} if "@" in reference else {"id": digest}
        return PinnedImage(image_name(spec), digest, config)
    was_asked_by_name = not (pinned.by_digest or pinned.config.get("reference"))
    if was_asked_by_name and pinned.digest not in (None, digest):
        raise StartError(
            f"the snapshot was made on the image {pinned.name!r:.200} ({pinned.digest}), and the "
            f"node's is {digest!r:.100}. Fix: load that image onto the node, or use the "
            "snapshot on the runtime that made it"
        )
    return pinned


class PodContainer:
    engine_disk: EngineDisk | None = None  # set once it is connected
    needs_heartbeat = True
    broker: Broker | None = None
    disk: Disk | None = None
    # RLIMIT_NPROC would count the uid's processes on the whole node.
    own_process_limit: int | None = None

    def __init__(
        self, cluster: Cluster, pod: Pod, spec: ContainerSpec, site: Site, placement: Placement
    ) -> None:
        self._placement = placement
        self.stream, self._near = socket.socketpair()
        self.report = EnforcementReport("kubernetes", ())
        self.env: Mapping[str, str] = spec.env
        self.cwd = spec.cwd
        self.image_digest: str | None = None
        self.workspace_access: WorkspaceAccess = mount_plan(spec).workspace_access
        self._cluster, self.spec, self._site = cluster, spec, site
        self._name = pod["metadata"]["name"]
        self.resources = contextlib.ExitStack()
        self._pump: Pump | None = None
        self._destroyed = threading.Lock()
        self._watcher = PodWatcher(cluster, pod, self._hang_up)

    def connect(self, settings: KubernetesSettings) -> None:
        self._await_running(settings)
        argv = [CARRIED_GUEST, "relay", str(GREETING_SECONDS)]
        self._pump = Pump(self._cluster.execute(self._name, RELAY, argv), self._near)
        threading.Thread(target=self._pump.run, name="fumehood-relay", daemon=True).start()
        try:
            inside = preamble.read(self.stream, GREETING_SECONDS)
        except (OSError, ValueError) as error:
            raise ClusterError(f"the guest did not answer ({error}): {self.diagnose()}") from None
        pod = self._watcher.pod
        self.env = {**inside.env, **self.spec.env}
        self.report = judge(self.spec, pod_evidence(self.spec, pod, inside))
        status = next(s for s in pod["status"]["containerStatuses"] if s["name"] == SANDBOX)
        image = pinned_image(self.spec, status.get("imageID", ""))
        self.image_digest, user = image.digest, self.spec.user
        folders = tuple(path for path in scratch_folders(self.spec) if path != SHARED_MEMORY)
        self.engine_disk = EngineDisk(image, (user.uid, user.gid), folders)

    def oom_kills(self) -> int | None:
        ended = causes.container_states(self._watcher.pod, "terminated")
        return 1 if ended.get(SANDBOX, {}).get("reason") == "OOMKilled" else None

    def measure(self) -> Totals:
        return Totals(None, None, None)

    def is_outdated(self) -> bool:
        """Whether a new pod would go elsewhere, or would have much longer to live."""
        return bool(self._ending()) or self._placement.is_outdated()

    def diagnose(self) -> str:
        watcher = self._watcher

        def is_known() -> object:
            ended = causes.container_states(watcher.pod, "terminated")
            return watcher.disruption or watcher.failure or SANDBOX in ended

        watcher.wait(is_known, _STATUS_SECONDS)
        if cause := self._ending() or (watcher.failure and watcher.failure.cause):
            return str(cause)
        errors = self._pump.errors.decode(errors="replace") if self._pump else ""
        return str(causes.cause_of(f"the connection to the pod was cut: {errors}"))

    def destroy(self) -> None:
        if not self._destroyed.acquire(blocking=False):
            return
        self._hang_up()
        self.stream.close()
        if not self._pump:
            self._near.close()
        self._watcher.stop()
        try:
            self._cluster.delete(self._name)
        except ClusterError as error:  # the pod has stopped, or will once heartbeats cease
            logging.getLogger("fumehood").warning("pod %s is left: %s", self._name, error.cause)
        self._cluster.close()
        shutil.rmtree(self._site.folder, ignore_errors=True)
        self.resources.close()

    def _hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self._near.shutdown(socket.SHUT_RDWR)

    def _ending(self) -> Cause | None:
        return self._watcher.disruption or causes.container_ending(self._watcher.pod, SANDBOX)

    def _await_running(self, settings: KubernetesSettings) -> None:
        watcher, began = self._watcher, time.monotonic()
        while True:
            pod, failure, waited = watcher.pod, watcher.failure, time.monotonic() - began
            unplaced = waited >= settings.schedule_seconds and causes.unschedulable(pod)
            stuck = causes.stuck(pod, INSTALL, is_late=waited >= settings.start_seconds)
            if cause := self._ending() or stuck or unplaced:
                raise ClusterError(cause.detail, cause.fix)
            # With no status it is a watch that was cut, and the watcher opens another.
            if failure and (waited >= settings.start_seconds or _is_refusal(failure)):
                raise failure
            if {SANDBOX, RELAY} <= causes.container_states(pod, "running").keys():
                return
            if has_given_up():
                raise ClusterError("the start was cancelled")
            if waited >= settings.start_seconds:
                raise ClusterError(
                    f"the pod was not running after {settings.start_seconds} seconds",
                    "see `kubectl get events`, or raise FUMEHOOD_KUBERNETES_START_SECONDS",
                )
            watcher.wait(lambda seen=pod: watcher.pod is not seen, 0.5)  # type: ignore[misc]


def _is_refusal(failure: ClusterError) -> bool:
    return bool(failure.status) and not failure.transient
