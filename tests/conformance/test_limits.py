"""Limits hold, and a sandbox that hit one goes on working. Every hog here is bounded."""

import pytest

from support import eventually
from support.targets import only_watches_scratch

HOG = "dd if=/dev/zero of=/dev/null bs=256M count=1 2>/dev/null && echo alive"
FORKS = "i=0; while [ $((i+=1)) -le 100 ]; do sleep 600 & done; echo all"


def limited(open_box, **limits):
    box = open_box({"limits": limits})
    for name in limits:
        assert box.enforcement[f"limits.{name}"].enforced
    return box


def test_a_memory_hog_is_named(open_box):
    assert open_box().run_command(HOG).stdout == "alive\n"
    result = limited(open_box, memory="128MiB").run_command(HOG)
    assert (result.reason, result.exit_code, result.stdout) == ("out_of_memory", 137, "")
    assert [blocked.setting for blocked in result.blocked] == ["limits.memory"]


@pytest.mark.not_on("busybox", reason="needs Python")
def test_a_python_hog_in_64_mib(open_box):
    box = limited(open_box, memory="64MiB")
    result = box.run_command("python3 -c \"b'x'*2**28; print('alive')\"")
    assert (result.reason, result.stdout) == ("out_of_memory", "")


@pytest.mark.differs("runsc", reason="the kill takes gVisor's kernel, and so the whole sandbox")
def test_the_next_command_works_after_a_memory_kill(open_box):
    box = limited(open_box, memory="128MiB")
    assert box.run_command(HOG).reason == "out_of_memory"
    assert box.run_command("true").ok
    assert box.run_command("exit 137").reason == "exited"
    shell = box.open_shell()
    assert shell.run(HOG).reason == "out_of_memory"
    assert shell.run("(exit 137)").reason == "exited"


def test_the_memory_limit_can_be_read_and_not_changed(open_box):
    box = limited(open_box, memory="256MiB")
    if box.enforcement.runtime == "runsc":
        assert box.run_command("head -1 /proc/meminfo").stdout.split()[1] == str(256 << 10)
        return
    files = "/sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes"
    lower = f"for f in {files}; do [ -e $f ] && echo 128M >$f; done; cat {files}"
    result = box.run_command(lower)
    assert result.stdout == f"{256 << 20}\n"
    assert "Read-only" in result.stderr or "Permission denied" in result.stderr


def test_nproc_follows_the_cpu_limit(open_box):
    every = int(open_box().run_command("nproc").stdout)
    assert limited(open_box, cpus=0.5).run_command("nproc").stdout == "1\n"
    assert int(limited(open_box, cpus=1.5).run_command("nproc").stdout) == min(every, 2)


def test_cpu(open_box):
    box = limited(open_box, cpus=0.5)
    box.start()
    result = box.run_command("timeout 4 sh -c 'while :; do :; done' || exit 124")
    assert (result.reason, result.exit_code) == ("exited", 124)
    assert 0.2 < box.stats().cpu_seconds <= 0.5 * result.duration + 0.8


@pytest.mark.differs("runsc", reason="gVisor counts the time that it was throttled as CPU time")
def test_a_commands_usage_respects_the_cpu_limit(open_box):
    result = limited(open_box, cpus=0.25).run_command("while :; do :; done", timeout=2)
    assert 0.1 < result.usage.cpu_seconds <= 0.25 * result.duration + 0.15


def filled(open_box):
    box = limited(open_box, processes=40)
    filler = box.spawn(FORKS)
    eventually(lambda: "fork" in filler.read(stream="stderr").text)
    return box, filler


@pytest.mark.differs(
    "docker", "podman", "remote", "landlock", reason="no places can be kept in reserve"
)
def test_a_command_still_starts_when_the_process_table_is_full(open_box):
    box, _ = filled(open_box)
    assert box.run_command("echo still").stdout == "still\n"


def test_a_full_process_table(open_box):
    assert open_box().run_command(FORKS).stdout == "all\n"
    box, filler = filled(open_box)
    assert filler.stats().processes < 40
    filler.kill()
    assert "all" not in filler.wait().stdout
    assert box.run_command("sleep 0 | cat; echo next").stdout == "next\n"


def test_a_fork_bomb_dies_with_its_timeout(open_box):
    box = limited(open_box, processes=60)
    bomb = "b() { [ $1 -lt 12 ] && { b $(($1+1)) & b $(($1+1)) & }; sleep 600; }; b 0; sleep 600"
    result = box.run_command(f"({bomb}) 2>/dev/null & while :; do :; done", timeout=1.5)
    assert result.reason == "timeout"
    assert box.processes() == []
    assert box.run_command("echo next | cat").stdout == "next\n"


@only_watches_scratch
def test_a_full_scratch_disk(open_box):
    fill = "dd if=/dev/zero of=/tmp/big bs=1M count=64"
    assert open_box().run_command(fill).ok
    box = open_box({"limits": {"scratch": "16MiB"}, "filesystem": {"scratch": "memory"}})
    assert "No space left" in box.run_command(fill).stderr
    assert box.run_command("echo next").stdout == "next\n"
    assert box.open_shell().run("rm /tmp/big; echo a >/tmp/a; cat /tmp/a").stdout == "a\n"


def test_endless_output(open_box):
    box = open_box({"limits": {"output": "1MiB"}})
    result = box.run_command("yes", timeout=1.5)
    assert (result.reason, result.truncated) == ("timeout", True)
    assert len(result.stdout_bytes) <= 1 << 20 < result.stdout_size
    assert box.run_command("echo next").stdout == "next\n"


def test_the_policys_timeout_bounds_run_and_not_spawn(open_box):
    box = open_box({"limits": {"timeout": "0.5s"}})
    process = box.spawn("sleep 1; echo done")
    result = box.run_command("sleep 600")
    assert (result.reason, result.blocked[0].setting) == ("timeout", "limits.timeout")
    assert process.wait().stdout == "done\n"
