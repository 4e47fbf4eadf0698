"""Random trees, a long chain, and kills at any point."""

import json
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest

from fumehood import PIPE, SandboxConfig, SandboxContext, Snapshot
from fumehood.state.folder import open_store
from support import random_trees
from support.programs import fumehood, reported, start_program, traces

ROOT = {"user": "root", "filesystem": {"root": "overlay", "workspace": "overlay"}}
TREES = ["python3", "-S", "-c", Path(random_trees.__file__).read_text()]
# Each number goes to one file and then the other, and those lie in different volumes.
WRITER = "n=0; while :; do n=$((n+1)); echo $n >>/tmp/first; echo $n >>second; done"


def sh(box, command):
    return box.run_command(command, check=True).stdout


@pytest.mark.parametrize(("seed", "folder"), [(1, "/tmp/tree"), (2, "tree")])
def test_a_fork_of_a_random_tree_equals_its_source(open_builtin, work, seed, folder):
    def describe(box):
        return json.loads(sh(box, [*TREES, "describe", folder]))

    box, kept = open_builtin(ROOT, workspace=work), []
    can_own = (
        "yes" if box.run_command("touch /tmp/o; chown 1:5 /tmp/o; test ! -O /tmp/o").ok else ""
    )
    assert can_own or os.geteuid() != 0
    for generation in range(3):  # in the later ones, the tree begins in lower layers
        arguments = ["change", folder, f"{seed}.{generation}"]
        changer = box.spawn([*TREES, *arguments], stdin=PIPE, env={"CAN_OWN": can_own})
        sh(box, ": >/tmp/first; : >second")
        writer = box.spawn(WRITER)
        for turn in range(3):
            changer.write(f"{turn}\n")
            changer.wait_for_output(f"done {turn}")
            with box.fork() as other:
                kept.append((other.config.snapshot, tree := describe(box)))
                assert describe(other) == tree
                first, second = map(int, sh(other, "wc -l </tmp/first; wc -l <second").split())
                assert first > 0
                assert first - second in (0, 1)
        assert writer.status == "running"
        box.restore(kept[-1][0])
    for snapshot, tree in kept[::4]:  # later writes did not reach into earlier snapshots
        box.restore(snapshot)
        assert describe(box) == tree


@pytest.mark.timeout(600)
def test_a_chain_of_a_thousand(open_builtin):
    box, chain = open_builtin(), []
    for number in range(1000):
        sh(box, f"echo {number} >>log; : >file{number}; rm -f file{number - 7}")
        chain.append(box.snapshot())
        if number % 25 == 24:  # so that the chain also runs through many sandboxes
            box.restore(chain[-1])
    box.close()
    assert len(Snapshot.list()) == 1000
    for snapshot in chain[1:400]:
        snapshot.remove()
    reported("gc")
    for number in (0, 400, 777, 999):
        later = open_builtin(snapshot=chain[number])
        assert sh(later, "cat log").split() == list(map(str, range(number + 1)))
        assert set(sh(later, "ls").split()) == {
            *("log", *(f"file{each}" for each in range(max(0, number - 6), number + 1)))
        }


# A child for each line of input, which saves a start of Python at each point. It says what it does.
VICTIMS = """
    import os, random
    from fumehood.holder import housekeeping, opener
    from fumehood.state.folder import default_store

    def say(*words):
        os.write(1, " ".join(map(str, words)).encode() + b"\\n")

    def work(point, start):
        chance = random.Random(point)
        config = SandboxConfig(snapshot=None if start == "-" else start)
        say("began", os.getpid())
        box = SandboxContext(config)
        for step in range(1000):
            mark = f"{point}.{step}"
            box.run_command(f"mkdir -p d; for n in 1 2 3; do yes {mark} | head -9999 >d/$n; done")
            say("taking")
            taken = box.snapshot(f"s{mark}" if step % 2 else None)
            say("committed", taken.id, mark)
            action = chance.choice(["restore", "fork", "remove", "gc"])
            if action == "restore":
                box.restore(taken)
            elif action == "fork":
                box.fork().close()
            elif action == "remove":
                say("removing", taken.id)
                taken.remove()
            else:
                housekeeping.collect_garbage(default_store(), config)

    for line in sys.stdin:
        if not (child := os.fork()):
            try:
                work(*line.split())
            except BaseException as error:
                say("failed", repr(error))
            os._exit(1)
        os.waitpid(child, 0)
        say("dead")
"""


@pytest.mark.timeout(600)
def test_kills_lose_no_snapshot_and_leak_nothing(state_dir):
    chance, committed, store = random.Random(14), {}, open_store(state_dir)
    with start_program(VICTIMS, stdin=subprocess.PIPE) as victims:

        def listen(until):
            while (words := victims.stdout.readline().split())[0] != until:
                assert words[0] != "failed", " ".join(words)
                if words[0] == "committed":
                    committed[words[1]] = words[2]
                elif words[0] == "removing":
                    del committed[words[1]]
            return words

        for point in range(100):
            print(point, chance.choice([*committed, "-"]), file=victims.stdin, flush=True)
            pid = int(listen("began")[1])
            for _ in range(chance.choice([0, 1, 1, 1, 2])):
                listen("taking")
            time.sleep(chance.choice([0.01, 0.06]) * chance.random())
            os.kill(pid, signal.SIGKILL)
            listen("dead")

    assert reported("gc")["failures"] == []
    listed = Snapshot.list()
    assert len(committed) > 10
    assert committed.keys() <= {each.id for each in listed}
    for snapshot in listed:  # one that was never reported must be whole too
        with SandboxContext(SandboxConfig(snapshot=snapshot)) as box:
            count, mark = sh(box, "cat d/* | uniq -c").split()
        assert (count, mark) == ("29997", committed.get(snapshot.id, mark))
        snapshot.remove()
    assert reported("gc")["failures"] == []
    assert fumehood("log", "--verify").returncode == 0
    entries = map(json.loads, fumehood("log", "--json").stdout.splitlines())
    assert traces(state_dir, {entry.get("sandbox") or "none" for entry in entries}) == []
    assert (reported("ls"), os.listdir(state_dir / "sandboxes")) == ([], [])
    assert list(store.layers.folder.glob("*/*")) == []
