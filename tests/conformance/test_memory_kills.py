"""A kill at the memory limit is told to the command that it hit, and to no other."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from fumehood import Policy, SandboxConfig, SandboxContext
from support import eventually

HOG = "dd if=/dev/zero of=/dev/null bs=256M count=1 2>/dev/null"
KILLED = ["a process was killed at the memory limit"]
ENDINGS = {"exit 137": "exited", "kill -9 $$": "signaled", "exit 1": "exited", "true": "exited"}

one_at_a_time = pytest.mark.not_on("runsc", reason="a kill takes the whole sandbox")


@pytest.fixture(scope="module")
def box(target_settings):
    config = SandboxConfig(policy=Policy(limits={"memory": "64MiB"}), **target_settings)
    with SandboxContext(config) as box:
        assert box.enforcement["limits.memory"].enforced
        yield box


def told(result):
    return result.reason, [blocked.target for blocked in result.blocked]


def wait_for(file):
    """A loop whose own processes keep ending, as a victim's would."""
    return f"echo ready; until [ -e {file} ]; do sleep 0.05; done"


def started(box, command):
    process = box.spawn(command)
    eventually(lambda: "ready" in process.read().text)
    return process


@one_at_a_time
@pytest.mark.parametrize("command", [f"{HOG} | wc -l", f"{HOG} || true", f"{HOG} & wait"])
def test_a_kill_is_told_though_the_command_succeeds(box, command):
    shell = box.open_shell()
    for run in (box.run_command, shell.run):
        result = run(command)
        assert (result.exit_code, told(result)) == (0, ("exited", KILLED))
        assert told(run("true")) == ("exited", [])
    shell.close()


@one_at_a_time
def test_a_kill_is_told_after_a_timeout(box):
    assert told(box.run_command(f"{HOG}; sleep 600", timeout=2)) == ("timeout", KILLED)


@one_at_a_time
@pytest.mark.parametrize("first", ["victim", "bystanders"])
def test_only_the_victim_is_blamed(box, first):
    others = [started(box, f"{wait_for(first + '-1')}; {ending}") for ending in ENDINGS]
    victim = started(box, f"{HOG}; {wait_for(first + '-2')}; exit 137")
    results = {}
    for who in sorted([1, 2], reverse=first == "victim"):
        box.files.write(f"{first}-{who}", "")
        results[who] = [told(each.wait()) for each in (others if who == 1 else [victim])]
    assert results[1] == [(reason, []) for reason in ENDINGS.values()]
    assert results[2] == [("out_of_memory", KILLED)]


@one_at_a_time
def test_shells_beside_each_other(box):
    victim, other = box.open_shell(), box.open_shell()
    with ThreadPoolExecutor() as pool:
        step = pool.submit(other.run, f"touch begun; {wait_for('shells')}; (exit 137)")
        box.run_command(wait_for("begun"))
        assert told(victim.run(HOG)) == ("out_of_memory", KILLED)
        assert told(box.run_command(HOG)) == ("out_of_memory", KILLED)
        box.files.write("shells", "")
        assert told(step.result()) == ("exited", [])
    victim.close()
    other.close()


@one_at_a_time
def test_a_shells_older_job_is_not_why_its_command_ended(box):
    shell = box.open_shell()
    shell.run(f"({wait_for('older')}; {HOG}) &")
    assert told(shell.run("touch older; wait; (exit 137)")) == ("exited", KILLED)
    shell.close()


@one_at_a_time
def test_what_a_command_left_running_is_blamed_in_the_log(box):
    left = box.run_command(f"({wait_for('left')}; {HOG}; touch left-over) &")
    result = box.run_command(f"touch left; {wait_for('left-over')}; exit 137")
    assert told(left) == told(result) == ("exited", [])
    log = [sys.executable, "-m", "fumehood", "log", "--json"]

    def events():
        lines = subprocess.run(log, capture_output=True, check=True).stdout.splitlines()
        return [e["event"] for e in map(json.loads, lines) if e.get("pid") == left.pid]

    eventually(lambda: "background_killed" in events())


@pytest.mark.not_on(
    *("builtin", "runc", "crun", "landlock", "docker", "podman", "remote", "kubernetes"),
    reason="only gVisor",
)
def test_nobody_is_blamed_where_a_kill_takes_the_sandbox(open_box):
    box = open_box({"limits": {"memory": "128MiB"}})
    other = started(box, "echo ready; sleep 600")
    for result in (box.run_command(HOG), other.wait()):
        assert result.reason == "sandbox_lost"
        assert "may have been another command's" in result.blocked[0].target
