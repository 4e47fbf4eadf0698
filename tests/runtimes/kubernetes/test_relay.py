"""The guest's roles in a pod, in real namespaces made here: a pod's network, and its two PID 1s."""

import contextlib
import socket
import subprocess
import sys
import types

import pytest

from fumehood.runtimes.guest.binaries import program_path
from fumehood.runtimes.guest.handshake import greet
from fumehood.runtimes.kubernetes import introduction
from support import eventually
from support.containers import Box

GUEST = str(program_path("guest"))
OWN_PIDS = ["unshare", "--pid", "--kill-child", "--mount-proc"]
NO_RIGHTS = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]


@contextlib.contextmanager
def started(*argv, **options):
    with subprocess.Popen(argv, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def pod(network):
    ours, theirs = socket.socketpair()
    serve = [*OWN_PIDS, *NO_RIGHTS, GUEST, "serve", "20", network]
    env = {"PATH": "/usr/bin:/bin", "IMAGE": "a=b", "KUBERNETES_PORT": "1"}
    with ours, started("unshare", "--net", *serve, env=env, stdout=subprocess.PIPE) as guest:

        def sockets():
            with open(f"/proc/{guest.pid}/net/unix") as table:
                return table.read()

        eventually(lambda: "@fumehood" in sockets())
        beside = ["nsenter", f"--target={guest.pid}", "--net", *OWN_PIDS, *NO_RIGHTS, GUEST]
        with (
            started(*beside, "hold", "20") as hold,
            started(*beside, "relay", "20", stdin=theirs, stdout=theirs) as relay,
        ):
            theirs.close()
            inside = introduction.read(ours, 20)
            container = types.SimpleNamespace(
                stream=ours, env=inside.env, cwd="/", needs_heartbeat=True, own_process_limit=None
            )
            greet(container)
            box = Box(container)
            box.inside, box.processes = inside, (guest, hold, relay)
            yield box


def python(code):
    return f'{sys.executable} -c "from socket import *; {code}; print(1 + 1)"'


def test_the_stream_stays_out_of_the_log_and_its_end_ends_the_pod():
    with pod("none") as box:
        assert box.inside.env == {"PATH": "/usr/bin:/bin", "IMAGE": "a=b"}
        assert box.sh("echo $IMAGE") == "a=b"
        box.container.stream.close()
        assert [process.wait(20) for process in box.processes] == [0, 0, 0]
        assert box.processes[0].stdout.read() == b""


def test_a_command_can_reach_neither_the_guest_nor_the_relay():
    with pod("open") as box:
        assert "ConnectionRefused" in box.sh(
            python(r"socket(AF_UNIX).connect('\0fumehood' + 99 * '\0')")
        )
        assert "Permission denied" in box.sh("echo x > /proc/1/fd/1")
        assert box.sh("ls /proc/self/fd").split() == ["0", "1", "2", "3"]  # 3 is ls's own
        roles = box.sh("cat /proc/[0-9]*/cmdline | tr '\\0' '\\n'").split()
        assert ("serve" in roles, "relay" in roles) == (True, False)


@pytest.mark.parametrize("kind", ["AF_INET", "AF_INET, SOCK_DGRAM", "AF_INET6"])
def test_the_guest_denies_the_network(kind):
    with pod("open") as box:
        assert (box.inside.offline, box.sh(python(f"socket({kind})"))) == (False, "2")
    with pod("none") as box:
        assert box.inside.offline
        assert "Network is unreachable" in box.sh(python(f"socket({kind})"))
        assert box.sh(python("socketpair(); socket(AF_UNIX)")) == "2"


def test_a_guest_that_nobody_comes_for_gives_up():
    serve = [GUEST, "serve", "0", "none"]
    alone = subprocess.run(["unshare", "--net", *OWN_PIDS, *serve], capture_output=True, text=True)
    assert (alone.returncode, "waiting for the host" in alone.stderr) == (125, True)
    assert "except as PID 1" in subprocess.run(serve, capture_output=True, text=True).stderr


def test_install(tmp_path):
    subprocess.run([GUEST, "install", tmp_path / "guest", tmp_path / "0"], check=True)
    assert (tmp_path / "guest").read_bytes() == program_path("guest").read_bytes()
    assert (tmp_path / "0").is_dir()
