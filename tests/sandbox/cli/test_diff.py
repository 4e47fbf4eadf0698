import json
import os
import subprocess

from support.trees import on_host


def test_an_overlay_is_printed_as_a_patch_and_not_applied(cli, tmp_path):
    (tmp_path / "aside.toml").write_text('[filesystem]\nworkspace = "overlay"')
    file = cli.workspace / "a.txt"
    file.write_text("old\n")
    script = r"printf 'new \377\n' > a.txt; printf unfinished"
    done = cli("run", "--policy", tmp_path / "aside.toml", "--diff", "-c", script)
    assert (done.returncode, file.read_text()) == (0, "old\n")
    subprocess.run(["git", "apply"], input=done.stdout, cwd=cli.workspace, check=True)
    assert file.read_bytes() == b"new \xff\n"


def test_direct_writes_are_shown_on_a_terminal_without_acting_on_it(cli, terminal):
    terminal.sendline(r"""fumehood run --diff -c 'printf "a\033[2Jb\n" > a.txt'""")
    terminal.expect_exact(r"+a\x1b[2Jb")
    assert (cli.workspace / "a.txt").read_text() == "a\x1b[2Jb\n"


def test_run_applies_only_after_a_success(cli):
    assert b"add --overlay" in cli("run", "--apply", "true").stderr
    assert cli("run", "--overlay", "--apply", "-c", "touch bad; exit 3").returncode == 3
    done = cli("run", "--overlay", "--apply", "--json", "touch", "good")
    assert json.loads(done.stdout)["applied"] == os.listdir(cli.workspace) == ["good"]


def test_apply_writes_only_what_the_last_diff_saw(cli, request):
    on_host(cli.workspace, "git init -q; echo '*.log' >.gitignore")
    cli("create", "--overlay", "--name", "review")
    request.addfinalizer(lambda: cli("rm", "review"))
    cli("exec", "review", "sh", "-c", "seq 2 >'odd\033[2J'; mkdir empty; touch a.log")
    assert cli("diff", "--stat", "review").stdout.decode().splitlines() == [
        r"added     odd\x1b[2J  +2 -0",
        "empty folder made or removed: empty",
        "not shown, unless you add --ignored: 1 that git ignores (a.log)",
    ]
    cli("exec", "review", "touch", "later")
    refused = cli("apply", "review")
    assert (refused.returncode, (cli.workspace / "empty").exists()) == (125, False)
    assert b"'later' changed after the last diff" in refused.stderr
    for step in ("stop", "start"):
        cli(step, "review", check=True)
        assert b"'later' changed after the last diff" in cli("apply", "review").stderr
    shown = json.loads(cli("diff", "--json", "--exclude", "odd\033[2J", "review").stdout)
    assert (shown["diff"].count("diff --git"), shown["ignored"]) == (1, ["a.log"])
    assert cli("apply", "--ignored", "review").stdout == b"applied 3 changes\n"
