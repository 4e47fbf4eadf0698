import json
import os

from fumehood import Policy
from fumehood.cli.printing import print_table


def test_show_prints_a_file_that_reads_back_with_the_same_digest(cli, tmp_path):
    options = ("--memory", "64MiB", "-e", "A=1")
    (tmp_path / "shown.toml").write_bytes(cli("policy", "show", *options).stdout)
    policy = Policy.load(tmp_path / "shown.toml")
    assert (policy.limits.memory, policy.environment.set) == (64 << 20, {"A": "1"})
    report = json.loads(cli("policy", "show", "--json", *options).stdout)
    assert report == {
        "digest": policy.digest,
        "policy": policy.to_dict(),
        "ceilings": [],
        "refusals": [],
    }
    assert policy.digest.encode() in cli("policy", "check", *options).stdout


def test_check_names_the_line_and_the_right_key(cli, tmp_path):
    (tmp_path / "bad.toml").write_text('[limits]\nmemroy = "1GiB"')
    done = cli("policy", "check", "--json", "--policy", tmp_path / "bad.toml")
    report = json.loads(done.stdout)
    assert (done.returncode, report["ok"]) == (1, False)
    assert all(part in report["error"] for part in ("2", "memroy", "memory"))


def test_doctor_judges_the_chosen_runtime(cli, tmp_path):
    (tmp_path / "runc").write_text("#!/bin/sh\necho out of order >&2; exit 1")
    (tmp_path / "runc").chmod(0o755)
    broken_runc = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = cli("doctor", "--json", env=broken_runc)
    checks = {check["runtime"]: check for check in json.loads(done.stdout)["runtimes"]}
    assert (done.returncode, checks["builtin"]["ok"], checks["runc"]["ok"]) == (0, True, False)
    done = cli("doctor", "--runtime", "runc", env=broken_runc)
    assert done.returncode == 1
    assert b"out of order" in done.stdout
    assert done.stdout.startswith(b"This machine is not ready. See the fix for runc below.\n")
    assert cli("doctor").stdout.startswith(b"This machine is ready: builtin runs the policy")


def test_a_cell_cannot_act_on_the_terminal_or_forge_a_row(capfd):
    print_table(("A", "B"), [("x\x1b[2J\x1b]0;title\x07y", "one\ntwo\rthree")])
    _, row = capfd.readouterr().out.splitlines()
    assert row == r"x\x1b[2J\x1b]0;title\x07y  one two three"
