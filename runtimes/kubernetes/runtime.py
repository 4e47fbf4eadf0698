"""Starts the guest in a pod."""

import contextlib
import importlib.util
import json
import shutil
from typing import TYPE_CHECKING

from fumehood.policies.errors import StateError
from fumehood.policies.report import EnforcementReport
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.adapter import Container, Site
from fumehood.runtimes.kubernetes import manifest
from fumehood.runtimes.kubernetes.causes import ClusterError
from fumehood.runtimes.kubernetes.settings import KubernetesSettings

if TYPE_CHECKING:
    from fumehood.runtimes.kubernetes.cluster import Cluster

__all__ = ["KubernetesRuntime", "KubernetesSettings"]

_RECORD, _RECORD_VERSION = "cluster.json", 1


class KubernetesRuntime:
    name = "kubernetes"

    def __init__(self, settings: KubernetesSettings | None = None) -> None:
        self._settings = settings

    def start(self, spec: ContainerSpec, site: Site) -> Container:
        settings = self._settings or KubernetesSettings()
        pod = manifest.build(spec, site.sandbox_id, settings)
        _require_client()
        from fumehood.runtimes.kubernetes.cluster import Address, Cluster, find_kubeconfig
        from fumehood.runtimes.kubernetes.container import PodContainer
        from fumehood.runtimes.kubernetes.controls import NO_PROCESS_LIMIT

        if spec.limits.processes is not None:  # known without the wait for a pod
            EnforcementReport(self.name, (NO_PROCESS_LIMIT,)).require_all_but(spec.optional)
        kubeconfig = find_kubeconfig(settings.kubeconfig)
        cluster = Cluster(Address(kubeconfig, settings.context, settings.namespace))
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(shutil.rmtree, site.folder, ignore_errors=True)
            _record(site, cluster)
            try:
                container = PodContainer(cluster, cluster.create(pod), spec, site)
            except BaseException:
                with contextlib.suppress(ClusterError):  # it may exist, though no answer came
                    _remove_pods(cluster, site)
                raise
            on_failure.callback(container.destroy)
            container.connect(settings)
            on_failure.pop_all()
        return container

    def clear(self, site: Site) -> None:
        """In the cluster that the sandbox was started in, whatever the settings are now."""
        try:
            record = json.loads((site.folder / _RECORD).read_text())
        except (FileNotFoundError, ValueError):  # it is whole before a pod is asked for
            record = None
        if record:
            if record["version"] != _RECORD_VERSION:
                raise StateError("a newer fumehood started its pod. Fix: upgrade fumehood")
            _require_client()
            from fumehood.runtimes.kubernetes.cluster import Address, Cluster

            _remove_pods(Cluster(Address(**record["address"])), site)
        shutil.rmtree(site.folder, ignore_errors=True)


def _require_client() -> None:
    if not importlib.util.find_spec("kubernetes"):
        raise ClusterError("its client is not installed", "pip install 'fumehood[kubernetes]'")


def _record(site: Site, cluster: "Cluster") -> None:
    site.make_folder()
    record = {"version": _RECORD_VERSION, "address": cluster.address._asdict()}
    (site.folder / _RECORD).write_text(json.dumps(record))


def _remove_pods(cluster: "Cluster", site: Site) -> None:
    with contextlib.closing(cluster):
        for pod in cluster.find(manifest.selector(site.sandbox_id)):
            cluster.delete(pod["metadata"]["name"])
