"""Whoever dies, the truth is told and nothing is left."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from fumehood import SandboxConfig, SandboxContext, StartError
from fumehood.runtimes import select
from fumehood.runtimes.adapter import Site
from fumehood.runtimes.docker import leftovers
from fumehood.runtimes.docker.endpoint import Endpoint
from support import engines, eventually
from support.programs import reported, start_program

CLIENT = """
import sys, time, fumehood
box = fumehood.SandboxContext(fumehood.SandboxConfig(runtime=sys.argv[1], image=sys.argv[2]))
box.spawn("sleep 600")
print("running", flush=True)
time.sleep(600)
"""


def containers(engine):
    return engine.api.containers(all=True, filters={"label": leftovers.SANDBOX_LABEL})


def test_closing_leaves_nothing(open_box, engine, tmp_path):
    box = open_box(state_dir=tmp_path)
    box.start()
    assert engine.leftovers()
    box.close()
    assert (engine.leftovers(), os.listdir(tmp_path / "sandboxes")) == ([], [])


@pytest.mark.parametrize("target", ["docker", "podman"])
def test_a_start_that_fails_leaves_nothing(open_box, engine, tmp_path):
    (tmp_path / "root").mkdir()
    (tmp_path / "root/var").touch()  # in the way of /var/tmp
    engine.import_folder(tmp_path / "root", "localhost/broken:1")
    with pytest.raises(StartError, match=r"the engine refused: .*not a directory"):
        open_box(image="localhost/broken:1", state_dir=tmp_path).start()
    assert (engine.leftovers(), os.listdir(tmp_path / "sandboxes")) == ([], [])


def test_a_killed_clients_container_goes(target_settings, engine, tmp_path, monkeypatch):
    monkeypatch.setenv("FUMEHOOD_STATE_DIR", str(tmp_path))
    command = [sys.executable, "-c", CLIENT, *target_settings.values()]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as client:
        try:
            assert client.stdout.readline() == b"running\n"
            assert len(containers(engine)) == 1
        finally:
            client.kill()
    eventually(lambda: not containers(engine))
    (folder,) = (tmp_path / "sandboxes").iterdir()
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    select.clear(Site(tmp_path, folder.name))
    assert (engine.leftovers(), folder.exists()) == ([], False)


@pytest.mark.parametrize("target", ["docker", "podman"])
def test_a_sweep_takes_only_what_this_state_folder_abandoned(open_box, engine, tmp_path):
    def create(state, sandbox_id):
        (tmp_path / state).mkdir(exist_ok=True)
        labels = leftovers.labels_of(Site(tmp_path / state, sandbox_id))
        return engine.api.create_container(engine.image("busybox"), "true", labels=labels)["Id"]

    create("ours", "aa")
    spared = {create("ours", "bb"), create("theirs", "cc")}
    (tmp_path / "ours/sandboxes/bb").mkdir(parents=True)
    with open_box(state_dir=tmp_path / "ours") as box:
        box.start()
    left = {container["Id"] for container in containers(engine)}
    for container in left:
        engine.api.remove_container(container)
    assert left == spared


def test_a_killed_container_loses_its_command(box, engine):
    process = box.spawn("echo once; sleep 600")
    process.wait_for_output("once", timeout=20)
    engine.api.kill(containers(engine)[0]["Id"])
    result = process.wait(20)
    assert (result.reason, result.stdout) == ("sandbox_lost", "once\n")
    box.close()
    assert engine.leftovers() == []


@pytest.mark.parametrize(
    ("kind", "ending"),
    [("docker", signal.SIGTERM), ("docker", signal.SIGKILL), ("podman", signal.SIGKILL)],
)
def test_a_stopped_engine_loses_its_command(kind, ending, monkeypatch):
    with engines.running(kind) as own:
        for name, value in own.variables().items():
            monkeypatch.setenv(name, value)
        with SandboxContext(SandboxConfig(runtime=kind, image=own.image("busybox"))) as box:
            process = box.spawn("sleep 600")
            os.kill(own.pid, ending)
            result = process.wait(9)  # Docker would wait 10 s for a guest
            assert (result.reason, result.to_dict()["cause"]) == ("sandbox_lost", result.cause)
            assert "stopped" in result.cause
        cgroups = list(Path("/sys/fs/cgroup").glob(f"pids/**/test-engine-{own.script.pid}"))
    assert not any(folder.exists() for folder in cgroups)


@pytest.mark.parametrize("holder", ["closes", "is killed"])
def test_gc_clears_an_engine_that_has_come_back(holder, tmp_path, monkeypatch):
    """Podman, since Docker itself removes such containers when it starts."""
    source = """
        with SandboxContext(SandboxConfig(runtime="podman", image=sys.argv[1])) as box:
            box.start()
            print("started", flush=True)
            sys.stdin.read()
    """
    monkeypatch.setenv("FUMEHOOD_STATE_DIR", str(tmp_path))
    with engines.running("podman") as own:
        monkeypatch.setenv("CONTAINER_HOST", own.url)
        with start_program(source, own.image("busybox"), stdin=subprocess.PIPE) as program:
            assert program.stdout.readline() == "started\n"
            own.stop()
            if holder == "is killed":
                program.kill()
        monkeypatch.setenv("CONTAINER_HOST", f"unix://{tmp_path}/none")
        assert reported("gc")["failures"] == []
        own.start()
        (left,) = own.leftovers()
        assert reported("gc")["cleared"] == [left.removeprefix("fumehood-")]
        assert (own.leftovers(), os.listdir(tmp_path / leftovers.UNSWEPT)) == ([], [])


def test_gc_forgets_an_engine_that_stays_away(tmp_path):
    site = Site(tmp_path, "aa")
    leftovers.write_record(site, Endpoint(f"unix://{tmp_path}/none"))
    leftovers.clear(site)
    assert select.sweep_engines(tmp_path) == []
    (record,) = (tmp_path / leftovers.UNSWEPT).iterdir()
    os.utime(record, (0, 0))
    assert (select.sweep_engines(tmp_path), record.exists()) == ([], False)
