"""Advice names what the person gave, and `doctor`, `verify` and `top` know of ceilings."""

import json
import socket

import pytest

from fumehood import EnforcementError, Policy, SandboxConfig
from fumehood.base.settings import ceilings
from fumehood.cli import doctor
from fumehood.cli.checks import verify
from fumehood.cli.checks.doctor import RuntimeCheck
from fumehood.cli.flag_advice import reworded
from fumehood.cli.top.refusals import RefusalFollower
from fumehood.policies.report import Control, EnforcementReport
from support.ceilings import ceiling  # noqa: F401


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["-v", ".:/usr/src/no-such"], "Give --image, or use a path such as /app"),
        (["-v", ".:/app", "-v", "./a:/app/a"], "volumes cannot be nested"),
        (["-v", "./a:/etc"], "-v ./a:/etc: '/etc' would cover"),
        (["-v", ".:/app:ro"], "`-v .:/app:ro` is read-only; to write there, leave out `:ro`"),
    ],
)
def test_a_volume_is_named_as_it_was_given(cli, here, flags, said):
    (cli.workspace / "a").mkdir()
    code, _, stderr = here("run", *flags, "--", "touch", "/app/new")
    assert code
    assert said in stderr
    assert "filesystem." not in stderr


def test_a_limit_from_a_flag_is_mended_there():
    report = EnforcementReport("builtin", (Control("limits.memory", False, "no cgroup"),))
    with pytest.raises(EnforcementError) as refused:
        report.require_all_but(frozenset())
    assert reworded(refused.value, (), "512m", None).endswith("leave out --memory.")
    assert reworded(refused.value, (), None, None) == str(refused.value)


def test_advice_names_the_ceiling_and_the_setting_at_fault(here, tmp_path, monkeypatch):
    tight, loose = tmp_path / "tight.toml", tmp_path / "loose.toml"
    tight.write_text(f'[ceiling]\nruntimes = ["builtin"]\nworkspaces = ["{tmp_path}/work"]')
    loose.write_text('network.allow = ["a.test"]')
    monkeypatch.setattr(ceilings, "ceiling_files", lambda: [str(tight), str(loose)])

    def advice(*flags):
        return here("run", *flags, "true")[2].splitlines()[0].partition("refuses this. ")[2]

    assert advice("--allow-host", "a.test").endswith(f"--policy {tight}")
    assert advice("--runtime", "crun") == "Choose a runtime that it allows."
    (tmp_path / "b").mkdir()
    assert advice("--workspace", "../b") == f"Use a folder that it allows, in {tmp_path}/work."


def test_doctor_is_not_ready_where_the_ceiling_lets_nothing_run(here, ceiling, monkeypatch):  # noqa: F811
    monkeypatch.setattr(doctor, "diagnose", lambda _: [RuntimeCheck("builtin", True, "", "", None)])
    monkeypatch.chdir(ceiling.path.parent)
    syslog = f'ceiling.syslog = "{ceiling.path.parent}/log"'
    for line, said in [
        ("nonsense", "cannot be read"),
        ('commands.deny = ["id"]', "commands.deny"),
        (syslog, "Start that server"),
    ]:
        ceiling(line)
        code, stdout, _ = here("doctor", "--no-workspace")
        assert (code, "not ready" in stdout, said in stdout) == (1, True, True)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as server:
        server.bind("log")
        assert json.loads(here("doctor", "--no-workspace", "--json")[1])["ok"]


def test_verify_runs_under_a_ceiling_and_top_leaves_its_probes_out(cli, ceiling, state_dir):  # noqa: F811
    rules = ['filesystem.hide = [".env"]', 'commands.deny = ["id"]', 'network.allow = ["a.test"]']
    ceiling(*rules, f'ceiling.workspaces = ["{cli.workspace}"]')
    policy, controls = Policy.load(ceiling.path), ["filesystem.hide", "commands", "network.allow"]
    found = verify.verify(SandboxConfig(policy=policy), policy, controls=controls)
    assert [check.outcome for check in found.checks] == ["held", "held", "not testable"]
    assert list(cli.workspace.iterdir()) == []
    assert b'"denied"' in next(state_dir.glob("audit/*")).read_bytes()
    assert RefusalFollower(f"{state_dir}/audit").latest() == []
