"""When a pod that waits in a pool is no longer what a start would give."""

import time

import pytest

from fumehood.runtimes.kubernetes.placement import Placement


@pytest.mark.parametrize("change", ["namespace", "context", "kubeconfig", "age"])
def test_what_outdates_a_pod(change, tmp_path, monkeypatch):
    for name in ("config", "other"):
        (tmp_path / name).write_text("current-context: one")
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    monkeypatch.setenv("FUMEHOOD_KUBERNETES_DEADLINE_SECONDS", "6000")
    placement, later = Placement(None), time.time() + 601
    assert not placement.is_outdated()
    {
        "namespace": lambda: monkeypatch.setenv("FUMEHOOD_KUBERNETES_NAMESPACE", "other"),
        "context": lambda: (tmp_path / "config").write_text("current-context: two"),
        "kubeconfig": lambda: monkeypatch.setenv("KUBECONFIG", str(tmp_path / "other")),
        "age": lambda: monkeypatch.setattr(time, "time", lambda: later),
    }[change]()
    assert placement.is_outdated()
