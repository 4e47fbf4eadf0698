"""What a command is given, what it prints, and why it is said to have ended."""

import hashlib
import io
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood import PIPE, CommandError, SandboxClosedError
from support import count_processes, eventually


@pytest.mark.parametrize(
    ("command", "stdout"),
    [
        ("echo a\\& # it's fine", "a&\n"),
        (["printf", "[%s]", "", "a b", "$HOME", "*"], "[][a b][$HOME][*]"),
        ("cat; test -p /dev/stdin; echo $?", "1\n"),
        (": " + "a" * 300_000 + "; echo ok $#", "ok 0\n"),
        ("whoami >/dev/null && touch ~/.t && echo ok", "ok\n"),
        ("cd /proc/self/fd; echo *", "0 1 2 3\n"),
    ],
    ids=["comment", "argv", "no-stdin", "long", "home", "descriptors"],
)
def test_output(shared_box, command, stdout):
    result = shared_box.run_command(command)
    assert (result.stdout, result.stderr, result.ok) == (stdout, "", True)


@pytest.mark.not_on("busybox", reason="needs bash")
def test_a_closed_pipe_ends_its_writer_quietly(shared_box):
    result = shared_box.run_command("yes | head -1; echo ${PIPESTATUS[0]}")
    assert (result.stdout, result.stderr) == ("y\n141\n", "")


def test_streams_stay_apart_and_unaltered(shared_box):
    result = shared_box.run_command(r"printf 'a\r\nb\n'; printf e >&2")
    assert (result.stdout, result.stderr) == ("a\r\nb\n", "e")


def test_standard_streams_can_be_opened_by_name(shared_box):
    result = shared_box.run_command("echo a >/dev/stdout; echo b >/dev/stdout; echo c >/dev/stderr")
    assert (result.stdout, result.stderr) == ("a\nb\n", "c\n")


def test_bytes_are_exact_and_text_is_valid(shared_box):
    result = shared_box.run_command(r"printf 'a\0\377b'")
    assert result.stdout_bytes == b"a\x00\xffb"
    assert result.to_dict()["stdout"] == "a\x00\ufffdb"


def test_a_character_cut_in_two_streams_whole(shared_box):
    chunks = []
    command = r"printf '\342\202'; sleep .3; printf '\254'"
    assert shared_box.run_command(command, on_output=chunks.append).stdout == "€"
    assert [(c.data, c.text) for c in chunks] == [(b"\xe2\x82", ""), (b"\xac", "€")]


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=1))
def test_any_arguments_arrive_intact(shared_box, arguments):
    result = shared_box.run_command(["printf", r"%s\0", *arguments])
    assert result.stdout_bytes.split(b"\0")[:-1] == [a.encode() for a in arguments]


def test_folder_and_variables(shared_box):
    result = shared_box.run_command('echo "$PWD $A"; pwd', cwd="/tmp", env={"A": "a b"})
    assert result.stdout == "/tmp a b\n/tmp\n"
    missing = shared_box.run_command("echo ran", cwd="/nowhere")
    assert (missing.exit_code, missing.stdout) == (126, "")
    assert "working folder /nowhere" in missing.stderr


def test_a_command_is_over_though_a_child_holds_its_pipes(box):
    result = box.run_command("sleep 600 & echo up")
    assert (result.stdout, result.ok) == ("up\n", True)
    assert [info.pid for info in box.processes()] == [result.pid]
    eventually(lambda: count_processes(box, "sleep") == 1)
    assert box.process(result.pid).kill()
    assert (count_processes(box, "sleep"), box.processes()) == (0, [])


def test_a_command_is_over_though_a_child_keeps_printing(box):
    result = box.run_command("(while echo t; do sleep .1; done) & exit 3")
    assert (result.reason, result.exit_code) == ("exited", 3)
    later = box.process(result.pid).read(result.stdout_size, timeout=20)
    assert later.text.startswith("t\n")


@pytest.mark.parametrize(
    ("command", "reason", "code"),
    [
        ("exit 124", "exited", 124),
        ("exit 137", "exited", 137),
        ("kill -s KILL $$", "signaled", 137),
        ("nosuchcmd", "exited", 127),
        (["nosuchcmd"], "exited", 127),
        (["/etc/passwd"], "exited", 126),
        ("kill 0; sleep 60", "signaled", 143),
        ("kill -9 $PPID; sleep .2; exit 4", "exited", 4),
        ("kill $PPID; kill -STOP $PPID; exit 5", "exited", 5),
    ],
)
def test_reason(shared_box, command, reason, code):
    result = shared_box.run_command(command, timeout=60)
    assert (result.reason, result.exit_code, result.ok) == (reason, code, False)


@pytest.mark.parametrize(
    "meddling", ["renice -n 7 -p $PPID", "taskset -p 1 $PPID", "kill -9 $PPID", "kill -9 -1"]
)
def test_what_a_command_does_to_its_parent_does_not_reach_the_next(shared_box, meddling):
    report = "cut -d' ' -f19 /proc/self/stat; grep Cpus_allowed: /proc/self/status"
    before = shared_box.run_command(report)
    shared_box.run_command(meddling)
    after = shared_box.run_command(report)
    assert (after.exit_code, after.stdout) == (before.exit_code, before.stdout)


def test_a_timeout_is_not_success_and_keeps_the_output(shared_box):
    result = shared_box.run_command("trap 'exit 0' TERM; echo part; sleep 30 & wait", timeout=1)
    assert (result.reason, result.exit_code, result.ok) == ("timeout", 124, False)
    assert result.stdout == "part\n"


@pytest.mark.parametrize(
    "command",
    [
        "(sleep 600; touch late) & wait",
        "(setsid sleep 600 &); sleep 600",
        "trap '' TERM; sleep 600",
        "(env -i setsid sleep 600 &); kill -9 $PPID; sleep 600",
        "sleep 600 & kill -STOP $! $$",
    ],
)
def test_a_timeout_leaves_nothing(shared_box, command):
    assert shared_box.run_command(command, timeout=0.5).reason == "timeout"
    assert count_processes(shared_box, "sleep") == 0


def test_kill_takes_one_tree_and_may_be_repeated(box):
    first, second = (box.spawn("sleep 600 | sleep 600") for _ in range(2))
    eventually(lambda: count_processes(box, "sleep") == 4)
    assert (first.kill(), first.kill()) == (True, False)
    assert count_processes(box, "sleep") == 2
    assert (first.wait().signal, first.status, second.status) == (15, "failed", "running")


def test_a_kill_straight_after_the_spawn_arrives(shared_box):
    for _ in range(10):
        process = shared_box.spawn(["sleep", "600"])
        process.kill()
        assert process.wait().signal == 15


def test_stats_straight_after_the_spawn_see_the_command(shared_box):
    counts = []
    for _ in range(10):
        # A long command takes long to start, and each answer leaves a scan for the next to reuse.
        burst = [shared_box.spawn(["sleep", "600", *["0"] * 20_000])]
        counts.append(burst[0].stats().processes)
        burst += [shared_box.spawn(["sleep", "600"]) for _ in range(3)]
        counts += [process.stats().processes for process in burst]
        for process in burst:
            process.kill("SIGKILL")
    assert counts == [1] * 50


def test_a_signal_that_is_survived_ends_nothing(shared_box):
    process = shared_box.spawn("trap 'echo got' USR1; echo ready; while :; do sleep .1; done")
    process.wait_for_output("ready")
    process.kill("SIGUSR1")
    process.wait_for_output("got")
    assert process.status == "running"
    process.kill("SIGKILL")
    assert process.wait().signal == 9


def test_stats_cover_the_whole_tree(shared_box):
    hold = "x=$(printf %4000000s)"  # before Linux 6.2, a process's first megabyte may go uncounted
    process = shared_box.spawn(
        f"{hold}; (setsid sh -c 'while :; do :; done' &); echo up; sleep 600; :"
    )
    process.wait_for_output("up")
    before = process.stats().cpu_seconds
    stats = eventually(lambda: (now := process.stats()).cpu_seconds > before + 0.3 and now)
    assert stats.processes == 3
    assert stats.memory_bytes > 2_000_000
    process.kill()
    assert process.stats().processes == 0


@pytest.mark.not_on("busybox", reason="needs Python")
def test_peak_memory_is_the_trees_and_not_one_processs(shared_box):
    hold = "python3 -c \"import time; x = b'x' * 40_000_000; time.sleep(2)\""
    assert shared_box.run_command(f"{hold} & {hold}; wait").usage.peak_memory_bytes > 80_000_000


def test_check(shared_box):
    with pytest.raises(CommandError, match=r"exit code 3.*why") as raised:
        shared_box.run_command("echo why >&2; exit 3", check=True)
    assert raised.value.result.exit_code == 3


def test_a_closed_sandbox_gives_an_error_and_cancels_what_ran(box):
    process = box.spawn("sleep 600")
    box.close()
    assert (process.wait().reason, process.wait().exit_code) == ("cancelled", 130)
    with pytest.raises(SandboxClosedError):
        box.run_command("true")


def test_stdin_can_be_written_bit_by_bit(shared_box):
    process = shared_box.spawn("cat", stdin=PIPE)
    process.write("one\n")
    assert process.read(timeout=20).text == "one\n"
    process.write(b"two\n")
    process.close_stdin()
    assert process.wait().stdout == "one\ntwo\n"


@pytest.mark.parametrize("wrap", [bytes, io.BytesIO])
def test_large_input_does_not_deadlock(open_box, wrap):
    data = random.Random(1).randbytes(8 << 20)
    result = open_box({"limits": {"output": "10MiB"}}).run_command("cat", stdin=wrap(data))
    assert hashlib.sha256(result.stdout_bytes).digest() == hashlib.sha256(data).digest()
    assert not result.truncated


def test_input_that_is_never_read_hangs_nothing(shared_box):
    assert shared_box.run_command("exit 3", stdin=bytes(8 << 20)).exit_code == 3


def test_pages_have_no_gap_or_repeat(open_box):
    process = open_box({"limits": {"output": "10MiB"}}).spawn("seq 1000000")
    pages, offset = [], 0
    while (chunk := process.read(offset, limit=100_003, timeout=None)).data:
        pages.append(chunk.text)
        offset = chunk.next_offset
    assert offset == 6_888_896
    assert "".join(pages) == "".join(f"{n}\n" for n in range(1, 1_000_001))


def test_past_the_cap_head_and_tail_are_kept(open_box):
    streamed = []
    box = open_box({"limits": {"output": "1MiB"}})
    result = box.run_command("seq 1000000", on_output=lambda chunk: streamed.append(chunk.data))
    assert (result.truncated, result.stdout_size) == (True, 6_888_896)
    assert sum(map(len, streamed)) == 6_888_896
    assert result.stdout.startswith("1\n2\n")
    assert result.stdout.endswith("999999\n1000000\n")
    assert f"[{6_888_896 - len(result.stdout_bytes)} bytes dropped]" in result.stdout
    assert 0.9 * 2**20 < len(result.stdout_bytes) <= 2**20


def test_a_flood_that_nobody_reads_delays_nothing_else(box):
    flood = box.spawn("yes", on_output=lambda chunk: None)
    eventually(lambda: flood.read(4 << 20, limit=1).data or flood.read((4 << 20) - 1).data)
    assert box.run_command("echo through").stdout == "through\n"
    assert flood.kill()
    assert flood.wait().stdout_size < 8 << 20


def test_no_zombies(shared_box):
    script = "i=0; while [ $((i+=1)) -le 20 ]; do (sleep .1 &); done; sleep 1.5"
    result = shared_box.run_command(script + "; grep -l '^State:.Z' /proc/[0-9]*/status")
    assert (result.stdout, result.exit_code) == ("", 1)


def test_each_command_can_have_a_container_of_its_own(open_box):
    for fresh, seen in ((False, True), (True, False)):
        box = open_box(fresh_per_command=fresh)
        assert box.run_command("touch /tmp/mark").ok
        assert box.spawn("test -e /tmp/mark").wait().ok == seen
