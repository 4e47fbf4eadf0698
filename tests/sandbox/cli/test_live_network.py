"""`fumehood allow`, `disallow` and `forward`, and what becomes of their changes."""

import json
import signal
import socket

import psutil
import pytest

from fumehood import Policy, SandboxConfig, SandboxContext, StoppedSandbox
from support import eventually
from support.programs import fumehood, is_alive, reported
from support.web import ADDRESS, web  # noqa: F401

pytestmark = pytest.mark.usefixtures("state_dir")


def failure(*arguments):
    done = fumehood(*arguments)
    assert (done.returncode, done.stdout, "Traceback" in done.stderr) == (125, "", False)
    return done.stderr


def test_hosts(web):  # noqa: F811
    target, curl = f"{ADDRESS}:{web.plain.port}", ("curl", "-fsS", web.plain.url(name=ADDRESS))
    SandboxContext.create("dev", SandboxConfig(policy=Policy(network={"allow": ["a.test"]})))
    assert f"run `fumehood allow dev {target}`" in fumehood("exec", "dev", *curl).stderr
    assert fumehood("allow", "dev", target).stdout.split() == [
        *("HOST", "ACCESS", "FROM", "a.test", "allowed", "policy", target, "allowed", "change")
    ]
    assert fumehood("exec", "dev", *curl).stdout == "hello\n"
    assert reported("disallow", "dev", "a.test")["disallowed"] == ["a.test:*"]
    assert reported("allow", "dev")["allowed"] == [target]
    assert reported("ls")[0]["host_changes"] == [
        *({"host": target, "allowed": True}, {"host": "a.test:*", "allowed": False})
    ]
    assert "leave out the scheme" in failure("allow", "dev", "https://b.test")
    assert "no sandbox named 'other'" in failure("allow", "other", "b.test")
    refused = fumehood("run", "--no-workspace", "--allow-host=a.test", *curl)
    assert f"add `--allow-host {target}`" in refused.stderr


def test_forwards():
    SandboxContext.create("dev")
    first = reported("forward", "dev", "0:8000")
    url = fumehood("forward", "dev", "0:8001", "--all-users").stdout.strip()
    socket.create_connection(("127.0.0.1", first["host_port"])).close()
    listed = [(each["port"], each["url"], each["all_users"]) for each in reported("forward", "dev")]
    assert listed == [(8000, first["url"], False), (8001, url, True)]
    assert reported("forward", "dev", "--close", "8000") == [first]
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", first["host_port"]))
    assert "8000 is not forwarded" in failure("forward", "dev", "--close", "8000")
    assert "takes PORT or HOST_PORT:PORT" in failure("forward", "dev", "http")
    assert fumehood("forward", "dev", "--close", url.rpartition(":")[2]).returncode == 0
    assert fumehood("forward", "dev").stdout.split() == ["PORT", "URL", "ANSWERS"]


def test_a_pinned_sandbox_takes_ports_only_with_its_start():
    pinned = ("--no-workspace", "--expect-policy", Policy.load("baseline").digest)
    reported("create", "--name=dev", *pinned, "--forward=0:8000", "--forward-all-users")
    assert "pinned" in failure("forward", "dev", "0:8001")
    assert "pinned" in failure("allow", "dev", "a.test")
    SandboxContext.connect("dev").stop()
    with StoppedSandbox.get("dev").start() as box:
        assert [(each.sandbox_port, each.all_users) for each in box.forwards()] == [(8000, True)]


@pytest.mark.parametrize("ending", ["stop", "crash"])
def test_changes_outlive_the_keeper(ending, web):  # noqa: F811
    box = SandboxContext.create("dev")
    box.forward(8000)
    box.allow(f"{ADDRESS}:*")
    hosts = box.disallow(f"{ADDRESS}:{web.secure.port}")
    if ending == "stop":
        box.stop()
    else:
        (keeper := psutil.Process(reported("ls")[0]["holder_pid"])).send_signal(signal.SIGKILL)
        eventually(lambda: not is_alive(keeper))
    with StoppedSandbox.get("dev").start() as again:
        assert again.hosts() == hosts
        assert again.run_command(["curl", "-s", web.plain.url(name=ADDRESS)]).stdout == "hello\n"
        assert [(each.sandbox_port, each.all_users) for each in again.forwards()] == [(8000, False)]
    started = fumehood("log", "--json", "--event=sandbox_started", "-n1").stdout
    assert len(json.loads(started)["host_changes"]) == 2
