"""Finding an engine, and what is said when that fails."""

import os
import socket
import subprocess
import sys
import threading

import pytest

from fumehood import SandboxConfig, StartError
from fumehood.cli.checks.doctor import diagnose
from fumehood.runtimes import select
from fumehood.runtimes.docker import endpoint
from fumehood.runtimes.docker.relay import Demultiplexer

only_docker = pytest.mark.parametrize("target", ["docker"])

AS_ON_MACOS = """
import os, select, signal, sys
import asyncio, psutil, platformdirs, zoneinfo, docker  # these ask the real platform
sys.platform = "darwin"
for module, names in ((os, "pidfd_open O_PATH memfd_create eventfd P_PIDFD sched_getaffinity"),
                      (select, "epoll"), (signal, "pidfd_send_signal")):
    for name in names.split():
        delattr(module, name)
class Refuser:
    def find_spec(self, name, *_):
        if name.startswith(("pyseccomp", "fumehood.runtimes.linux", "fumehood.runtimes.oci",
                            "fumehood.runtimes.builtin")):
            raise AssertionError(name)
sys.meta_path.insert(0, Refuser())
def lacking(event, arguments):
    if event in ("open", "os.scandir", "os.listdir", "os.chmod"):
        if str(arguments[0]).startswith(("/proc/", "/sys/")):
            raise FileNotFoundError(2, "not on macOS", arguments[0])
sys.addaudithook(lacking)
import types  # psutil reads /proc here, and not there
psutil.Process = lambda pid: types.SimpleNamespace(status=str, create_time=float, cpu_times=list)
psutil.boot_time = float
import fumehood, fumehood.cli.main, fumehood.cli.checks.doctor
for name in fumehood.__all__:
    getattr(fumehood, name)
for policy in ("baseline", "restricted"):
    config = fumehood.SandboxConfig(image=sys.argv[1], workspace=sys.argv[2], policy=policy)
    with fumehood.SandboxContext(config) as box:
        box.files.write(policy, "read")
        print(box.enforcement.runtime, box.open_shell().run(f"cat {policy}").stdout)
        assert box.run_command(f"mkdir {policy}.d; touch {policy}.d/.envrc").ok
        if policy == "restricted":
            box.changes().apply(exclude=["restricted.d/.envrc"])
"""


@only_docker
def test_the_docker_path_needs_nothing_that_only_linux_has(target_settings, tmp_path):
    command = [sys.executable, "-c", AS_ON_MACOS, target_settings["image"], tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == "docker read\n" * 2, done.stderr
    assert (done.returncode, list(tmp_path.glob("*/.envrc"))) == (0, []), done.stderr
    assert (tmp_path / "restricted").read_text() == "read"


@only_docker
def test_auto_falls_back_to_docker(open_box, monkeypatch):
    monkeypatch.setattr(select, "_passed_over", set(select.LOCAL_RUNTIMES))
    assert open_box(runtime="auto").enforcement.runtime == "docker"


@only_docker
def test_the_current_context_is_used(open_box, engine, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    tls = ",".join(f"{name}={engine.folder}/{name}.pem" for name in ("ca", "cert", "key"))
    address = f"host=tcp://127.0.0.1:{engine.port},{tls}"
    for arguments in (["create", "far", "--docker", address], ["use", "far"]):
        subprocess.run(["docker", "context", *arguments], check=True, capture_output=True)
    monkeypatch.delenv("DOCKER_HOST")
    assert endpoint.find("docker").origin == "context 'far'"
    assert open_box().run_command("true").ok
    monkeypatch.setenv("DOCKER_CONTEXT", "gone")
    with pytest.raises(StartError, match="context 'gone'"):
        endpoint.find("docker")


def test_a_rootless_socket_is_found(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    usual = endpoint.usual_sockets
    ours = lambda name: [p if str(tmp_path) in p else f"{tmp_path}/no" for p in usual(name)]  # noqa: E731
    monkeypatch.setattr(endpoint, "usual_sockets", ours)
    (tmp_path / "podman").mkdir()
    for name, variable, path in (
        ("docker", "DOCKER_HOST", "docker.sock"),
        ("podman", "CONTAINER_HOST", "podman/podman.sock"),
    ):
        monkeypatch.delenv(variable)
        (tmp_path / path).touch()
        assert endpoint.find(name).url == f"unix://{tmp_path}/{path}"


def test_doctor_gives_causes_and_fixes(docker_engine, tmp_path, monkeypatch):
    def checks():
        config = SandboxConfig(image=docker_engine.image("busybox"))
        return {check.runtime: check for check in diagnose(config)}

    monkeypatch.setattr(select, "LOCAL_RUNTIMES", ("docker",))  # the image is the engine's alone
    for name in ("DOCKER_HOST", "CONTAINER_HOST"):  # a target's engine may still be named
        monkeypatch.setenv(name, f"unix://{tmp_path}/none")
    absent = checks()
    assert "no socket" in absent["docker"].detail
    assert "podman.socket" in absent["podman"].fix
    (tmp_path / "dead").touch()
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/dead")
    assert "Connection refused" in checks()["docker"].detail
    monkeypatch.setenv("DOCKER_HOST", "ssh://host.invalid")
    assert "ssh -L" in checks()["docker"].fix
    for name in ("DOCKER_HOST", "CONTAINER_HOST"):
        monkeypatch.setenv(name, docker_engine.url)
    found = checks()
    assert (found["docker"].ok, found["podman"].ok) == (True, False)
    assert " is Docker " in found["podman"].detail


@only_docker
def test_lost_answers_make_one_container_and_run_a_command_once(
    open_box, engine, tmp_path, monkeypatch
):
    """A relay to the real engine hangs up in place of the first answer to each of these."""
    to_lose = [b"GET /version", b"/containers/create?name=", b"/start "]

    def carry(source, sink):
        with source, sink:
            while data := source.recv(1 << 16):
                sink.sendall(data)
                if lost := next((mark for mark in to_lose if mark in data[:200]), None):
                    to_lose.remove(lost)
                    source.shutdown(socket.SHUT_RDWR)
                    done.wait(0.5)

    def quietly(*ends):
        try:
            carry(*ends)
        except OSError:
            return

    def serve():
        while not done.is_set():
            try:
                client, upstream = listener.accept()[0], socket.socket(socket.AF_UNIX)
            except OSError:  # the test has closed the listener
                return
            upstream.connect(str(engine.folder / "engine.sock"))
            for ends in ((client, upstream), (upstream.dup(), client.dup())):
                threading.Thread(target=quietly, args=ends, daemon=True).start()

    done, path = threading.Event(), str(engine.folder / "flaky.sock")
    with socket.create_server(path, family=socket.AF_UNIX) as listener:
        threading.Thread(target=serve, daemon=True).start()
        monkeypatch.setenv("DOCKER_HOST", f"unix://{path}")
        box = open_box("privileged", workspace=tmp_path)
        box.run_command("echo ran >>f", check=True)
        made = engine.api.containers(all=True, filters={"label": "fumehood.sandbox"})
        assert (to_lose, len(made), (tmp_path / "f").read_text()) == ([], 1, "ran\n")
        box.close()
        assert engine.leftovers() == []
        done.set()
    os.unlink(path)


@pytest.mark.parametrize("size", [1, 3, 8, 11, 100])
def test_the_engines_frames_are_unwrapped_however_they_are_cut(size):
    frames = ((1, b"out"), (2, b"err"), (1, b""), (1, b"\x01\0\0\0\0\0\0\x09more"))
    data = b"".join(bytes([fd, 0, 0, 0]) + len(body).to_bytes(4) + body for fd, body in frames)
    unwrapper = Demultiplexer()
    output = b"".join(unwrapper.feed(data[at : at + size]) for at in range(0, len(data), size))
    assert (output, unwrapper.errors) == (frames[0][1] + frames[3][1], b"err")
