"""Creates and removes a sandbox's pod. Importing this needs the Kubernetes client."""

import contextlib
import json
import shutil

from fumehood.policies.errors import StateError
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.adapter import Site
from fumehood.runtimes.kubernetes import manifest
from fumehood.runtimes.kubernetes.causes import ClusterError, Pod
from fumehood.runtimes.kubernetes.cluster import Address, Cluster
from fumehood.runtimes.kubernetes.container import PodContainer
from fumehood.runtimes.kubernetes.placement import Placement

_RECORD_VERSION = 1


def start(pod: Pod, spec: ContainerSpec, site: Site, placement: Placement) -> PodContainer:
    settings = placement.settings
    cluster = Cluster(Address(placement.kubeconfig, settings.context, settings.namespace))
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(shutil.rmtree, site.folder, ignore_errors=True)
        _record(site, cluster)
        try:
            container = PodContainer(cluster, cluster.create(pod), spec, site, placement)
        except BaseException:
            with contextlib.suppress(ClusterError):  # the pod may exist although the call failed
                _remove_pods(cluster, site)
            raise
        on_failure.callback(container.destroy)
        container.connect(settings)
        on_failure.pop_all()
    return container


def remove(site: Site) -> None:
    try:
        record = json.loads((site.folder / manifest.RECORD).read_text())
    except (FileNotFoundError, ValueError):  # no pod exists: the record is written first
        return
    if record["version"] != _RECORD_VERSION:
        raise StateError("a newer fumehood started its pod. Fix: upgrade fumehood")
    _remove_pods(Cluster(Address(**record["address"])), site)


def _record(site: Site, cluster: Cluster) -> None:
    site.make_folder()
    record = {"version": _RECORD_VERSION, "address": cluster.address._asdict()}
    (site.folder / manifest.RECORD).write_text(json.dumps(record))


def _remove_pods(cluster: Cluster, site: Site) -> None:
    with contextlib.closing(cluster):
        for pod in cluster.find(manifest.selector(site.sandbox_id)):
            cluster.delete(pod["metadata"]["name"])
