"""Hidden files and credentials stay unread, and git inside takes no notice of their hiding."""

import os
import warnings

import pytest

from support import eventually
from support.projects import (
    RESTRICTED,
    attempt,
    held_names,
    live,
    on_main_targets,
    person,
    run,
    slow_to_repeat,
)

pytestmark = [on_main_targets, pytest.mark.filterwarnings("ignore:filesystem.hide cannot hide")]


def hiding(*patterns):
    return {"filesystem": {"hide": list(patterns)}}


def read_all(place, *paths):
    return run(place, f"cat {' '.join(map(str, paths))} 2>/dev/null || true").stdout


def test_a_hidden_file_stays_hidden_when_it_is_saved(open_busy, project):
    person(project, "put key SECRET; put keys/a SECRET")
    box, place = open_busy(project, hiding("key", "keys"))
    reader = box.spawn(
        """touch reading; until test -e stop; do for f in key keys/a keys/b; do
        line=; read -r line <$f; test -z "$line" || echo "$line"; done; done 2>/dev/null; true"""
    )
    eventually((project / "reading").exists)
    saves = "put ../t SECRET; mv ../t key; put keys/t SECRET; mv keys/t keys/b"
    person(project, f"for n in $(seq 50); do {saves}; done")
    person(project, "rm key; put key SECRET; mv keys ../old; put keys/a SECRET")
    assert read_all(place, "key", "keys/*") == ""
    person(project, "touch stop")
    assert reader.wait(60).stdout == ""
    attempt(place, "echo x >>key || echo x >keys/a || rm -rf key keys")
    box.close()
    assert live(project / "key") == live(project / "keys/a") == "SECRET\n"


def test_without_the_rule_it_is_read(open_box, project):
    person(project, "put key SECRET")
    assert read_all(open_box(workspace=project), "key") == "SECRET\n"


def test_no_commit_records_a_hidden_file(open_busy, project):
    hidden = [".env", "conf/a", "conf/new", "key", "keys/a"]
    person(
        project,
        f"""put .env public; put conf/a public; git add -A; git commit -qm env; git branch other
        for name in {" ".join(hidden)}; do put $name SECRET; done""",
    )
    status = person(project, "git status -s")
    box, place = open_busy(project, hiding(".env", "conf", "key", "keys"))
    for script in (
        "echo 1 >>README; git commit -qam all",
        "echo 2 >>README; git add -A; git commit -qm added",
        "echo 3 >>README; git stash -qu; git stash pop -q; git commit -qam stashed",
        "git switch -q other; git switch -q main",
    ):
        result = run(place, f"{script}; git status -s")
        assert (result.stdout, list(result.blocked)) == ("", []), script
        assert person(project, "git diff --name-only other main") == "README\n", script
        assert person(project, "git status -s") == status, script
    assert "SECRET" not in read_all(place, *hidden)
    assert held_names(box) == []
    box.close()
    assert {live(project / name) for name in hidden} == {"SECRET\n"}


@slow_to_repeat
def test_their_commit_of_a_hidden_file_is_not_undone(open_box, project):
    person(project, "put .env one; git add -A; git commit -qm one")
    box = open_box(hiding(".env"), workspace=project)
    run(box, "git status")
    person(project, "put .env second; git commit -qam two; put .env SECRET")
    run(box, "echo more >>README; git commit -qam more")
    assert person(project, "git show --format= --name-only") == "README\n"
    assert live(project / ".env") == "SECRET\n"


def test_a_rule_for_what_history_holds_says_so_at_the_start(open_box, project):
    person(project, "put old x; git add old; git commit -qm old; git rm -q --cached old")
    person(project, "git commit -qm untracked; put never x")
    with warnings.catch_warnings(record=True, action="always") as caught:
        open_box(hiding("old", "README", "never"), workspace=project).start()
    (text,) = {str(each.message) for each in caught if "history" in str(each.message)}
    assert ("'old'" in text, "'README'" in text, "'never'" in text) == (True, True, False)


_TOKENS = """
git remote add {0} https://me:SECRET@example.com/{0}.git
git config http.https://{0}.example.com/.extraheader 'AUTHORIZATION: basic SECRET'
"""
_READ_CONFIG = "git config --list; git remote -v; grep -rh SECRET .git || true"


@pytest.mark.parametrize("at_start", [True, False], ids=["at-the-start", "added-later"])
def test_tokens_in_gits_config_cannot_be_read(open_busy, project, at_start):
    if at_start:
        person(project, _TOKENS.format("early"))
    box, place = open_busy(project)
    person(project, _TOKENS.format("late"))
    seen = run(place, _READ_CONFIG).stdout
    assert "example.com/late.git" in seen
    assert "SECRET" not in seen
    result = run(place, f"git config user.name X; git push -qu origin side; {_READ_CONFIG}")
    assert ("SECRET" in result.stdout, list(result.blocked)) == (False, [])
    box.close()
    assert live(project / ".git/config").count("SECRET") == (4 if at_start else 2)
    assert person(project, "git config user.name; git config branch.side.remote") == "X\norigin\n"


@pytest.mark.parametrize("mode", ["read-only", "overlay"])
@slow_to_repeat
def test_nor_in_a_workspace_that_is_not_written(open_box, project, mode):
    person(project, _TOKENS.format("early"))
    seen = run(
        open_box({"filesystem": {"workspace": mode}}, workspace=project), _READ_CONFIG
    ).stdout
    assert "example.com/early.git" in seen
    assert "SECRET" not in seen


def test_restricted_hides_credential_files_that_git_does_not_track(open_box, project):
    names = [".env", "apps/web/.env.local", ".npmrc", "deploy/id_rsa", "infra/terraform.tfstate"]
    person(project, "put test/.env tracked; git add -A; git commit -qm env; put .env.example plain")
    person(project, f"for name in {' '.join(names)}; do put $name SECRET; done")
    names += ["test/.env", ".env.example"]
    assert read_all(open_box(RESTRICTED, workspace=project), *names) == "tracked\nplain\n"
    assert read_all(open_box(workspace=project), *names).count("SECRET") == 5


@pytest.mark.not_on("debian", reason="an image is shown no toolchain of the host")
def test_credentials_deep_in_a_toolchain_cannot_be_read(open_box, work, home, monkeypatch):
    tool = home / "tools/kit"
    names = ["lib/a/b/.condarc", "lib/py/pip.conf", "lib/node_modules/npm/npmrc"]
    names += ["libexec/maven/conf/settings.xml"]
    person(home, f"for name in {' '.join(names)}; do put tools/kit/$name SECRET; done")
    person(tool, "put bin/kit 'echo works'; chmod +x bin/kit; put lib/a/b/data plain")
    monkeypatch.setenv("PATH", f"{tool}/bin:{os.environ['PATH']}")
    box = open_box(workspace=work)
    assert run(box, f"kit; cat {tool}/lib/a/b/data").stdout == "works\nplain\n"
    paths = [tool / name for name in names]
    assert "SECRET" not in read_all(box, *paths)
    granted = open_box({"filesystem": {"read": [str(tool)]}}, workspace=work)
    assert read_all(granted, *paths) == "SECRET\n" * 4
