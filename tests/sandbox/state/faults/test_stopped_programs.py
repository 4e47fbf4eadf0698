"""A program is stopped while it holds a lock, or a sandbox."""

import asyncio
import contextlib
import json
import os
import select
import signal
import subprocess

import psutil
import pytest

from fumehood import PIPE, AsyncSandboxContext, FumehoodError, SandboxContext, StateError
from fumehood.runtimes.images.store import ImageStore
from support import eventually, suspend
from support.programs import fumehood, is_alive, reported, start_program, traces

_LOCKS = {
    "registry.db": "import sqlite3; db = sqlite3.connect(path); db.execute('BEGIN IMMEDIATE')",
    "audit.lock": "import fcntl; fcntl.flock(os.open(path, os.O_RDONLY), fcntl.LOCK_EX)",
}
_LOCKS["images/locks/any"] = _LOCKS["audit.lock"]


@contextlib.contextmanager
def locked(state_dir, name, stop=True, then="time.sleep(60)"):
    source = f"path = sys.argv[1]\n{_LOCKS[name]}\nprint(flush=True)\n{then}"
    with start_program(source, state_dir / name, "TOKEN=hidden") as program:
        program.stdout.readline()
        if stop:
            program.send_signal(signal.SIGSTOP)
        yield program.pid
        program.kill()


@contextlib.contextmanager
def stopped(name):
    (listed,) = (row for row in reported("ls") if row["name"] == name)
    keeper = psutil.Process(listed["holder_pid"])
    suspend(keeper.pid)
    try:
        yield keeper
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            keeper.resume()


@pytest.mark.parametrize("lock", ["registry.db", "audit.lock"])
def test_behind_a_stopped_holder_of_a_lock(state_dir, lock):
    SandboxContext.create("other").close()
    with SandboxContext() as box:
        running = box.spawn("cat; echo done", stdin=PIPE)
        with locked(state_dir, lock) as pid:
            with pytest.raises(StateError, match=rf"pid {pid} \(python.*kill -CONT {pid}") as error:
                box.run_command("touch /tmp/ran", timeout=1)
            assert "hidden" not in str(error.value)
            running.close_stdin()
            assert (running.wait(20).stdout, running.status) == ("done\n", "completed")
            assert fumehood("wait", running.pid, timeout=20).returncode == 0
            refused = fumehood("run", "--no-workspace", "--timeout", "1s", "true", timeout=20)
            assert (refused.returncode, f"kill -CONT {pid}" in refused.stderr) == (125, True)
            assert fumehood("rm", "other", timeout=20).returncode == 0
        eventually(lambda: reported("ps") == [])
        assert not box.run_command("test -e /tmp/ran").ok
    assert fumehood("gc").returncode == 0
    assert (reported("ls"), traces(state_dir, [])) == ([], [])
    entries = map(json.loads, fumehood("log", "--json").stdout.splitlines())
    assert ("ended", running.pid) in [(entry["event"], entry.get("pid")) for entry in entries]
    assert "sandbox_ended" in fumehood("log", "--sandbox", "other").stdout
    assert fumehood("log", "--verify").returncode == 0


def test_a_holder_that_sleeps_on_the_lock_is_named(state_dir):
    assert reported("ls") == []
    with (
        locked(state_dir, "registry.db", stop=False) as pid,
        pytest.raises(StateError, match=f"kill {pid}"),
    ):
        SandboxContext().start()


@pytest.mark.parametrize("lock", ["registry.db", "audit.lock"])
def test_ctrl_c_ends_the_wait_for_a_holder_that_is_at_work(state_dir, lock):
    source = """
        import warnings
        warnings.simplefilter("ignore")
        box = SandboxContext()
        box.start()
        print(flush=True)
        input()
        for call in (SandboxContext().start, lambda: box.run_command("true")):
            try:
                call()
            except KeyboardInterrupt:
                print("interrupted", flush=True)
    """
    with start_program(source, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as program:
        program.stdout.readline()
        with locked(state_dir, lock, stop=False, then="while True: os.sched_yield()") as pid:
            print(file=program.stdin, flush=True)
            for _ in range(2):
                assert f"waiting for pid {pid} " in program.stderr.readline()
                program.send_signal(signal.SIGINT)
                assert select.select([program.stdout], [], [], 30)[0]
                assert program.stdout.readline() == "interrupted\n"
        program.stderr.read()
    assert (program.returncode, reported("ls"), reported("ps")) == (0, [], [])


def test_a_stopped_holder_of_the_image_store_is_named(state_dir):
    def fetch():
        with ImageStore(state_dir).lock("any"):
            pass

    fetch()
    lock = "images/locks/any"
    with locked(state_dir, lock) as pid, pytest.raises(StateError, match=f"-CONT {pid}"):
        fetch()
    fetch()


def test_no_command_hangs_on_a_stopped_keeper(state_dir):
    box = SandboxContext.create("still")
    ended, process = box.run_command("echo said; exit 3"), box.spawn("sleep 600")
    with stopped("still") as keeper:
        inside = keeper.children(recursive=True)
        assert reported("ls")[0]["status"] == "suspended"
        assert [row["pid"] for row in reported("ps")] == [process.pid]
        assert reported("gc")["cleared"] == []
        assert box.process(ended.pid).wait().exit_code == 3
        logs = fumehood("logs", ended.pid, timeout=20)
        assert (logs.returncode, logs.stdout) == (0, "said\n")
        for words in (["wait", process.pid], ["kill", process.pid], ["exec", "still", "true"]):
            done = fumehood(*words, timeout=20)
            assert (done.returncode, f"kill -CONT {keeper.pid}" in done.stderr) == (125, True)
        assert fumehood("rm", "still", timeout=20).returncode == 0
        assert not any(map(is_alive, [keeper, *inside]))
    assert (process.status, traces(state_dir, [])) == ("cancelled", [])


def test_what_a_stopped_keeper_was_asked_in_vain_does_not_run_later(state_dir):
    async def ask():
        async with await AsyncSandboxContext.connect("still") as other:
            await other.spawn("touch /tmp/ran", stdin=bytes(4 << 20))

    box = SandboxContext.create("still")
    with stopped("still"):
        for stdin in (None, bytes(4 << 20)):  # the second does not fit the socket's buffer
            with pytest.raises(FumehoodError, match="is stopped"):
                box.spawn("touch /tmp/ran", stdin=stdin)
        with pytest.raises(FumehoodError, match="is stopped"):
            asyncio.run(ask())
    assert not box.run_command("test -e /tmp/ran").ok
    assert len(box.processes(all=True)) == 1


def test_rm_never_signals_a_program_that_is_no_keeper(state_dir):
    with SandboxContext() as box:
        box.start()
        (listed,) = reported("ls")
        assert listed["holder_pid"] == os.getpid()
        assert "not detached" in fumehood("rm", listed["id"]).stderr
        assert box.run_command("true").ok
