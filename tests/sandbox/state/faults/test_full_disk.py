"""The state folder's disk runs out of blocks or of inodes."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

_PRELUDE = """
import contextlib, itertools, os, shutil, sys
from fumehood import *
from support import eventually
from support.programs import fumehood, reported

disk = sys.argv[1]
assert os.statvfs(disk).f_blocks * os.statvfs(disk).f_frsize == 8 << 20
assert os.statvfs(disk).f_files == 200
os.environ.update(FUMEHOOD_STATE_DIR=disk + "/state", FUMEHOOD_RUNTIME="builtin")

def fill(what, names=itertools.count()):
    with contextlib.suppress(OSError):
        for _ in range(200):
            with open(f"{disk}/filler{next(names)}", "wb", buffering=0) as filler:
                for _ in range(2048 if what == "blocks" else 0):
                    filler.write(bytes(4096))
    assert not (os.statvfs(disk).f_bavail if what == "blocks" else os.statvfs(disk).f_favail)

def run(*words):
    return fumehood("run", "--no-workspace", *words, timeout=30)
"""


def on_a_small_disk(folder, source, *arguments):
    mount = 'mount -t tmpfs -o size=8m,nr_inodes=200 none "$0" && exec "$@"'
    private = ["unshare", "-m"] if os.geteuid() == 0 else ["unshare", "-Urm"]
    program = [sys.executable, "-c", _PRELUDE + textwrap.dedent(source), folder, *arguments]
    command, tests = [*private, "sh", "-c", mount, folder, *program], Path(__file__).parents[3]
    done = subprocess.run(command, cwd=tests, capture_output=True, text=True, timeout=90)
    assert done.returncode == 0, done.stderr


def test_output_that_fills_the_disk_gives_a_result_and_gc_frees_it(tmp_path):
    source = """
        assert run("echo", "small").stdout == "small\\n"
        done = run("--timeout", "20s", "head", "-c", "12M", "/dev/zero")
        assert (done.returncode, len(done.stdout)) == (0, 12 << 20), done.stderr
        assert "could not be stored" in done.stderr
        assert [row["status"] for row in reported("ps", "-a")] == ["completed"] * 2
        assert shutil.disk_usage(disk).free < 2 << 20
        assert reported("gc")["pruned"] == 2
        assert shutil.disk_usage(disk).free > 6 << 20
        assert run("echo", "kept").returncode == 0
        assert reported("gc")["pruned"] == 0
        assert fumehood("log", "--verify").returncode == 0
    """
    on_a_small_disk(tmp_path, source)


@pytest.mark.parametrize(("what", "reserve"), [("blocks", "kept"), ("blocks", ""), ("inodes", "")])
def test_gc_needs_no_space(tmp_path, what, reserve):
    source = """
        what, reserve = sys.argv[2:]
        with SandboxContext() as box:
            for _ in range(12):
                box.run_command("head -c 300K /dev/zero")
        del box
        os.fork() or os._exit(0)  # closes the registry, as this program's exit would
        if not reserve:
            shutil.rmtree(disk + "/state/reserve", ignore_errors=True)
        fill(what)
        if reserve:
            assert len(reported("ps", "-a")) == 12
            fill(what)
        else:
            done = run("true")
            assert done.returncode == 125 and "fumehood gc" in done.stderr, done.stderr
        assert reported("gc")["pruned"] > 0
        assert shutil.disk_usage(disk).free > 2 << 20
    """
    on_a_small_disk(tmp_path, source, what, reserve)


@pytest.mark.parametrize("reserve", ["kept", ""])
def test_a_keeper_on_a_full_disk(tmp_path, reserve):
    source = """
        box = SandboxContext.create("full", idle_timeout=60)
        killed = box.spawn("sleep 600")
        timed = box.spawn("echo $$; sleep 600", timeout=2)
        if not sys.argv[2]:
            shutil.rmtree(disk + "/state/reserve", ignore_errors=True)
        for _ in range(500):  # until the blocks that the registry and the log have are used up
            fill("blocks")
            try:
                assert box.run_command("true").ok
            except StateError as error:
                assert "fumehood gc" in str(error)
                break
        else:
            raise AssertionError("commands are never refused")
        assert timed.wait(20).reason == "timeout"
        assert killed.kill()
        assert fumehood("wait", killed.pid, timeout=20).returncode == 143
        assert fumehood("rm", "full", timeout=30).returncode == 0
        assert os.listdir(disk + "/state/sandboxes") == []
        assert reported("ps") == []
        assert not sys.argv[2] or killed.status == "failed"
    """
    on_a_small_disk(tmp_path, source, reserve)


@pytest.mark.parametrize("place", ["disk", "memory"])
def test_a_stop_that_cannot_store_the_files_does_not_lose_them(tmp_path, place):
    source = """
        policy = {"filesystem": {"scratch": sys.argv[2]}}
        box = SandboxContext.create("dev", SandboxConfig(policy=policy))
        try:
            assert box.run_command("echo kept >/tmp/f").ok
            fill("blocks")
            failed = fumehood("stop", "dev")
            assert failed.returncode == 125 and "rm --discard dev" in failed.stderr, failed.stderr
            for name in os.listdir(disk):
                if name != "state":
                    os.remove(f"{disk}/{name}")
            box.stop()
            with StoppedSandbox.get("dev").start() as again:
                assert again.run_command("cat /tmp/f").stdout == "kept\\n"
        finally:
            fumehood("rm", "--discard", "dev")
    """
    on_a_small_disk(tmp_path, source, place)
