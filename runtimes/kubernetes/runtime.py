"""Starts the guest in a pod."""

import importlib.util
import shutil

from fumehood.policies.report import EnforcementReport
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.adapter import Container, Site
from fumehood.runtimes.controls import not_enforced
from fumehood.runtimes.kubernetes import manifest
from fumehood.runtimes.kubernetes.causes import NO_PROCESS_LIMIT, ClusterError
from fumehood.runtimes.kubernetes.placement import Placement
from fumehood.runtimes.kubernetes.settings import KubernetesSettings

__all__ = ["KubernetesRuntime", "KubernetesSettings"]


class KubernetesRuntime:
    """Runs each sandbox in a pod of its own. Pass one as `runtime` to choose a cluster in code.

    Args:
        settings: Which cluster to use, and where in it. By default they are read from the
            FUMEHOOD_KUBERNETES_* variables at each start.
    """

    name = "kubernetes"

    def __init__(self, settings: KubernetesSettings | None = None) -> None:
        self._settings = settings

    def start(self, spec: ContainerSpec, site: Site) -> Container:
        """Create a pod, wait until it runs, and connect to its guest.

        Args:
            spec: The compiled policy.
            site: The sandbox's id and its folder on this machine.

        Returns:
            The running container.

        Raises:
            EnforcementError: The policy asks for what a pod cannot have.
            StartError: The cluster cannot be used, or the pod did not start.
        """
        placement = Placement(self._settings)
        pod = manifest.build(spec, site.sandbox_id, placement.settings)
        _require_client()
        # Imported late: it needs the optional Kubernetes client.
        from fumehood.runtimes.kubernetes import pods  # noqa: PLC0415

        if spec.limits.processes is not None:  # fail now, rather than after waiting for a pod
            gap = not_enforced("limits.processes", NO_PROCESS_LIMIT)
            EnforcementReport(self.name, (gap,)).require_all_but(spec.optional)
        return pods.start(pod, spec, site, placement)

    def clear(self, site: Site) -> None:
        """Remove the pod from the cluster that it was started in, whatever the settings are now.

        Args:
            site: The sandbox's id and its folder on this machine.

        Raises:
            StartError: The cluster cannot be used.
            StateError: A newer release started the pod.
        """
        if (site.folder / manifest.RECORD).exists():
            _require_client()
            # Imported late: it needs the optional Kubernetes client.
            from fumehood.runtimes.kubernetes import pods  # noqa: PLC0415

            pods.remove(site)
        shutil.rmtree(site.folder, ignore_errors=True)


def _require_client() -> None:
    if not importlib.util.find_spec("kubernetes"):
        raise ClusterError("its client is not installed", "pip install 'fumehood[kubernetes]'")
