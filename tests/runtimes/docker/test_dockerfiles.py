"""The Dockerfiles in images/, built by their documented commands in an engine with no network."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from fumehood.runtimes.guest.binaries import build_id, program_path
from fumehood.runtimes.guest.handshake import greet
from fumehood.runtimes.kubernetes.manifest import CARRIED_GUEST

ROOT = Path(__file__).parents[3]
pytestmark = pytest.mark.parametrize("target", ["docker"])


@pytest.fixture
def build(target_settings):
    """Runs a script from the project's root, with `docker` aimed at the test engine."""
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "DOCKER_BUILDKIT": "0"}  # BuildKit needs a plug-in
    return lambda script, stdin="": subprocess.run(
        ["sh", "-ec", script], input=stdin, text=True, cwd=ROOT, env=env, check=True, timeout=120
    )


def command_for(name, base):
    text = (ROOT / f"images/{name}.Dockerfile").read_text()
    return re.search("docker build .*", text)[0] + f" --build-arg BASE={base}"


def test_the_carrier_holds_a_working_guest(build, tmp_path):
    page = (ROOT / "docs/kubernetes.md").read_text()
    build(re.search(r"guests=.*\n.*docker build .*", page)[0].replace("REGISTRY", "localhost"))
    image = f"localhost/fumehood-guest:{build_id()}"
    run = ["docker", "run", "--rm", "--pull=never", "--network=none", "--read-only"]

    tmp_path.chmod(0o777)
    as_in_a_pod = [f"--volume={tmp_path}:/out", f"--entrypoint={CARRIED_GUEST}", image]
    subprocess.run([*run, *as_in_a_pod, "install", "/out/guest"], check=True, timeout=60)
    assert (tmp_path / "guest").read_bytes() == program_path("guest").read_bytes()
    assert (tmp_path / "guest").stat().st_uid == 65534

    ours, theirs = socket.socketpair()
    with subprocess.Popen([*run, "-i", image], stdin=theirs, stdout=theirs), ours:
        theirs.close()
        container = SimpleNamespace(
            stream=ours, env={}, needs_heartbeat=True, own_process_limit=None, diagnose=str
        )
        container.oom_kills = lambda: None
        assert greet(container).build_id == build_id()


def test_minimal_runs_a_sandbox(build, open_box, engine):
    build(command_for("minimal", engine.image("busybox")))
    box = open_box(image="fumehood-minimal")
    said = box.run_command("echo $PATH >f; cat f; whoami").stdout
    assert said == "/usr/local/bin:/usr/bin:/bin\nsandbox\n"
    assert box.open_shell().run("ls").stdout == "f\n"


def test_python_agent_but_for_its_packages(build, open_box, engine):
    """apt has no network here, so it is made to do nothing. The base has Python and git already."""
    without_apt = f"FROM {engine.image('debian')}\nRUN ln -s /bin/true /usr/local/bin/apt-get"
    build("docker build -t localhost/without-apt:1 -", without_apt)
    build(command_for("python-agent", "localhost/without-apt:1"))
    box = open_box(image="fumehood-python-agent")
    assert box.run_command("git config --system safe.directory").stdout == "*\n"
    where_pip_installs = box.run_command("python3 -m site --user-base").stdout.strip()
    assert box.run_command("echo $PATH").stdout.startswith(f"{where_pip_installs}/bin:/usr/")
