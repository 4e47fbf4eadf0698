"""The guest's roles in a pod, in real namespaces made here: a pod's network, and its two PID 1s."""

import contextlib
import socket
import subprocess
import sys
import types

import pytest

from fumehood.runtimes.guest.binaries import program_path
from fumehood.runtimes.guest.handshake import greet
from fumehood.runtimes.kubernetes import preamble
from fumehood.runtimes.kubernetes.preamble import IpAccess
from support import eventually
from support.containers import Box

GUEST = str(program_path("guest"))
OWN_PIDS = ["unshare", "--pid", "--kill-child", "--mount-proc"]
LOOPBACK = "s = create_server(('127.0.0.1', 0)); create_connection(s.getsockname())"
NO_RIGHTS = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]


@contextlib.contextmanager
def started(*argv, **options):
    with subprocess.Popen(argv, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def ip(process, command):
    subprocess.run(
        ["nsenter", f"--target={process.pid}", "--net", "ip", *command.split()], check=True
    )


@contextlib.contextmanager
def pod(network, stranger=False):
    ours, theirs = socket.socketpair()
    serve = [*OWN_PIDS, *NO_RIGHTS, GUEST, "serve", "20", network]
    if stranger:  # the guest inherits its listening socket
        keep = "s = socket.create_server(('', 80)); s.set_inheritable(True)"
        code = f"import os, socket, sys; {keep}; os.execvp(sys.argv[1], sys.argv[1:])"
        serve = [sys.executable, "-c", code, *serve]
    env = {"PATH": "/usr/bin:/bin", "IMAGE": "a=b", "KUBERNETES_PORT": "1"}
    with ours, started("unshare", "--net", *serve, env=env, stdout=subprocess.PIPE) as guest:

        def sockets():
            with open(f"/proc/{guest.pid}/net/unix") as table:
                return table.read()

        eventually(lambda: "@fumehood" in sockets())
        ip(guest, "link set lo up")
        beside = ["nsenter", f"--target={guest.pid}", "--net", *OWN_PIDS, *NO_RIGHTS, GUEST]
        with (
            started(*beside, "hold", "20") as hold,
            started(*beside, "relay", "20", stdin=theirs, stdout=theirs) as relay,
        ):
            theirs.close()
            inside = preamble.read(ours, 20)
            container = types.SimpleNamespace(
                stream=ours, env=inside.env, cwd="/", needs_heartbeat=True, own_process_limit=None
            )
            container.oom_kills = lambda: None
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


@contextlib.contextmanager
def neighbour(box):
    """A server in another network namespace, at the far end of a link from the pod's."""
    server = "import socket; s = socket.create_server(('', 80)); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with started("unshare", "--net", sys.executable, "-c", server, **pipes) as far:
        far.stdout.readline()
        near = box.processes[0]
        ip(near, f"link add wire type veth peer name wire netns {far.pid}")
        for process, number in ((near, 1), (far, 2)):
            ip(process, f"address add 192.0.2.{number}/24 dev wire")
            ip(process, "link set wire up")
        yield "('192.0.2.2', 80)"


def test_only_loopback_is_reached():
    with pod("open") as box, neighbour(box) as far:
        assert box.inside.ip_access == IpAccess.ANYWHERE
        assert box.sh(python(f"create_connection({far})")) == "2"
    with pod("none") as box, neighbour(box) as far:
        assert box.inside.ip_access == IpAccess.LOOPBACK
        assert "timed out" in box.sh(python(f"create_connection({far}, 1)"))
        assert box.sh(python(LOOPBACK)) == "2"
        assert box.sh(python("socketpair(); socket(AF_UNIX)")) == "2"
        for device in ("b''", "b'wire'"):
            rebind = f"socket().setsockopt(SOL_SOCKET, SO_BINDTODEVICE, {device})"
            assert "PermissionError" in box.sh(python(rebind))


@pytest.mark.parametrize("kind", ["AF_INET, SOCK_DGRAM", "AF_INET6"])
def test_sockets_that_could_name_another_device_are_refused(kind):
    with pod("open") as box:
        assert box.sh(python(f"socket({kind})")) == "2"
    with pod("none") as box:
        assert "OSError" in box.sh(python(f"socket({kind})"))


@pytest.mark.parametrize("request_", ["TIOCSTI", "TIOCLINUX"])
def test_input_cannot_be_pushed_into_a_terminal(request_):
    attempt = python(f"import fcntl, termios; fcntl.ioctl(1, termios.{request_}, b'x')")
    outside = subprocess.run(attempt, shell=True, capture_output=True, text=True)
    assert "Inappropriate ioctl" in outside.stderr  # it got as far as the pipe
    with pod("open") as box:
        assert "Operation not permitted" in box.sh(attempt)
        assert (
            box.sh(python("import fcntl, termios; fcntl.ioctl(1, termios.FIONREAD, b'four')"))
            == "2"
        )


@pytest.mark.parametrize(("network", "loose"), [("open", 1), ("none", 0)])
def test_verifys_probe_sees_whether_a_socket_could_leave(network, loose):
    with pod(network) as box:
        assert f"loose {loose}" in box.sh(f"{program_path('probe')} dial 1 /")


def test_with_a_stranger_listening_in_the_pod_loopback_is_refused_too():
    with pod("none", stranger=True) as box:
        assert box.inside.ip_access == IpAccess.NOWHERE
        assert "Network is unreachable" in box.sh(python(LOOPBACK))


def test_a_guest_that_nobody_comes_for_gives_up():
    serve = [GUEST, "serve", "0", "none"]
    alone = subprocess.run(["unshare", "--net", *OWN_PIDS, *serve], capture_output=True, text=True)
    assert (alone.returncode, "waiting for the host" in alone.stderr) == (125, True)
    assert "except as PID 1" in subprocess.run(serve, capture_output=True, text=True).stderr


def test_install(tmp_path):
    subprocess.run([GUEST, "install", tmp_path / "guest", tmp_path / "0"], check=True)
    assert (tmp_path / "guest").read_bytes() == program_path("guest").read_bytes()
    assert (tmp_path / "0").is_dir()
