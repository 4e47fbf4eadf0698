"""Settings, the pod and its report, as pure functions."""

from dataclasses import replace

import pytest

from fumehood import EnforcementError, Policy, StartError, UsageError
from fumehood.policies.disk import DiskState
from fumehood.policies.spec import Bind
from fumehood.runtimes.controls import judge
from fumehood.runtimes.kubernetes import manifest
from fumehood.runtimes.kubernetes.container import pinned_image
from fumehood.runtimes.kubernetes.evidence import pod_evidence
from fumehood.runtimes.kubernetes.preamble import Introduction, IpAccess
from fumehood.runtimes.kubernetes.settings import KubernetesSettings
from support.containers import make_spec

INSIDE = Introduction(filtered=True, ip_access=IpAccess.LOOPBACK, scratch_bytes=512 << 20, env={})


def test_arguments_win_over_variables(monkeypatch):
    monkeypatch.setenv("FUMEHOOD_KUBERNETES_NAMESPACE", "a")
    monkeypatch.setenv("FUMEHOOD_KUBERNETES_NODE_SELECTOR", "k=v, l=w")
    settings = KubernetesSettings(namespace="b")
    assert (settings.namespace, settings.node_selector) == ("b", {"k": "v", "l": "w"})
    with pytest.raises(UsageError, match='Did you mean "namespace"'):
        KubernetesSettings(namespce="b")


@pytest.mark.parametrize(
    ("name", "value"), [("NAMESPACE", "a/../b"), ("NODE_SELECTOR", "k"), ("START_SECONDS", "0")]
)
def test_a_bad_variable_is_named(monkeypatch, name, value):
    monkeypatch.setenv(f"FUMEHOOD_KUBERNETES_{name}", value)
    with pytest.raises(UsageError, match=f"FUMEHOOD_KUBERNETES_{name}"):
        KubernetesSettings()


def test_what_a_pod_cannot_have_is_refused_by_name(tmp_path):
    with pytest.raises(EnforcementError, match="'/data' of this machine"):
        manifest.build(
            replace(make_spec(), binds=(Bind("/data", "/data"),)), "ab", KubernetesSettings()
        )
    spec = make_spec(Policy(filesystem={"workspace": "read-only"}), tmp_path)
    with pytest.raises(EnforcementError, match="read-only"):
        manifest.build(spec, "ab", KubernetesSettings())
    with pytest.raises(EnforcementError, match=r'user = "image".*Fix: set user = "root"'):
        manifest.build(make_spec("container"), "ab", KubernetesSettings())


def unenforced(change=lambda whole, own: None, inside=INSIDE):
    spec = make_spec("restricted")
    pod = manifest.build(spec, "ab", KubernetesSettings())
    change(pod["spec"], pod["spec"]["containers"][0])
    return {control.name for control in judge(spec, pod_evidence(spec, pod, inside)).not_enforced}


@pytest.mark.parametrize(
    ("control", "change"),
    [
        ("network", lambda whole, own: whole["containers"].append({"name": "proxy"})),
        ("namespaces", lambda whole, own: whole.update(shareProcessNamespace=True)),
        ("user", lambda whole, own: own["securityContext"].update(runAsUser=0)),
        ("capabilities", lambda whole, own: own["securityContext"].pop("capabilities")),
        ("limits.memory", lambda whole, own: own["resources"]["limits"].update(memory="2Gi")),
        (
            "filesystem.root",
            lambda whole, own: own["volumeMounts"].append({"name": "token", "mountPath": "/t"}),
        ),
    ],
)
def test_a_webhooks_change_shows_in_the_report(control, change):
    assert unenforced(change) == {"limits.processes", control}


def test_what_the_guest_did_not_find_is_not_claimed():
    assert unenforced() == {"limits.processes"}
    nothing = Introduction(
        filtered=False, ip_access=IpAccess.ANYWHERE, scratch_bytes=1 << 40, env={}
    )
    expected = {"limits.processes", "seccomp", "network", "limits.scratch"}
    assert unenforced(inside=nothing) == expected


def test_scratch_is_on_disk_unless_the_policy_has_it_in_memory():
    def volumes(spec):
        pod = manifest.build(spec, "ab", KubernetesSettings())["spec"]
        by_name = {volume["name"]: volume.get("emptyDir") for volume in pod["volumes"]}
        return {m["mountPath"]: by_name[m["name"]] for m in pod["containers"][0]["volumeMounts"]}

    on_disk = volumes(make_spec(memory=1000, scratch=4000))
    assert on_disk["/tmp"] == on_disk["/workspace"] == {"sizeLimit": "8000"}
    assert on_disk["/dev/shm"] == {"medium": "Memory", "sizeLimit": "500"}
    in_memory = volumes(make_spec("restricted", memory=1000, scratch=400))
    assert in_memory["/tmp"] == in_memory["/dev/shm"] == {"medium": "Memory", "sizeLimit": "400"}


def test_a_snapshot_runs_on_its_own_image_or_not_at_all():
    def started_from(image_id):
        first = replace(make_spec(), root="host:5000/app:1")
        spec = replace(first, disk=DiskState(pinned_image(first, image_id)))
        pod = manifest.build(spec, "ab", KubernetesSettings())
        return spec, pod["spec"]["containers"][0]["image"]

    pulled = "host:5000/app@sha256:aa"
    assert started_from(f"docker-pullable://{pulled}")[1] == pulled
    spec, name = started_from("sha256:bb")  # loaded straight onto the node
    assert name == "host:5000/app:1"
    assert pinned_image(spec, "sha256:bb").digest == "sha256:bb"
    with pytest.raises(StartError, match="snapshot was made on the image"):
        pinned_image(spec, "sha256:cc")
