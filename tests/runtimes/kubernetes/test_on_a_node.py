"""On the real node of `scripts/kubernetes-cluster --node`, in a `restricted` namespace."""

import json
import os
import socket
import subprocess
import sys

import pytest

from fumehood import SandboxClosedError, SandboxConfig, SandboxContext, StartError
from support import cluster, eventually

OUR_END = "192.0.2.1"  # of the cluster's private link


@pytest.fixture
def namespace(monkeypatch):
    namespace = cluster.Namespace(os.environ["FUMEHOOD_TEST_KUBERNETES"])
    for key, value in namespace.settings.items():
        monkeypatch.setenv(f"FUMEHOOD_KUBERNETES_{key.upper()}", value)
    return namespace


def sandbox(image="busybox", **settings):
    config = SandboxConfig(runtime="kubernetes", image=cluster.image(image), **settings)
    return SandboxContext(config)


def test_a_sandbox_from_start_to_end(namespace, tmp_path):
    (tmp_path / "a").write_text("old")
    with sandbox(workspace=tmp_path, policy={"environment": {"set": {"A": "chirp"}}}) as box:
        said = box.run_command("echo $IMAGE $A; cat a; echo new > a; ls /var/run/secrets")
        assert (said.stdout, said.ok) == ("busybox chirp\nold", False)
        assert [control.name for control in box.enforcement.not_enforced] == ["limits.processes"]
        data = os.urandom(12 << 20)  # more than every buffer on the way, in both directions
        assert box.run_command(["cat"], stdin=data).stdout_bytes == data
        assert box.run_command("sleep 600 & kill -9 -1; wait $!").exit_code == 137
        assert "chirp" not in str(namespace.pods())
    assert (tmp_path / "a").read_text() == "new\n"
    assert namespace.pods() == []


def test_an_image_with_no_shell(namespace):
    with sandbox("noshell") as box:
        assert box.run_command(["echo", "hi"]).stdout == "hi\n"


def test_the_network_is_denied_on_a_cluster_that_has_no_network_policy(namespace):
    with socket.create_server((OUR_END, 0)) as listener:
        dial = f"echo hi | nc -w 1 {OUR_END} {listener.getsockname()[1]}"
        with sandbox() as box:
            assert "timed out" in box.run_command(dial).stderr
        with sandbox(policy={"network": {"mode": "open"}}) as box:
            box.spawn(dial)
            assert listener.accept()[0].recv(9) == b"hi\n"


@pytest.mark.parametrize("how", ["deleted", "evicted"])
def test_losing_the_pod_in_mid_command(namespace, how):
    with sandbox() as box:
        process = box.spawn("echo up; sleep 600")
        process.wait_for_output("up")
        if how == "deleted":
            namespace.call("DELETE", f"pods/{namespace.pod_name()}")
        else:
            namespace.evict()
        result = process.wait(timeout=20)
        assert result.reason == "sandbox_lost"
        assert f"the pod was {how}" in result.cause
        with pytest.raises(SandboxClosedError, match=f"the pod was {how}"):
            box.run_command("true")


def test_an_image_that_cannot_be_pulled(namespace):
    config = SandboxConfig(runtime="kubernetes", image="127.0.0.1:1/absent")
    with pytest.raises(StartError, match="absent cannot be pulled"), SandboxContext(config) as box:
        box.run_command("true")
    assert namespace.pods() == []


def test_a_killed_holders_pod_stops_and_is_cleared(namespace):
    from fumehood.holder.housekeeping import clear_abandoned
    from fumehood.state.folder import open_store

    code = (
        "import fumehood, os\n"
        f"image = {cluster.image('busybox')!r}\n"
        "config = fumehood.SandboxConfig(runtime='kubernetes', image=image)\n"
        "box = fumehood.SandboxContext(config)\n"
        "box.spawn('sleep 600')\n"
        "os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == -9
    eventually(lambda: namespace.pods()[0]["status"]["phase"] == "Succeeded", 90)
    clear_abandoned(open_store(SandboxConfig().state_dir))
    assert namespace.pods() == []


def test_a_runtime_class_and_a_node_selector(namespace, monkeypatch):
    name = f"runc-{namespace.name}"
    runc = {"metadata": {"name": name}, "handler": "runc"}
    namespace.call("POST", "/apis/node.k8s.io/v1/runtimeclasses", runc)
    monkeypatch.setenv("FUMEHOOD_KUBERNETES_RUNTIME_CLASS_NAME", name)
    monkeypatch.setenv("FUMEHOOD_KUBERNETES_NODE_SELECTOR", "kubernetes.io/hostname=node")
    with sandbox() as box:
        assert box.run_command("echo hi").stdout == "hi\n"
        assert namespace.pods()[0]["spec"]["runtimeClassName"] == name


def test_restricted_holds_but_for_the_process_limit(namespace, tmp_path):
    policy = tmp_path / "policy.toml"
    policy.write_text('extends = "restricted"\n[enforcement]\noptional = ["limits.processes"]')
    verify = ["policy", "verify", "--json", "--no-workspace", "--runtime", "kubernetes"]
    done = subprocess.run(
        [sys.executable, "-m", "fumehood", *verify, "--image", cluster.image("busybox"), policy],
        capture_output=True,
    )
    outcomes = {c["control"]: c["outcome"] for c in json.loads(done.stdout)["controls"]}
    assert {name: outcome for name, outcome in outcomes.items() if outcome != "held"} == {
        "limits.processes": "failed",
        **dict.fromkeys(
            ("network.allow", "secrets", "commands", "filesystem.read"), "not testable"
        ),
    }


def test_a_carrier_that_lacks_the_guest(namespace, monkeypatch):
    monkeypatch.setenv("FUMEHOOD_KUBERNETES_CARRIER_IMAGE", cluster.image("busybox"))
    with pytest.raises(StartError, match="Fix: build and push the carrier"), sandbox() as box:
        box.start()
