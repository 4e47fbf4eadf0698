"""The quick ways into `run` and `exec` do what the full ones do."""

import json
import os

import pytest

from fumehood import Policy, SandboxConfig, SandboxContext
from fumehood.base.settings.stock import StockConfig, StockPolicy
from fumehood.cli.main import plain_command

TIMED = {"PYTHONPROFILEIMPORTTIME": "1"}


def loaded(done):
    lines = done.stderr.decode().splitlines()
    return {line.rpartition("|")[2].strip() for line in lines if line.startswith("import time")}


def test_the_stock_policy_is_the_baseline():
    stock, real = StockPolicy(), Policy.load(SandboxConfig().policy)
    assert (stock.digest, stock.files) == (real.digest, real.files)
    assert json.dumps(stock.to_dict()) == json.dumps(real.to_dict())


def test_the_stock_config_is_the_default():
    real = SandboxConfig()
    assert StockConfig(real.state_dir, policy="baseline")._asdict() == real.model_dump()


def test_a_plain_run_loads_no_pydantic_and_is_enforced_alike(cli):
    plain, checked = (
        cli("run", "--json", *options, "true", env=os.environ | TIMED)
        for options in ((), ("--policy", "baseline"))
    )
    assert "pydantic" in loaded(checked) - loaded(plain)
    reports = [json.loads(done.stdout)["enforcement"]["controls"] for done in (plain, checked)]
    first, second = ([c for c in report if c["name"] != "user"] for report in reports)
    assert first == second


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


@pytest.mark.parametrize(
    ("words", "command"),
    [
        (["ls", "a"], ["ls", "a"]),
        (["--", "ls", "-d", "--"], ["ls", "-d", "--"]),
        (["-c", "-x"], "-x"),
        (["ls", "-d"], ["ls", "-d"]),
        (["-c", "ls", "--json"], None),
        (["--json", "--", "ls"], None),
    ],
)
def test_only_words_with_no_option_of_ours_skip_the_parser(words, command):
    assert plain_command(words) == command


@pytest.fixture
def name(cli):
    box = SandboxContext.create("quick", SandboxConfig(policy=Policy(commands={"deny": ["rm"]})))
    yield "quick"
    box.remove()


def test_a_plain_exec_loads_neither_click_nor_the_api(cli, name):
    done = cli("exec", name, "-c", "cat; exit 3", input=b"in", env=os.environ | TIMED)
    assert (done.returncode, done.stdout) == (3, b"in")
    assert "fumehood.cli.detached" in loaded(done)
    heavy = {"click", "asyncio", "dataclasses", "_hashlib", "fumehood.api.process"}
    assert loaded(done).isdisjoint(heavy)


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
