"""Whatever is killed, and whenever, no waiter hangs, no record lies, and nothing is left."""

import contextlib
import json
import os
import random
import subprocess
import threading
import time
from functools import partial

import psutil
import pytest

from fumehood import FumehoodError, ProcessRegistry, SandboxClosedError, SandboxContext
from fumehood.holder.housekeeping import clear_abandoned
from fumehood.state.folder import open_store
from fumehood.state.registry import processes, sandboxes
from fumehood.state.registry.identity import is_dead, local_pid, this_program
from support import eventually
from support.programs import fumehood, is_alive, reported, start_program, traces

KILL_POINTS = int(os.environ.get("FUMEHOOD_TEST_KILL_POINTS", "12"))

WORK = """
def work(box):
    shell = box.open_shell()
    box.spawn("while :; do echo on; sleep .01; done")
    while True:
        box.run_command("seq 3000; sleep .01")
        shell.run("echo a; sleep .01")
        box.files.write("/tmp/f", bytes(100_000))
"""


def test_after_a_holder_is_killed_nothing_runs_and_the_next_start_clears_up(
    state_dir, target_settings
):
    source = """
        import json
        config = SandboxConfig(**json.loads(sys.argv[1]))
        box = SandboxContext(config, registry=ProcessRegistry("r"))
        process = box.spawn("echo said; setsid sleep 600 & sleep 600", process_id="p")
        process.wait_for_output("said")
        print(flush=True)
        time.sleep(600)
    """
    store = open_store(state_dir)
    with SandboxContext() as survivor:
        survivor.start()
        with start_program(source, json.dumps(target_settings)) as holder:
            holder.stdout.readline()
            (record,) = sandboxes.select(store.db, "holder != ?", this_program())
            inside = psutil.Process(holder.pid).children(recursive=True)
            process = ProcessRegistry("r").get("p")
            assert process.status == "running"
            holder.kill()
        assert (process.wait(20).reason, process.status) == ("sandbox_lost", "abandoned")
        assert process.read().text == "said\n"
        eventually(lambda: not any(map(is_alive, inside)))
        assert traces(state_dir, [record.id])
        with SandboxContext() as following:
            following.start()
        assert survivor.run_command("true").ok
    assert traces(state_dir, [record.id]) == []


def test_only_proof_makes_a_holder_dead():
    machine, boot, namespace, pid, birth = this_program().split(" ")
    assert is_dead(f"{machine} {boot} {namespace} {pid} {int(birth) - 1}")
    assert is_dead(f"{machine} an-earlier-boot {namespace} {pid} {birth}")
    assert not is_dead(f"elsewhere another-boot {namespace} {pid} 1")
    assert not is_dead(f"{machine} {boot} another-container {pid} 1")
    assert not is_dead(this_program())


def test_a_lost_sandbox_is_listed_until_it_is_cleared(state_dir):
    box = SandboxContext.create("lost")
    process = box.spawn("sleep 600")
    psutil.Process(reported("ls")[0]["holder_pid"]).kill()
    assert process.wait(20).exit_code is None
    assert reported("ls")[0]["status"] == "lost"
    with pytest.raises(SandboxClosedError, match="its keeper died"):
        SandboxContext.connect("lost")
    assert reported("gc")["cleared"] == ["lost"]
    assert reported("ls")[0]["status"] == "stopped"
    assert [fumehood("rm", "lost").returncode for _ in range(2)] == [0, 125]


@pytest.mark.timeout(900)
def test_kills_at_seeded_points(state_dir):
    store, chance, seen, started = open_store(state_dir), random.Random(4), set(), []
    for point in range(KILL_POINTS):
        victim, name = ("client", "keeper", "container")[point % 3], f"s{point}"
        source = WORK + "work(SandboxContext.create(sys.argv[1]))"
        with start_program(source, name, stderr=subprocess.DEVNULL) as client:
            (record,) = eventually(lambda: sandboxes.select(store.db, "name = ?", name))  # noqa: B023
            keeper = psutil.Process(local_pid(record.holder))
            seen.add(record.id)
            time.sleep(chance.choice([0.03, 0.4]) * chance.random())  # in its start, or its work
            waiters = [_waiter(store, info) for info in processes.running(store.db)]
            started += [keeper, *keeper.children(recursive=True)]
            try:
                eventually(partial(_kill, victim, client, keeper), 60)
            finally:
                client.kill()
        if victim == "client":
            eventually(lambda: sandboxes.select(store.db, "id = ?", record.id)[0].details)  # noqa: B023
            with SandboxContext.connect(name) as box:
                assert box.run_command("true").ok
                box.remove()
        eventually(lambda: not is_alive(keeper))  # noqa: B023
        for waiter in waiters:
            waiter.join(30)
            assert not waiter.is_alive()
        assert processes.running(store.db) == []
        assert clear_abandoned(store)[1] == []
    assert fumehood("gc").returncode == 0
    assert [process for process in started if is_alive(process)] == []
    assert (traces(state_dir, seen), sandboxes.select(store.db)) == ([], [])
    assert fumehood("log", "--verify").returncode == 0


def _kill(victim, client, keeper):
    """True once the client has ended, as it must whichever of the three is killed."""
    with contextlib.suppress(psutil.NoSuchProcess):
        chosen = {"client": [client], "keeper": [keeper]}.get(victim) or keeper.children()
        for process in chosen:
            process.kill()
    return client.poll() is not None


def _waiter(store, info):
    def wait():
        with contextlib.suppress(FumehoodError):
            ProcessRegistry(info.scope, state_dir=store.path).get(info.pid).wait()

    thread = threading.Thread(target=wait, daemon=True)
    thread.start()
    return thread
