import json

import pytest

from fumehood import Policy
from fumehood.cli.checks import verify as checks
from fumehood.cli.verify import verify

SMALL = 'extends = "restricted"\n[limits]\nmemory = "64MiB"\ncpus = "unlimited"\n'


def test_it_prints_each_control(cli):
    (cli.workspace / "small.toml").write_text(SMALL)
    digest = Policy.load(cli.workspace / "small.toml").digest
    text = cli("policy", "verify", "small.toml")
    assert text.returncode == 0
    assert text.stdout.startswith(f"policy {digest}, on builtin\n".encode())
    assert text.stdout.endswith(b"24 held, 0 failed, 6 not testable here\n")

    report = json.loads(cli("policy", "verify", "--policy", "small.toml", "--json").stdout)
    assert (report["ok"], report["digest"], report["runtime"]) == (True, digest, "builtin")
    assert [row["control"] for row in report["controls"]] == list(checks.PROBES)
    assert [path.name for path in cli.workspace.iterdir()] == ["small.toml"]


def test_a_failure_is_the_exit_code(monkeypatch, capfd):
    failed = checks.Verification(
        "builtin", (checks.Check("network", "failed", "\x1b[2Jout"),), True
    )
    monkeypatch.setattr(checks, "verify", lambda *_: failed)
    assert verify.main(["--no-workspace"], standalone_mode=False) == 1
    assert "network  failed   \\x1b[2Jout\n0 held, 1 failed" in capfd.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["restricted", "--policy", "baseline"], b"give the policy once"),
        (["restrictd"], b"restricted"),
        (["--forward", "80"], b"leave out --forward"),
        (["--expect-policy", "0" * 64], b"the effective policy is"),
    ],
)
def test_bad_input(cli, arguments, said):
    done = cli("policy", "verify", *arguments)
    assert done.returncode == 125
    assert said in done.stderr
