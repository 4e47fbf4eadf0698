"""The installed command runs a plain `exec` without Python, and behaves as Python does."""

import fcntl
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from fumehood import Policy, SandboxConfig, SandboxContext
from fumehood.state.folder import open_store
from fumehood.state.registry import sandboxes
from fumehood.state.registry.identity import local_pid
from support import eventually, suspend

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the native client")

COMMAND = Path(sysconfig.get_path("scripts"), "fumehood")
TELLING = {"PYTHONPROFILEIMPORTTIME": "1"}  # Python then says on stderr that it ran
LOOP = "echo ready; while :; do sleep 0.05; done"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


def create(home, name):
    state = home / ".local/state/fumehood"
    policy = Policy(limits={"max_timeout": "1h"})
    config = SandboxConfig(runtime="builtin", state_dir=state, policy=policy)
    return SandboxContext.create(name, config)


@pytest.fixture(scope="module")
def box(home):
    box = create(home, "box")
    yield box
    box.remove()


@pytest.fixture(autouse=True)
def state(cli, box, home, monkeypatch):
    monkeypatch.setenv("FUMEHOOD_STATE_DIR", str(home / ".local/state/fumehood"))
    return home / ".local/state/fumehood"


def keeper_of(state, name):
    (record,) = sandboxes.select(open_store(state).db, "name = ?", name)
    return local_pid(record.holder)


def default_interrupt():
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def start(cli, script, name="box", **how):
    process = cli.start("exec", name, "-c", script, **{"preexec_fn": default_interrupt, **how})
    assert process.stdout.readline() == b"ready\n"
    return process


def test_streams_and_exit_code_pass_through_without_python(cli):
    data = random.Random(1).randbytes(3 << 20)
    script = r"cat; printf '\377\033[1m' >&2; exit 130"
    done = cli("exec", "box", "-c", script, input=data, env=os.environ | TELLING)
    assert (done.returncode, done.stderr) == (130, b"\xff\x1b[1m")
    assert done.stdout == data


@pytest.mark.parametrize(
    "words",
    [
        ["box", "--", "printf", "%s|", b"\xff", "", "é\n", "--", "-c", '"\\'],
        ["-i", "-w", "/", "box", "--cwd=/tmp", "--timeout", "1m", "pwd"],
        [
            "box",
            "-e",
            "A=1",
            "--env=A==",
            "-e",
            "OWN",
            "-e",
            "UNSET",
            "-c",
            "echo $A$OWN${UNSET-n}",
        ],
        ["box", "--timeout", "unlimited", "true"],
        ["-u", "no\033body", "box", "true"],
    ],
)
def test_it_answers_and_logs_as_python_does(cli, state, words, monkeypatch):
    def run(**variables):
        (log,) = state.rglob("*.jsonl")
        before = log.stat().st_size
        done = cli("exec", *words, env=os.environ | variables)
        entries = [json.loads(line) for line in log.read_bytes()[before:].splitlines()]
        same = ("event", "scope", "sandbox", "command", "cwd", "variables", "user", "setting")
        return done.returncode, done.stdout, done.stderr, [[*map(e.get, same)] for e in entries]

    monkeypatch.setenv("OWN", "own")
    native = run(**TELLING)
    cli.program = (sys.executable, "-m", "fumehood")
    assert native == run()


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["box", "--timeout", "soon", "true"], b"--timeout: "),
        (["box", "-e", "=1", "true"], b"takes KEY=VALUE"),
        (["box", "-c", "true", "true"], b"give either a command"),
        (["box", "-w"], b"requires an argument"),
        (["../names/box", "true"], b"no sandbox named"),
    ],
)
def test_python_reports_each_mistake(cli, words, said):
    done = cli("exec", *words)
    assert (done.returncode, said in done.stderr) == (125, True)


def test_it_finds_the_usual_state_folder_unless_the_config_file_names_another(cli, home):
    env = {"HOME": str(home), **TELLING}
    assert cli("exec", "box", "true", env=env).stderr == b""
    (config := home / ".config/fumehood/config.toml").parent.mkdir(parents=True)
    config.write_text('runtime = "builtin"')
    assert cli("exec", "box", "true", env=env).stderr == b""
    for text, said in (('state_dir = "other"', b"no sandbox named"), ("= 1", b"config.toml")):
        config.write_text(text)
        assert said in cli("exec", "box", "true", env=env).stderr


def test_a_keeper_that_has_no_link_is_reached_through_python(cli, state):
    (link := state / "names/box").rename(state / "away")
    try:
        done = cli("exec", "box", "cat", input=b"in", env=os.environ | TELLING)
    finally:
        (state / "away").rename(link)
    assert (done.returncode, done.stdout, b"import time" in done.stderr) == (0, b"in", True)


def test_descriptors_may_be_silent_closed_or_non_blocking(cli):
    assert cli.start("exec", "box", "true").wait(30) == 0
    closing = ["sh", "-c", '"$@" <&- >&- 2>&-', "sh", COMMAND]
    assert subprocess.run([*closing, "exec", "box", "-c", "cat; echo; exit 4"]).returncode == 4
    for is_blocking in (True, False):
        reader, writer = os.pipe()
        os.set_blocking(writer, is_blocking)
        flags = fcntl.fcntl(writer, fcntl.F_GETFL)
        process = cli.start("exec", "box", "head", "-c", "1000000", "/dev/zero", stdout=writer)
        with open(reader, "rb") as output, open(writer, "wb"):
            assert len(output.read(1_000_000)) == 1_000_000
            assert (process.wait(30), fcntl.fcntl(writer, fcntl.F_GETFL)) == (0, flags)


def test_input_that_cannot_be_read_cancels_the_command(cli):
    with open("/proc/self/mem", "rb") as unreadable:
        process = cli.start("exec", "box", "cat", stdin=unreadable)
    assert (process.wait(30), b"cancelled" in process.stderr.read()) == (130, True)


@pytest.mark.parametrize("script", ["yes ready", "trap '' PIPE; while :; do echo ready; done"])
def test_a_closed_stdout_ends_it_as_a_pipe_would(cli, script):
    process = start(cli, script)
    process.stdout.close()
    assert (process.wait(30), process.stderr.read()) == (141, b"")


def test_output_that_cannot_be_written_is_a_failure(cli):
    with open("/dev/full", "wb") as full:
        process = cli.start("exec", "box", "echo", "hi", stdout=full)
    assert (process.wait(30), b"No space left" in process.stderr.read()) == (125, True)


@pytest.mark.parametrize(
    ("trap", "code"), [("exit 9", 9), ("exit 130", -signal.SIGINT), ("-", -signal.SIGINT)]
)
def test_an_interrupt_reaches_a_command_that_reads_none_of_its_input(cli, trap, code):
    with open("/dev/zero", "rb") as endless:
        process = start(cli, f"trap '{trap}' INT; {LOOP}", stdin=endless)
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == code


def test_an_ignored_signal_is_not_passed_on(cli):
    script = f"trap 'exit 1' HUP; trap 'exit 2' USR1; {LOOP}"
    process = start(cli, script, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    process.send_signal(signal.SIGHUP)
    process.send_signal(signal.SIGUSR1)
    assert process.wait(30) == 2


def test_a_stalled_reader_stalls_neither_the_keeper_nor_a_signal(cli, box):
    process = start(cli, "(sleep 0.3; touch /tmp/full) & exec yes ready")
    eventually(lambda: box.run_command("test -e /tmp/full").ok)
    process.terminate()
    assert process.wait(30) == 143


def test_a_killed_client_leaves_the_command_running_with_its_input_open(cli, box):
    script = "echo ready; head -c 50000000 /dev/zero; read -t 0.2; echo $? >/tmp/left"
    start(cli, script).kill()
    eventually(lambda: box.run_command("cat /tmp/left").stdout == "142\n")  # the read timed out


def test_job_control_on_a_terminal(terminal):
    terminal.sendline("fumehood exec box -c 'sleep 0.2; exit 6' & wait $!; echo code=$?")
    terminal.expect("code=6")
    script = "trap 'echo woke$((1+1))' CONT; echo ready$((1+1)); until read a; do :; done; exit $a"
    terminal.sendline("read -r script\n" + script)
    terminal.sendline('fumehood exec box -c "$script"')
    terminal.expect("ready2")
    terminal.sendcontrol("z")
    terminal.expect("Stopped")
    terminal.sendline("fg; echo code=$?")
    terminal.expect("exec box")
    terminal.sendline("7")
    terminal.expect("woke2")
    terminal.expect("code=7")


def test_a_stopped_keeper_is_reported_and_runs_nothing_later(cli, box, state):
    suspend(keeper := keeper_of(state, "box"))
    try:
        done = cli("exec", "box", "touch", "/tmp/late")
    finally:
        os.kill(keeper, signal.SIGCONT)
    assert (done.returncode, b"is stopped" in done.stderr) == (125, True)
    assert cli("exec", "box", "test", "-e", "/tmp/late").returncode == 1


def test_a_restore_and_a_keepers_death_are_explained(cli, home, state):
    other = create(home, "other")
    snapshot = other.snapshot()
    process = start(cli, LOOP, "other")
    other.restore(snapshot)
    assert (process.wait(30), b"restored" in process.stderr.read()) == (130, True)
    assert cli("exec", "other", "true", env=os.environ | TELLING).stderr == b""
    process = start(cli, LOOP, "other")
    os.kill(keeper_of(state, "other"), signal.SIGKILL)
    assert (process.wait(30), b"was lost" in process.stderr.read()) == (125, True)
    assert cli("rm", "other").returncode == 0
    create(home, "other").remove()
    eventually(lambda: os.listdir(state / "names") == ["box"])


def test_the_command_finds_python_through_a_link_and_in_a_moved_environment(cli, tmp_path):
    (tmp_path / "link").symlink_to(COMMAND)
    cli.program = (tmp_path / "link",)
    assert cli("--version").stdout.startswith(b"fumehood ")
    venv.create(tmp_path / "moved", symlinks=True)
    cli.program = (shutil.copy(COMMAND, tmp_path / "moved/bin"),)
    alone = cli("--version")
    assert (alone.returncode, b"do not copy it" in alone.stderr) == (125, True)
    (script := tmp_path / "moved/bin/fumehood-python").touch(0o755)
    # The second is how an installer names an interpreter whose path is long or has a space.
    for head in ("#!/gone/python", "#!/bin/sh\n'''exec' '/gone/python' $0\n' '''"):
        script.write_text(f"{head}\nimport sys; print(sys.argv[1:])")
        assert cli("ls", "a b").stdout == b"['ls', 'a b']\n"
