"""The registry under many writers, and when its disk or its file goes wrong."""

import contextlib
import json
import os
import sqlite3
import subprocess
import sys
import time

import pytest

from fumehood import ProcessRegistry, SandboxConfig, SandboxContext, StateError
from fumehood.base.results import Ending
from fumehood.state import retention
from fumehood.state.folder import open_store
from fumehood.state.registry import processes
from fumehood.state.spool import SpoolWriter
from support.programs import fumehood, reported, start_program


def test_eight_programs_share_one_folder(state_dir):
    source = """
        import warnings
        warnings.simplefilter("ignore", EnforcementWarning)
        with SandboxContext(registry=ProcessRegistry("all")) as box:
            for n in range(250):
                word = f"{sys.argv[1]}-{n}"
                assert box.run_command(["echo", word]).stdout == word + "\\n"
    """
    programs = [start_program(source, n, stderr=subprocess.PIPE) for n in range(8)]
    assert [(p.communicate()[1], p.returncode) for p in programs] == [("", 0)] * 8
    rows = ProcessRegistry("all").list(all=True)
    assert {row.status for row in rows} == {"completed"}
    assert len({row.command[1] for row in rows}) == len(rows) == 2000
    assert reported("log", "--verify")["entries"] == 2 * 2000 + 2 * 8


def test_a_damaged_database_is_named_and_left_as_it_is(state_dir):
    damaged = b"this is no database" * 1000
    (state_dir / "registry.db").write_bytes(damaged)
    done = fumehood("run", "--no-workspace", "--", "echo", "ran")
    assert (done.returncode, done.stdout) == (125, "")
    assert "It is damaged" in done.stderr
    assert (state_dir / "registry.db").read_bytes() == damaged


@pytest.mark.parametrize(("oldest_writer", "is_usable"), [(1, True), (7, False)])
def test_a_newer_database(state_dir, oldest_writer, is_usable):
    assert reported("ps") == []
    with contextlib.closing(sqlite3.connect(state_dir / "registry.db")) as db, db:
        db.execute("UPDATE meta SET value = ? WHERE key = 'oldest_writer'", (oldest_writer,))
        db.execute("PRAGMA user_version = 9")
    refusal = pytest.raises(StateError, match="newer fumehood: it has format version 9")
    with contextlib.nullcontext() if is_usable else refusal, SandboxContext() as box:
        assert box.run_command("true").ok


FULL_DISK = """
import json, logging, os, sys
from fumehood import *
logging.disable()
folder = sys.argv[1]
assert os.statvfs(folder).f_blocks * os.statvfs(folder).f_frsize == 4 << 20
def fill():
    try:
        with open(folder + "/filler", "ab", buffering=0) as filler:
            for _ in range(1024):
                filler.write(bytes(4096))
    except OSError:
        pass
with SandboxContext(SandboxConfig(state_dir=folder + "/state", runtime="builtin")) as box:
    before = box.run_command("echo before")
    running = box.spawn("cat; echo late", stdin=PIPE)
    fill()
    running.close_stdin()
    late = running.wait(20)
    try:
        for attempt in range(100):  # the registry makes room for a few, by emptying its log
            fill()
            box.run_command(f"touch /tmp/ran{attempt}")
    except StateError as error:
        message = str(error)
    os.unlink(folder + "/filler")
    ran = box.run_command(f"test -e /tmp/ran{attempt}").ok
    kept = box.process(before.pid).wait().stdout
    print(json.dumps([message, late.exit_code, late.truncated, late.blocked[0].kind, ran, kept]))
"""


def test_a_full_disk_is_named_and_destroys_nothing(tmp_path):
    script = 'mount -t tmpfs -o size=4m none "$1" && exec "$2" -c "$3" "$1"'
    private = ["unshare", "-m"] if os.geteuid() == 0 else ["unshare", "-Urm"]
    command = [*private, "sh", "-c", script, "-", tmp_path, sys.executable, FULL_DISK]
    message, *rest = json.loads(subprocess.check_output(command))
    assert "full" in message
    assert rest == [0, True, "output", False, "before\n"]


def add_ended(store, count, output=b"", age=0):
    def add(db):
        pids = [processes.insert(db, "s", None, None, None, "command", "x") for _ in range(count)]
        for pid in pids:
            processes.end(db, pid, Ending("exited", 0), len(output))
            db.execute("UPDATE processes SET ended_at = ? WHERE pid = ?", (time.time() - age, pid))
        return pids

    pids = store.db.write(add)
    for pid in pids:
        SpoolWriter(store.spool(pid, "stdout"), None).append(output)
    return pids


def test_listing_does_no_more_work_among_many_old_records(state_dir):
    store = open_store(state_dir)
    store.db.write(lambda db: processes.insert(db, "s", None, None, None, "command", "x"))

    def steps_to_list():
        steps = []
        store.db._connection.set_progress_handler(lambda: steps.append(1), 1)
        assert len(ProcessRegistry("s").list()) == 1
        store.db._connection.set_progress_handler(None, 1)
        return len(steps)

    add_ended(store, 100)
    few = steps_to_list()
    add_ended(store, 20_000)
    assert 0 < steps_to_list() <= few


def test_retention_takes_the_old_and_the_excess_and_never_the_running(state_dir):
    store = open_store(state_dir)
    running = store.db.write(lambda db: processes.insert(db, "s", None, None, None, "command", "x"))
    add_ended(store, 3, b"old", age=3600)
    recent = add_ended(store, 5, bytes(100_000), age=60)
    assert retention.prune(store, None, None) == 0
    assert retention.prune(store, 600, None) == 3
    assert retention.prune(store, 600, 250_000) == 3
    assert [info.pid for info in ProcessRegistry("s").list(all=True)] == [running, *recent[3:]]
    assert len(list((state_dir / "output").iterdir())) == 2
    with SandboxContext(registry=ProcessRegistry("s")) as box:
        assert box.run_command("true").pid == recent[-1] + 1


def test_a_start_prunes(state_dir):
    add_ended(open_store(state_dir), 3, age=3600)
    with SandboxContext(SandboxConfig(keep_for="10m")) as box:
        box.start()
    assert ProcessRegistry("s").list(all=True) == []
