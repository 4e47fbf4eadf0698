"""The quick ways into `run` and `exec` do what the full ones do."""

import json
import os

import psutil
import pytest

from fumehood import Policy, SandboxConfig, SandboxContext
from support.state import files_holding

TIMED = {"PYTHONPROFILEIMPORTTIME": "1"}


def loaded(done):
    lines = done.stderr.decode().splitlines()
    return {line.rpartition("|")[2].strip() for line in lines if line.startswith("import time")}


@pytest.mark.parametrize("options", [(), ("--policy", "p.toml", "--timeout", "1m", "--diff")])
def test_a_second_run_loads_no_pydantic_and_is_enforced_alike(cli, tmp_path, monkeypatch, options):
    monkeypatch.setenv("FUMEHOOD_STATE_DIR", str(tmp_path / "state"))
    (cli.workspace / "p.toml").write_text('filesystem.workspace = "overlay"')
    runs = [cli("run", "--json", *options, "true", env=os.environ | TIMED) for _ in range(2)]
    assert "pydantic" in loaded(runs[0]) - loaded(runs[1])
    reports = [json.loads(done.stdout)["enforcement"]["controls"] for done in runs]
    first, second = ([c for c in report if c["name"] != "user"] for report in reports)
    assert first == second


def test_a_second_build_loads_no_pydantic_and_heeds_a_changed_policy(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("FUMEHOOD_STATE_DIR", str(tmp_path / "state"))
    (cli.workspace / "Dockerfile").write_text("FROM scratch\nCOPY a /")
    (cli.workspace / "a").touch()
    (cli.workspace / "p.toml").write_text('extends = "container"')
    build = ("image", "build", "--policy", "p.toml", ".")
    first, second = (cli(*build, env=os.environ | TIMED) for _ in range(2))
    assert (second.returncode, "pydantic" in loaded(first) - loaded(second)) == (0, True)
    (cli.workspace / "p.toml").write_text('extends = "container"\nfilesystem.hide = ["a"]')
    assert cli(*build).returncode == 125


def test_kept_settings_follow_the_options_and_the_current_folder(cli, tmp_path):
    assert cli("run", "--timeout", "1m", "sleep", "0.2").returncode == 0
    assert cli("run", "--timeout", "0.1s", "sleep", "60").returncode == 124
    (tmp_path / "other").mkdir()
    for folder in (cli.workspace, tmp_path / "other"):
        assert cli("run", "pwd", cwd=folder).stdout == f"{folder}\n".encode()


def test_a_sandbox_with_another_state_folder_cannot_see_the_kept_settings(
    cli, tmp_path, monkeypatch
):
    monkeypatch.setenv("FUMEHOOD_STATE_DIR", str(cli.workspace / "state"))
    assert cli("run", "true").returncode == 0
    config = SandboxConfig(workspace=cli.workspace, state_dir=tmp_path / "another")
    for default, is_seen in (("work/state", False), ("another", True)):
        monkeypatch.setenv("FUMEHOOD_STATE_DIR", str(tmp_path / default))
        with SandboxContext(config) as box:
            assert box.run_command("ls state/cache/settings/*.json").ok == is_seen


def test_no_value_of_a_variable_is_in_the_state_folder(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("FUMEHOOD_STATE_DIR", str(tmp_path / "state"))
    count = ("-c", 'echo "$A$B" | wc -c')
    assert cli("run", "-e", "A=value-1", *count).stdout == b"8\n"
    assert cli("create", "--name", "kept", "-e", "A=value-2").returncode == 0
    try:
        assert cli("exec", "-e", "B=value-3", "kept", *count).stdout == b"15\n"
        assert cli("exec", "-d", "-e", "B=value-4", "kept", "sleep", "60").returncode == 0
        assert files_holding(tmp_path / "state", "value-") == []
    finally:
        cli("rm", "kept")
    assert files_holding(tmp_path / "state", "value-") == []
    assert files_holding(tmp_path / "state", '"A":"[not recorded]"')


def test_neither_a_keeper_nor_exec_with_a_config_file_loads_pydantic(cli, tmp_path, monkeypatch):
    monkeypatch.delenv("FUMEHOOD_STATE_DIR")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "fumehood").mkdir()
    (tmp_path / "fumehood/config.toml").write_text('state_dir = "../state"')
    box = SandboxContext.create("lean", SandboxConfig(policy=Policy(user="default")))
    try:
        (keeper,) = (
            process
            for process in psutil.process_iter(["cmdline", "environ"])
            if "fumehood-keeper:lean" in (process.info["cmdline"] or ())
            and (process.info["environ"] or {}).get("XDG_CONFIG_HOME") == str(tmp_path)
        )
        for process, expected in ((psutil.Process(), True), (keeper, False)):
            assert any("pydantic_core" in each.path for each in process.memory_maps()) == expected
        done = cli("exec", "lean", "true", env=os.environ | TIMED)
        assert (done.returncode, "pydantic" in loaded(done)) == (0, False)
    finally:
        box.remove()


@pytest.mark.parametrize("where", ["variable", "file"])
def test_a_plain_run_heeds_the_users_settings(cli, tmp_path, monkeypatch, where):
    assert cli("run", "touch", "a").returncode == 0
    (tmp_path / "p.toml").write_text('[filesystem]\nworkspace = "read-only"')
    if where == "variable":
        monkeypatch.setenv("FUMEHOOD_POLICY", str(tmp_path / "p.toml"))
    else:
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
        (tmp_path / "fumehood").mkdir()
        (tmp_path / "fumehood/config.toml").write_text('policy = "../p.toml"')
    assert b"Read-only" in cli("run", "touch", "b").stderr


@pytest.mark.parametrize("option", ["--policy", "--runtime", "--image", "--memory"])
def test_an_empty_option_is_not_taken_for_none(cli, option):
    assert cli("run", option, "", "true").returncode == 125


@pytest.fixture
def name(cli):
    box = SandboxContext.create("quick", SandboxConfig(policy=Policy(commands={"deny": ["rm"]})))
    yield "quick"
    box.remove()


@pytest.mark.parametrize(
    "before",
    [
        "quick",
        "quick --",
        "-- quick",
        "--cwd /tmp quick",
        "quick --cwd=/tmp -eA=1",
        "-e A=1 quick --timeout 1m --",
    ],
)
def test_all_from_the_commands_first_word_on_is_the_commands(cli, name, before):
    words = "a -d -e A=1 --json -c x --help -- --unknown"
    done = cli("exec", *before.split(), "echo", *words.split())
    assert (done.returncode, done.stdout.decode()) == (0, f"{words}\n")


def test_options_may_follow_the_name(cli, name):
    for command in (["-c", "echo $A", "--json"], ["--json", "printenv", "A"]):
        assert json.loads(cli("exec", name, "-e", "A=1", *command).stdout)["stdout"] == "1\n"
    wrong = cli("exec", name, "--unknown", "true")
    assert (wrong.returncode, b"--unknown" in wrong.stderr) == (125, True)


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        (["-c", "kill -9 $$"], 137, b"ended by SIGKILL"),
        (["rm", "x"], 126, b"blocked (command)"),
        (["--timeout", "0.2s", "sleep", "60"], 124, b"Allow more with --timeout"),
        (["--"], 125, b"give either a command"),
    ],
)
def test_exec_explains_an_ending(cli, name, arguments, code, said):
    done = cli("exec", name, *arguments)
    assert done.returncode == code
    assert said in done.stderr


def test_exec_passes_a_signal_on(cli, name):
    running = cli.start("exec", name, "-c", "trap 'exit 7' TERM; echo up; sleep 60 & wait")
    assert running.stdout.readline() == b"up\n"
    running.terminate()
    assert running.wait(30) == 7


def test_exec_tells_of_a_sandbox_that_is_removed_under_it(cli, name):
    running = cli.start("exec", name, "-c", "echo up; sleep 60")
    assert running.stdout.readline() == b"up\n"
    SandboxContext.connect(name).remove()
    assert running.wait(30) == 130
    assert b"cancelled" in running.stderr.read()


def test_exec_as_json(cli, name, monkeypatch):
    monkeypatch.setenv("OWN", "c")
    variables = ["-e", "A=b", "-e", "OWN", "-e", "UNSET"]
    done = cli("exec", "--json", "--cwd", "/tmp", *variables, name, "-c", "echo $A $OWN $PWD")
    assert json.loads(done.stdout)["stdout"] == "b c /tmp\n"
