"""Where a pod was asked for, and whether a new one would still go there."""

import contextlib
import os
import time
from pathlib import Path

from fumehood.runtimes.kubernetes.settings import KubernetesSettings

_SPARE_SHARE = 0.1  # of its deadline, which a pod may spend unused in a pool


class Placement:
    def __init__(self, given: KubernetesSettings | None) -> None:
        """With no settings, they are read from the variables."""
        self._given = given
        self.settings = given or KubernetesSettings()
        self.kubeconfig = _find_kubeconfig(self.settings.kubeconfig)
        self._contents = _contents(self.kubeconfig)
        self._made_at = time.time()  # the deadline also runs while this machine sleeps

    def is_outdated(self) -> bool:
        now, age = Placement(self._given), time.time() - self._made_at
        return (
            now.settings != self.settings
            or _contents(now.kubeconfig) != self._contents
            or age > self.settings.deadline_seconds * _SPARE_SHARE
        )


def _find_kubeconfig(named: os.PathLike[str] | None) -> str | None:
    paths = os.fspath(named) if named else os.environ.get("KUBECONFIG")
    usual = os.path.expanduser("~/.kube/config")
    if not paths and not os.path.exists(usual) and "KUBERNETES_SERVICE_HOST" in os.environ:
        return None
    each = filter(None, (paths or usual).split(os.pathsep))
    return os.pathsep.join(os.path.abspath(os.path.expanduser(path)) for path in each)


def _contents(kubeconfig: str | None) -> dict[str, bytes]:
    found = {}
    for path in filter(os.path.isfile, (kubeconfig or "").split(os.pathsep)):
        with contextlib.suppress(OSError):  # the client says why it cannot be read
            found[path] = Path(path).read_bytes()
    return found
