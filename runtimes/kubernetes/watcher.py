"""Keeps the latest state of one pod, from a thread of its own."""

import threading
from collections.abc import Callable

from fumehood.runtimes.adapter import Cause
from fumehood.runtimes.kubernetes import causes
from fumehood.runtimes.kubernetes.causes import ClusterError, Pod
from fumehood.runtimes.kubernetes.cluster import Cluster

_RETRY_SECONDS = 1


class PodWatcher:
    def __init__(self, cluster: Cluster, pod: Pod, on_disruption: Callable[[], None]) -> None:
        self.pod = pod
        # The first reason that the cluster gave for ending the pod.
        self.disruption: Cause | None = None
        self.failure: ClusterError | None = None  # why `pod` may be out of date
        self._cluster, self._on_disruption = cluster, on_disruption
        self._changed = threading.Condition()
        self._stopped = threading.Event()
        threading.Thread(target=self._run, name="fumehood-pod", daemon=True).start()

    def wait(self, until: Callable[[], object], seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(until, seconds)

    def stop(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        while True:
            try:
                for pod in self._cluster.follow(self.pod["metadata"]["name"]):
                    self._note(pod)
            except ClusterError as error:
                with self._changed:
                    self.failure = error
                    self._changed.notify_all()
            if self._stopped.wait(_RETRY_SECONDS):
                self._cluster.close()
                return

    def _note(self, pod: Pod | None) -> None:
        with self._changed:
            self.pod, self.failure = pod or self.pod, None
            reason = causes.disruption(pod) if pod else causes.POD_DELETED
            self.disruption = self.disruption or reason
            self._changed.notify_all()
        if reason:
            self._on_disruption()
