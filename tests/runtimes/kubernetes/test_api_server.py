"""Against a real API server and scheduler. There is no node, so tests report as a kubelet would."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from subprocess import PIPE, Popen

import pytest

from fumehood import StartError
from fumehood.runtimes import select
from fumehood.runtimes.kubernetes import manifest
from fumehood.runtimes.kubernetes.runtime import KubernetesRuntime, KubernetesSettings
from support import cluster, eventually
from support.containers import make_spec, new_site


@pytest.fixture
def namespace(api_server):
    return cluster.Namespace(api_server)


@pytest.fixture
def site(tmp_path):
    return new_site(tmp_path / "state")


def failure_of(namespace, site, policy="baseline", /, **settings):
    chosen = KubernetesSettings(**{**namespace.settings, "start_seconds": 30, **settings})
    with pytest.raises(StartError) as raised:
        select.start(KubernetesRuntime(chosen), replace(make_spec(policy), root="image"), site)
    assert not site.folder.exists()
    return str(raised.value)


def failure_after(action, namespace, site):
    with ThreadPoolExecutor(1) as pool:
        failure = pool.submit(failure_of, namespace, site, schedule_seconds=60)
        action(f"pods/{namespace.pod_name()}")
        message = failure.result()
    assert namespace.pods() == []
    return message


def containers(state):
    fields = {"image": "image", "imageID": "", "ready": False, "restartCount": 0, "state": state}
    return [{"name": name, **fields} for name in ("sandbox", "relay")]


@pytest.mark.parametrize("policy", ["restricted", "baseline"])
def test_the_pod_is_admitted_as_restricted(namespace, tmp_path, policy):
    handler = {"metadata": {"name": namespace.name}, "handler": "runsc"}
    namespace.call("POST", "/apis/node.k8s.io/v1/runtimeclasses", handler)
    settings = KubernetesSettings(
        runtime_class_name=namespace.name, node_selector="a=b", pull_secrets="key"
    )
    spec = make_spec(policy, tmp_path)
    pod = namespace.call("POST", "pods", manifest.build(spec, "ab", settings))["spec"]
    names = {volume["name"] for volume in pod["volumes"]}
    assert names - {"shm"} == {"guest", "scratch", "etc"}  # no token
    assert pod["containers"][0]["resources"]["limits"]["memory"] == str(spec.limits.memory)
    assert (pod["activeDeadlineSeconds"], pod["runtimeClassName"]) == (86400, namespace.name)
    assert (pod["nodeSelector"], pod["imagePullSecrets"]) == ({"a": "b"}, [{"name": "key"}])


def test_a_loosened_pod_is_refused(namespace):
    pod = manifest.build(make_spec(), "ab", KubernetesSettings())
    pod["spec"]["containers"][0]["securityContext"]["allowPrivilegeEscalation"] = True
    with pytest.raises(AssertionError, match=r"violates PodSecurity.*allowPrivilegeEscalation"):
        namespace.call("POST", "pods", pod)


def test_root_needs_a_baseline_namespace(api_server, namespace, site):
    assert 'violates PodSecurity "restricted' in failure_of(namespace, site, "privileged")
    looser = cluster.Namespace(api_server, "baseline")
    assert "unschedulable" in failure_of(looser, site, "privileged", schedule_seconds=0)


def test_a_required_process_limit_is_refused_before_a_pod_is_made(namespace, site):
    assert "no process limit for one pod" in failure_of(namespace, site, "restricted")
    assert "no process limit" not in failure_of(namespace, site, "baseline")


def test_unschedulable(namespace, site):
    assert "unschedulable: no nodes available" in failure_of(namespace, site, schedule_seconds=0)
    assert namespace.pods() == []


# A program of its own, since this one's hub may have started outside the cluster's network.
FILL_UNTIL_TOLD = """
import sys
from concurrent.futures import ThreadPoolExecutor
from fumehood import Policy, SandboxConfig, SandboxPool
policy = Policy(enforcement={"optional": ["limits.processes"]})
config = SandboxConfig(policy=policy, runtime="kubernetes", image=f"app@sha256:{'0' * 64}")
pool = SandboxPool(config, size=2)
filling = ThreadPoolExecutor(1).submit(pool.fill)
sys.stdin.readline()
pool.close()
print(type(filling.exception()).__name__, flush=True)
sys.stdin.readline()
"""


def test_a_pool_that_closes_gives_up_its_pending_pods(namespace, monkeypatch):
    for key, value in {**namespace.settings, "schedule_seconds": "900"}.items():
        monkeypatch.setenv(f"FUMEHOOD_KUBERNETES_{key.upper()}", value)
    with Popen([sys.executable, "-c", FILL_UNTIL_TOLD], stdin=PIPE, stdout=PIPE, bufsize=0) as run:
        eventually(lambda: len(namespace.pods()) == 2, 60)
        run.stdin.write(b"close\n")
        assert run.stdout.readline() == b"SandboxClosedError\n"
        assert namespace.pods() == []


def test_over_quota(namespace, site):
    hard = {"hard": {"limits.memory": "1Gi"}}
    namespace.call("POST", "resourcequotas", {"metadata": {"name": "small"}, "spec": hard})
    status = {"status": {**hard, "used": {"limits.memory": "0"}}}
    namespace.call("PATCH", "resourcequotas/small/status", status)
    assert "exceeded quota: small" in failure_of(namespace, site)


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        (
            {"containerStatuses": containers({"waiting": {"reason": "ErrImageNeverPull"}})},
            "the image image cannot be pulled: ErrImageNeverPull",
        ),
        ({"phase": "Failed", "reason": "Evicted", "message": "low\x1b"}, r"Evicted: low\x1b. Fix"),
    ],
)
def test_a_nodes_bad_news(namespace, site, status, expected):
    def report(pod):
        namespace.call("PATCH", f"{pod}/status", {"status": status})

    assert expected in failure_after(report, namespace, site)


def test_evicted_or_deleted_while_starting(namespace, site):
    assert "the pod was evicted" in failure_after(lambda _: namespace.evict(), namespace, site)
    deleted = failure_after(lambda pod: namespace.call("DELETE", pod), namespace, site)
    assert "the pod was deleted" in deleted


def test_the_role_reaches_exec_and_needs_its_rule(api_server, namespace, site):
    def run(namespace):
        def report(pod):
            status = {"containerStatuses": containers({"running": {}})}
            namespace.call("PATCH", f"{pod}/status", {"status": status})

        return failure_after(report, namespace, site)

    assert "does not have a host assigned" in run(namespace)
    role = cluster.documented_role()
    del role["rules"][1]
    assert 'resource "pods/exec"' in run(cluster.Namespace(api_server, role=role))


@pytest.mark.parametrize("verb", ["create", "list", "watch"])
def test_a_missing_right_is_named(api_server, site, verb):
    role = cluster.documented_role()
    role["rules"][0]["verbs"].remove(verb)
    namespace = cluster.Namespace(api_server, role=role)
    assert f'cannot {verb} resource "pods"' in failure_of(namespace, site)
    assert namespace.pods() == []


def test_a_dead_holders_pod_is_cleared_and_no_other(namespace, site):
    namespace.call("POST", "pods", manifest.build(make_spec(), "other", KubernetesSettings()))
    runtime = KubernetesRuntime(KubernetesSettings(**namespace.settings, schedule_seconds=60))
    with ThreadPoolExecutor(1) as pool:
        start = pool.submit(select.start, runtime, make_spec(), site)
        eventually(lambda: len(namespace.pods()) == 2)
        select.clear(site)  # which knows nothing of the settings above
        assert "the pod was deleted" in str(start.exception())
    assert namespace.pod_name() == "fumehood-other"


def test_bad_addresses(api_server, namespace, site, tmp_path):
    assert 'namespaces "absent" not found' in failure_of(
        namespace, site, namespace="absent", kubeconfig=f"{api_server}/admin"
    )
    assert "cannot be used" in failure_of(namespace, site, context="absent")
    other = tmp_path / "config"
    assert "cannot be used" in failure_of(namespace, site, kubeconfig=other)
    other.write_text("{ not: [yaml")
    assert "cannot be used" in failure_of(namespace, site, kubeconfig=other)
    with open(f"{api_server}/tester") as good:
        other.write_text(good.read().replace(":6443", ":6444"))
    assert "6444 does not answer" in failure_of(namespace, site, kubeconfig=other)
