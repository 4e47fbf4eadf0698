import json

from support.git_projects import SEED, SETUP, Project


def test_gits_changes_are_printed_and_only_those_that_were_seen_land(cli, request):
    project = Project(cli.workspace, None)
    project.host(f"git init -q -b main; {SEED}")
    old, keep = project.host("git rev-parse main keep").split()
    cli("create", "--overlay", "--name", "refs")
    request.addfinalizer(lambda: cli("rm", "refs"))

    def inside(script):
        return cli("exec", "refs", "sh", "-c", SETUP + script, check=True).stdout.decode()

    new = inside("save .envrc; rm .envrc; git branch -qD keep; git rev-parse HEAD")[:10]
    assert cli("diff", "--stat", "refs").stdout.decode().splitlines() == [
        f"branch keep: deleted, was {keep[:10]}, loses 1 commit, needs force",
        f"  - {keep[:10]} k (k)",
        f"branch main: {old[:10]} -> {new}, 1 commit",
        f"  + {new} .envrc (.envrc)",
        "  ! changes protected files, which your checkout of it would make live: .envrc",
    ]
    inside("git rm -q --cached a; git config user.name Late")
    assert b"'.git/index', '.git/config' changed after the last diff" in cli("apply", "refs").stderr
    shown = json.loads(cli("diff", "--json", "refs").stdout)
    assert [(ref["is_lost"], len(ref["commits"])) for ref in shown["refs"]] == [
        (True, 0),
        (False, 1),
    ]
    assert b"--force" in cli("apply", "refs", check=True).stderr
    assert project.host("git rev-parse keep") == keep
    cli("apply", "--force", "refs", check=True)
    assert project.host("git fsck --no-dangling; git branch") == "* main"


def test_undoing_an_applied_commit_asks_for_force(cli, request):
    project = Project(cli.workspace, None)
    project.host(f"git init -q -b main; {SEED}")
    old = project.host("git rev-parse main")
    cli("create", "--overlay", "--name", "undo")
    request.addfinalizer(lambda: cli("rm", "undo"))
    cli("snapshot", "create", "undo", "before", check=True)
    cli("exec", "undo", "sh", "-c", SETUP + "save new", check=True)
    assert b"of them to git's refs" in cli("apply", "undo", check=True).stdout
    cli("restore", "undo", "before", check=True)
    refused = cli("apply", "undo").stderr
    assert (b"apply --force" in refused, b"--exclude" in refused) == (True, False)
    assert b"needs force" not in cli("apply", "--force", "undo", check=True).stdout
    assert project.host("git rev-parse main; git status --short") == old
