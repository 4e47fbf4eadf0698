import json
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support import eventually


def own_messages(stderr):
    """Without the warning that a host lacking a control gives on every run."""
    lines = stderr.splitlines(keepends=True)
    return b"".join(line for line in lines if not line.startswith(b"fumehood: warning:"))


def test_streams_and_exit_code_pass_through(cli, on_target):
    data = random.Random(1).randbytes(3 << 20)
    script = r"cat; printf '\377\033[1m' >&2; exit 137"
    done = cli("run", "-c", script, input=data)
    assert (done.returncode, own_messages(done.stderr)) == (137, b"\xff\x1b[1m")
    assert done.stdout == data


def test_arguments_belong_to_the_command(cli):
    done = cli("run", "printf", "%s|", "--json", "a b", "$HOME", b"\xff", "--", "-h")
    assert done.stdout == b"--json|a b|$HOME|\xff|--|-h|"


def test_output_is_uncapped_but_json_is_capped(cli, tmp_path):
    (tmp_path / "small.toml").write_text('[limits]\noutput = "1KiB"')
    arguments = ("--policy", tmp_path / "small.toml", "head", "-c", "5000000", "/dev/zero")
    assert len(cli("run", *arguments).stdout) == 5_000_000
    report = json.loads(cli("run", "--json", *arguments).stdout)
    assert (report["truncated"], report["stdout_size"], report["ok"]) == (True, 5_000_000, True)
    assert report["enforcement"]["runtime"] == "builtin"


def test_a_silent_open_stdin_hangs_nothing(cli):
    process = cli.start("run", "echo", "hi")
    assert process.wait(30) == 0
    assert process.stdout.read() == b"hi\n"


def test_closed_descriptors_are_harmless(cli):
    command = [
        "sh",
        "-c",
        '"$@" <&- >&- 2>&-',
        "sh",
        *cli.program,
        "run",
        "-c",
        "cat; echo; exit 4",
    ]
    assert subprocess.run(command, cwd=cli.workspace, timeout=60).returncode == 4


@pytest.mark.parametrize("script", ["yes", "trap '' PIPE; while :; do echo y; done"])
def test_a_closed_stdout_ends_it_as_a_pipe_would(cli, script):
    process = cli.start("run", "-c", script)
    assert process.stdout.readline() == b"y\n"
    process.stdout.close()
    assert process.wait(30) == 141
    assert own_messages(process.stderr.read()) == b""


def test_output_that_cannot_be_written_is_a_failure(cli):
    with open("/dev/full", "wb") as full:
        process = cli.start("run", "echo", "hi", stdout=full)
    assert process.wait(30) == 125
    assert b"No space left" in process.stderr.read()


@pytest.mark.parametrize("name", ["INT", "TERM"])
def test_signals_reach_the_command(cli, name):
    script = f"trap 'echo caught; exit 9' {name}; echo ready; while :; do sleep 0.05; done"
    process = cli.start(
        "run", "-c", script, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    assert process.stdout.readline() == b"ready\n"
    process.send_signal(signal.Signals[f"SIG{name}"])
    assert process.wait(30) == 9
    assert process.stdout.read() == b"caught\n"


def test_a_stalled_reader_does_not_outlast_a_signal(cli):
    process = cli.start("run", "-c", "(sleep 0.3; touch full) & exec yes")
    eventually((cli.workspace / "full").exists)
    process.terminate()
    assert process.wait(30) == 143


def test_ctrl_z_and_ctrl_c_on_a_terminal(on_target, terminal):
    script = "trap 'echo woke$((1+1))' CONT; echo ready$((1+1)); while :; do sleep 0.05; done"
    terminal.sendline("read -r script\n" + script)
    terminal.sendline('fumehood run -c "$script"')
    terminal.expect("ready2")
    terminal.sendcontrol("z")
    terminal.expect("Stopped")
    terminal.sendline("fg")
    terminal.expect("woke2")
    terminal.sendintr()
    terminal.expect_exact("fumehood: the command was ended by SIGINT")
    terminal.expect_exact("host> ")
    terminal.sendline("echo code=$?")
    terminal.expect("code=130")


def test_a_background_job_is_not_stopped_for_input(terminal):
    terminal.sendline("fumehood run -c 'sleep 0.2; exit 6' & wait $!; echo code=$?")
    terminal.expect(r"code=(\d+)\r")
    assert terminal.match[1] == "6"


def test_the_policy_timeout_applies_and_is_explained(cli, tmp_path):
    (tmp_path / "short.toml").write_text('[limits]\ntimeout = "200ms"')
    done = cli("run", "--policy", tmp_path / "short.toml", "sleep", "50")
    assert done.returncode == 124
    assert b"timed out" in done.stderr


def test_the_workspace_is_the_current_folder_unless_that_is_a_home(cli):
    def folder(*arguments, **how):
        return cli("run", *arguments, "pwd", **how).stdout.decode().strip()

    assert folder() == str(cli.workspace)
    assert folder("--no-workspace") == folder(cwd="/") == "/workspace"
    assert folder(env={**os.environ, "HOME": str(cli.workspace)}) == "/workspace"
    assert folder("--workspace", cli.workspace, cwd="/") == str(cli.workspace)


def test_only_named_variables_go_in(cli):
    env = {**os.environ, "PASSED": "p", "KEPT": "k"}
    done = cli("run", "-e", "A=b=c", "-e", "PASSED", "-c", 'echo "$A $PASSED $KEPT."', env=env)
    assert done.stdout == b"b=c p .\n"


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("rnu", 'Did you mean "run"'),
        ("run", "give either a command"),
        ("run -c true true", "give either a command"),
        ("run --nope true", "--nope"),
        ("run --memory lots true", "--memory: "),
        ("run --runtime nope true", "--runtime: "),
        ("run --policy baselin true", "baseline"),
        ("run --workspace missing true", "does not exist"),
        ("run --workspace . --no-workspace true", "give one"),
        ("run --collect a true", "give both"),
        ("run --collect a --out /dev/null/out true", "--out: "),
        ("run --diff --no-workspace true", "needs a workspace"),
    ],
)
def test_own_failures_are_125_with_the_cause(cli, arguments, said):
    done = cli(*arguments.split())
    assert (done.returncode, done.stdout) == (125, b"")
    assert said in done.stderr.decode()


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "fumehood", "--help"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.split()[-1] for line in lines}
    assert "click" in imported
    assert not imported & {"pydantic", "asyncio", "docker", "mcp", "rich", "psutil"}


def test_a_signal_is_passed_on_though_the_main_thread_sleeps_through_it(cli):
    """As when it comes just before a wait: Python then runs no handler until the wait ends."""
    code = (
        "import os, signal, sys, threading, fumehood.cli.main as m\n"
        "def later():\n"
        "    os.read(int(os.environ['CUE']), 1)\n"
        "    signal.pthread_kill(threading.get_ident(), signal.SIGUSR1)\n"
        "threading.Thread(target=later, daemon=True).start()\n"
        "m.main()"
    )
    cue, give_cue = os.pipe()
    cli.program = (sys.executable, "-c", code)
    script = "trap 'exit 7' USR1; echo up; sleep 600 & wait"
    running = cli.start("run", "-c", script, pass_fds=[cue], env=os.environ | {"CUE": str(cue)})
    assert running.stdout.readline() == b"up\n"
    eventually(lambda: ") S " in Path(f"/proc/{running.pid}/stat").read_text())
    os.write(give_cue, b"!")
    assert running.wait(20) == 7
    os.close(cue)
    os.close(give_cue)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("FUMEHOOD_POLCY", b"Did you mean FUMEHOOD_POLICY?"),
        ("FUMEHOOD_EXPECTED_POLICY", b"Did you mean FUMEHOOD_EXPECT_POLICY?"),
        ("FUMEHOOD_TIMEOUT", b"limits.timeout"),
    ],
)
def test_a_misspelt_variable_is_named_every_time(cli, monkeypatch, name, advice):
    monkeypatch.setenv("FUMEHOOD_VERSION", "a script's own")
    assert b"not a setting" not in cli("run", "true").stderr
    monkeypatch.setenv(name, "x")
    assert cli("run", "true").stderr.count(advice) == 1  # with its settings from the cache
    assert cli("policy", "check").stderr.count(advice) == 1
