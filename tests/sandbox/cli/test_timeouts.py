"""Every way to run a command agrees on `limits.timeout` and `limits.max_timeout`."""

import json
import math

import pytest

from fumehood import Blocked, PolicyError, ProcessPlugin, SandboxConfig, SandboxContext

OUTLASTS_THE_DEFAULT = "sleep 0.6"


@pytest.fixture
def box(cli, tmp_path):
    policy = tmp_path / "policy.toml"
    policy.write_text('[limits]\ntimeout = "0.3s"\nmax_timeout = "1m"\n')
    box = SandboxContext.create("timed", SandboxConfig(policy=policy))
    yield box
    box.remove()


def test_the_api_gives_the_default_unless_asked_and_refuses_more_than_the_most(box):
    for run in (box.run_command, box.open_shell().run):
        result = run("sleep 600")
        assert result.reason == "timeout"
        assert result.blocked == [Blocked("time", "more than 0.3 s", "limits.timeout")]
        assert run(OUTLASTS_THE_DEFAULT, timeout=60).ok
    assert box.spawn(OUTLASTS_THE_DEFAULT).wait().ok
    assert box.spawn("true", timeout=math.inf).wait().ok
    for start in (box.run_command, box.spawn, box.open_shell().run):
        for timeout in (61,) if start == box.spawn else (61, math.inf):
            with pytest.raises(PolicyError, match=r"at most 60 s.*limits\.max_timeout"):
                start("touch /tmp/ran", timeout=timeout)
    assert "ran" not in [entry.name for entry in box.files.list("/tmp")]


def test_exec_does_the_same(box, cli):
    assert cli("exec", "timed", "sleep", "600").returncode == 124
    assert cli("exec", "--timeout", "1m", "timed", "-c", OUTLASTS_THE_DEFAULT).returncode == 0
    for flags in (["--timeout", "61s"], ["--timeout", "unlimited"], ["-d", "--timeout", "61s"]):
        done = cli("exec", *flags, "timed", "true")
        assert done.returncode == 125
        assert b"limits.max_timeout" in done.stderr
    entries = list(map(json.loads, cli("log", "--json", "--sandbox", "timed").stdout.splitlines()))
    assert [(e["event"], e["setting"]) for e in entries[-3:]] == [
        ("denied", "limits.max_timeout")
    ] * 3


def test_baseline_gives_whatever_is_asked_and_a_policys_own_timeout_is_its_most(open_builtin):
    assert open_builtin().run_command("true", timeout=1200).ok
    assert open_builtin().run_command("true", timeout=math.inf).ok
    with pytest.raises(PolicyError, match="at most 600 s"):
        open_builtin({"limits": {"timeout": "600s"}}).run_command("true", timeout=1200)


def test_a_tool_call_in_the_background_does_the_same(box):
    def start(seconds):
        arguments = {"command": "sleep 600", "wait": False, "timeout_secs": seconds}
        return ProcessPlugin.with_context(box).call("run_command", arguments)

    assert box.process(start(1).data["pid"]).wait().reason == "timeout"
    assert "limits.max_timeout" in start(61).text


def test_the_flag_neither_passes_nor_replaces_a_policys_own_most(cli, tmp_path):
    (policy := tmp_path / "policy.toml").write_text(
        '[limits]\ntimeout = "3s"\nmax_timeout = "1m"\n'
    )
    shown = cli("policy", "show", "--json", "--policy", policy, "--timeout", "10s")
    assert b'"timeout": "10s", "max_timeout": "1m"' in shown.stdout
    refused = cli("run", "--policy", policy, "--timeout", "2h", "true")
    assert refused.returncode == 125
    assert b"limits.max_timeout" in refused.stderr
    assert cli("run", "--policy", "restricted", "--timeout", "2h", "true").returncode == 0
