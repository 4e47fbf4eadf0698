"""`fumehood held`, after a run that wrote to protected paths."""

import json

import pytest

from support.projects import live
from support.trees import on_host

_WRITES = "echo new >.envrc; echo new >.vscode/tasks.json; rm .mcp.json; echo new >plain"
_LISTED = "added     .envrc\ndeleted   .mcp.json\nmodified  .vscode/tasks.json\n"


@pytest.fixture
def work(cli, state_dir):
    on_host(cli.workspace, "mkdir .vscode; echo old | tee .mcp.json .vscode/tasks.json")
    return cli.workspace


@pytest.fixture
def ran(cli, work):
    done = cli("run", "-c", _WRITES)
    assert done.returncode == 0, done.stderr
    return done


def said(cli, *arguments, **how):
    done = cli("held", *arguments, **how)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


def test_the_run_names_them_and_held_lists_them(cli, work, ran, tmp_path):
    for text in (b".envrc", b".mcp.json", b".vscode/tasks.json", b"fumehood held"):
        assert text in ran.stderr
    assert said(cli) == _LISTED
    assert json.loads(said(cli, "--json")) == {
        "added": [".envrc"],
        "modified": [".vscode/tasks.json"],
        "deleted": [".mcp.json"],
        "conflicts": [],
    }
    (tmp_path / "other").mkdir()
    assert said(cli, cwd=tmp_path / "other") == "nothing is held\n"


def test_the_patch_does_what_apply_does(cli, work, ran, tmp_path):
    assert ".mcp.json" not in said(cli, "--diff", ".envrc")
    on_host(tmp_path, "cp -a work twin; cd twin; git apply", stdin=said(cli, "--diff"))
    assert said(cli, "--apply") == "applied 3 held files\n"
    on_host(tmp_path, "diff -r work twin")
    assert (live(work / ".envrc"), said(cli)) == ("new\n", "nothing is held\n")


def test_paths_choose_what_is_applied_or_discarded(cli, work, ran):
    assert said(cli, "--apply", ".vscode") == "applied 1 held file\n"
    assert json.loads(said(cli, "--discard", "./.mcp.json", "--json")) == {
        "discarded": [".mcp.json"]
    }
    assert said(cli) == "added     .envrc\n"
    assert said(cli, "--discard") == "discarded 1 held file\n"
    assert on_host(work, "cat .mcp.json .vscode/tasks.json; test ! -e .envrc") == "old\nnew\n"


def test_a_conflict_is_listed_and_refused(cli, work, ran):
    (work / ".envrc").write_text("mine\n")
    assert ".envrc  (changed on the host too)" in said(cli)
    done = cli("held", "--apply")
    assert done.returncode != 0
    assert b".envrc" in done.stderr
    assert on_host(work, "cat .envrc .vscode/tasks.json") == "mine\nold\n"


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        (["--apply", "--discard"], "only one"),
        (["--apply", "typo"], "typo"),
        (["--discard", "typo"], "typo"),
        (["no-such-sandbox"], "no-such-sandbox"),
    ],
)
def test_a_mistake_changes_nothing(cli, ran, arguments, word):
    done = cli("held", *arguments)
    assert done.returncode != 0
    assert word in done.stderr.decode()
    assert said(cli) == _LISTED


def test_those_of_a_detached_sandbox(cli, work, tmp_path):
    assert cli("create", "--name", "dev").returncode == 0
    assert b".envrc" in cli("exec", "dev", "-c", _WRITES).stderr
    assert said(cli, "dev", cwd=tmp_path) == _LISTED
    assert said(cli, "dev", "--apply", ".envrc", cwd=tmp_path) == "applied 1 held file\n"
    assert said(cli, "dev", "--discard", ".mcp.json", cwd=tmp_path) == "discarded 1 held file\n"
    assert cli("exec", "dev", "-c", "cat .envrc .mcp.json").stdout == b"new\nold\n"
    assert cli("rm", "dev").returncode == 0
    assert (said(cli), live(work / ".envrc")) == ("modified  .vscode/tasks.json\n", "new\n")


def test_a_name_cannot_write_to_the_terminal(cli, work):
    done = cli("run", "-c", r"echo x >.vscode/$'a\e[2J\nb'")
    listed = said(cli)
    assert listed.count("\n") == 1
    assert "\x1b" not in listed + done.stderr.decode()


def test_apply_refuses_what_the_last_diff_did_not_show(cli, work, ran):
    said(cli, "--diff")
    assert cli("run", "-c", "echo later >>.envrc").returncode == 0
    refused = cli("held", "--apply")
    assert (refused.returncode, b"'.envrc'" in refused.stderr) == (125, True)
    assert live(work / ".envrc") == ""
    assert "+later" in said(cli, "--diff", ".envrc")
    said(cli, "--apply")
    assert live(work / ".envrc") == "new\nlater\n"


def test_an_empty_list_points_to_files_held_elsewhere(cli, work, ran):
    (work / "src").mkdir()
    assert str(work).encode() in cli("held", cwd=work / "src").stderr
    assert said(cli, ".envrc") == "added     .envrc\n"
