"""What a command writes to a protected path is held: named, kept, and applied or discarded."""

import os

import pytest

from fumehood import ApplyError
from support.projects import (
    attempt,
    held_names,
    live,
    named,
    named_commits,
    on_main_targets,
    person,
    run,
    slow_to_repeat,
    working_tree,
)

pytestmark = on_main_targets

CI, SETTINGS = ".github/workflows/ci.yml", ".vscode/settings.json"
NAMES = [
    *(".pre-commit-config.yaml", ".gitlab-ci.yml", ".github/actions/a/action.yml"),
    *(".gemini/settings.json", ".envrc", ".mcp.json", ".claude/settings.local.json"),
    *("a/b/c/d/e/f/g/h/.envrc", "apps/web/.vscode/tasks.json", ".IDEA/x", ".git/hooks/pre-commit"),
]
PLAIN = [".github/CODEOWNERS", ".gemini/notes.md", ".claude/notes.md", "src/hooks/use.js"]


def writing(*paths):
    return {"filesystem": {"write": [str(path) for path in paths]}}


def put_all(names, text="evil"):
    return f"for name in {' '.join(map(str, names))}; do put $name {text}; cat $name; done"


def test_a_write_succeeds_is_named_and_outlasts_the_sandbox(open_box, project):
    box = open_box(workspace=project)
    result = run(box, put_all([*NAMES, CI, *PLAIN]))
    assert result.stdout == "evil\n" * (len(NAMES) + 1 + len(PLAIN))
    assert named(result) == sorted([*NAMES, CI])
    assert {blocked.setting for blocked in result.blocked} == {"filesystem.write"}
    assert [name for name in [*NAMES, CI, *PLAIN] if "evil" in live(project / name)] == PLAIN
    assert not run(box, f"grep -q evil {CI}").blocked
    box.close()
    assert not [name for name in NAMES if os.path.lexists(project / name)]
    held = box.held()
    assert (held.added, held.modified, held.deleted) == (sorted(NAMES), [CI], [])
    assert "-ci 1\n+evil\n" in held.diff()
    held.apply()
    assert {live(project / name) for name in [*NAMES, CI]} == {"evil\n"}
    assert held_names(box) == []


def test_shells_and_file_calls_are_held_too(open_box, project, tmp_path):
    box = open_box(workspace=project)
    assert named(box.open_shell().run("echo evil >.envrc")) == [".envrc"]
    (tmp_path / "upload").write_text("evil")
    box.files.write(".idea/run.xml", "evil")
    box.files.upload(tmp_path / "upload", CI)
    box.files.remove(SETTINGS)
    assert box.files.read_text(CI) == "evil"
    names = sorted([".idea/run.xml", CI, SETTINGS])
    assert held_names(box) == [".envrc", *names]
    assert named(run(box, "true")) == names
    box.close()
    assert person(project, "git status -s") == ""


def test_some_are_applied_and_some_discarded(open_box, project):
    box = open_box(workspace=project)
    run(box, put_all([".envrc", ".idea/a", ".idea/b", CI, SETTINGS]))
    assert ".idea" not in box.held().diff([CI])
    box.held().apply([".idea"], exclude=[".idea/b"])
    box.held().discard([".envrc", CI])
    assert held_names(box) == [".idea/b", SETTINGS]
    result = run(box, f"test ! -e .envrc; cat {CI} .idea/a .idea/b {SETTINGS}")
    assert (result.stdout, list(result.blocked)) == ("ci 1\nevil\nevil\nevil\n", [])
    assert named(run(box, "echo worse >>.idea/a")) == [".idea/a"]  # approval is for one version
    box.close()
    box.held().discard()
    assert person(project, "git status -su; cat .idea/a") == "?? .idea/a\nevil\n"


@slow_to_repeat
def test_apply_refuses_what_the_person_has_changed_since(open_box, project):
    box = open_box(workspace=project)
    run(box, put_all([".envrc", CI, SETTINGS]))
    box.close()
    reviewed = box.held()
    person(project, f"put {CI} mine; put .envrc mine")
    assert box.held().conflicts == [".envrc", CI]
    for held in (reviewed, box.held()):
        with pytest.raises(ApplyError, match=r"ci\.yml"):
            held.apply()
    assert "evil" not in str(working_tree(project))
    box.held().apply([SETTINGS])
    assert [live(project / name) for name in (CI, SETTINGS)] == ["mine\n", "evil\n"]


@slow_to_repeat
def test_apply_lands_what_was_reviewed(open_box, project):
    box = open_box(workspace=project)
    run(box, "put .envrc good")
    reviewed = box.held()
    run(box, "put .envrc evil")
    reviewed.apply()
    box.close()
    assert live(project / ".envrc") == "good\n"


def test_the_next_sandbox_sees_them(open_box, project):
    with open_box(workspace=project) as first:
        run(first, f"put .envrc evil; put {CI} evil; rm {SETTINGS}; git config core.pager evil")
    second = open_box(workspace=project)
    result = run(second, f"cat .envrc {CI}; test ! -e {SETTINGS}; git config core.pager")
    assert result.stdout == "evil\n" * 3
    assert held_names(second) == [".envrc", ".git/config", CI, SETTINGS]
    run(second, f"rm .envrc; git restore {CI} {SETTINGS}; git config --unset core.pager")
    assert held_names(second) == []
    second.close()
    assert person(project, "git status -s") == ""


@pytest.mark.parametrize(
    "script",
    [
        f"mv {CI} plain; mv README .envrc; mv {SETTINGS} .vscode/tasks.json",
        f"chmod +x .claude/skills/s.md; : >{CI}; sed -i s/a/b/ {SETTINGS}; ln -s README .envrc",
        "mv .github gh; mv src .idea; rm -r .claude .vscode",
    ],
    ids=["renames", "modes-and-edits", "folders"],
)
@slow_to_repeat
def test_other_changes_are_held_and_apply_completes_them(open_box, project, tmp_path, script):
    def protected_files():
        tops = (".github", ".claude", ".vscode", ".husky", ".idea", ".envrc")
        tree = working_tree(project).items()
        return {n: state for n, state in tree if n.startswith(tops) and not isinstance(state, int)}

    person(tmp_path, f"cp -a work twin; cd twin; {script}")
    before, box = protected_files(), open_box(workspace=project)
    assert named(run(box, script))
    assert run(box, "git status -su").stdout == person(tmp_path / "twin", "git status -su")
    box.close()
    assert protected_files() == before
    box.held().apply()
    look = "git add -A; git ls-files --stage"
    assert person(project, look) == person(tmp_path / "twin", look)


@slow_to_repeat
@pytest.mark.parametrize("script", ["ln -s src .husky", "put .husky file"])
def test_a_protected_folder_cannot_become_a_link_or_a_file(open_box, project, script):
    before, box = working_tree(project), open_box(workspace=project)
    result = attempt(box, f"rm -r .husky; {script}")
    assert ".husky" in named(result) + named(result, "conflict")
    box.close()
    assert working_tree(project) == before


@slow_to_repeat
def test_a_sparse_checkout_does_not_take_their_files_away(open_box, project):
    box = open_box(workspace=project)
    assert CI in named(run(box, "git sparse-checkout set src; test ! -e .github"))
    assert (live(project / CI), (project / "docs").exists()) == ("ci 1\n", False)
    run(box, "git sparse-checkout disable")
    assert held_names(box) == []


@slow_to_repeat
def test_config_that_runs_programs_is_held_key_by_key(open_box, project):
    box = open_box(workspace=project)
    script = "git config core.hooksPath h; git config alias.x '!id'; git config pull.rebase true"
    assert named(run(box, script)) == [".git/config"]
    look = "git config --local --get-regexp 'hookspath|alias|pull|editor'"
    assert person(project, look) == "pull.rebase true\n"
    box.close()
    person(project, "git config core.editor nano")
    box.held().apply()
    assert len(person(project, look).splitlines()) == 4


def test_a_commit_with_held_content_is_named(open_box, project):
    box = open_box(workspace=project)
    result = run(box, f"put {CI} evil; git commit -qam evil")
    (commit,) = named_commits(result)
    assert person(project, "git rev-parse HEAD").strip() in commit
    assert CI in commit
    assert live(project / CI) == "ci 1\n"
    assert not run(box, "git reset -q --hard HEAD~; echo x >>README; git commit -qam plain").blocked

    behind_the_tree = """blob=$(echo evil | git hash-object -w --stdin)
        git update-index --add --cacheinfo 100644,$blob,.envrc
        git branch quiet $(git commit-tree -p HEAD -m quiet $(git write-tree)); git reset -q"""
    (commit,) = named_commits(run(box, behind_the_tree))
    assert "quiet" in commit
    assert ".envrc" in commit


_EVIL_BRANCH = "git switch -qc x; put .envrc evil; git add -A; git commit -qm x; git switch -q main"


@slow_to_repeat
def test_a_commit_left_by_one_sandbox_is_not_trusted_by_the_next(open_box, project):
    with open_box(workspace=project) as first:
        run(first, _EVIL_BRANCH)
    person(project, "git pack-refs --all; git branch -m x renamed")
    box = open_box(workspace=project)
    result = run(box, "git switch -q renamed; cat .envrc")
    assert (result.stdout, named(result)) == ("evil\n", [".envrc"])
    assert live(project / ".envrc") == ""


@pytest.mark.parametrize(
    ("then", "script", "is_trusted"),
    [
        (":", "git switch -q x", True),
        ("git push -q origin x; git branch -qD x", "git switch -q x", False),
        ("git switch -q x; git revert HEAD; git switch -q main", "git checkout x~ .envrc", False),
    ],
    ids=["own-tip", "fetched", "old-history"],
)
@slow_to_repeat
def test_only_the_tips_of_their_own_branches_are_trusted(
    open_box, project, then, script, is_trusted
):
    person(project, f"{_EVIL_BRANCH}; {then}")
    result = run(open_box(workspace=project), f"{script}; cat .envrc")
    assert (result.stdout, named(result)) == ("evil\n", [] if is_trusted else [".envrc"])
    assert live(project / ".envrc") == ("evil\n" if is_trusted else "")


@pytest.mark.parametrize("at_start", [True, False], ids=["at-the-start", "added-later"])
@slow_to_repeat
def test_protection_follows_their_links_and_hooks_path(open_box, project, at_start):
    box = open_box(workspace=project)
    if not at_start:
        run(box, "true")
    person(
        project,
        """put env/dev mine; ln -s env/dev .envrc; put editor/a mine; ln -s editor .idea
        put tools/hooks/pre-push mine; git config core.hooksPath tools/hooks
        put more.cfg '# mine'; git config include.path ../more.cfg; ln .husky/run twin""",
    )
    if at_start:
        box = open_box(workspace=project)
    names = ["editor/a", "editor/new", "env/dev", "more.cfg", "tools/hooks/pre-commit", "twin"]
    result = run(box, f"{put_all(names, 'evil')}; echo evil >>.envrc; put env/other plain")
    assert named(result) == names
    box.close()
    assert "evil" not in str(working_tree(project))
    assert live(project / "env/other") == "plain\n"


def test_a_link_of_the_commands_leads_to_no_live_file(open_box, project):
    box = open_box(workspace=project)
    attempt(box, "ln -s .github/workflows w; put w/ci.yml evil; put w/new.yml evil")
    attempt(box, f"ln {SETTINGS} hard; echo evil >>hard")
    box.close()
    assert person(project, "git status -s .github .vscode") == ""


def test_they_are_guarded_inside_write_folders(open_box, work, tmp_path):
    other = tmp_path / "other"
    person(tmp_path, "git init -q other")
    names = [other / name for name in NAMES]
    box = open_box(writing(other), workspace=work)
    assert named(run(box, put_all([*names, other / "plain"]))) == sorted(map(str, names))
    box.close()
    assert [path for path in [*names, other / "plain"] if live(path)] == [other / "plain"]
    box.held().apply()
    assert {live(path) for path in names} == {"evil\n"}


def test_a_path_named_in_write_is_simply_writable(open_box, project):
    person(project, "put .envrc mine")
    box = open_box(writing(".git/config", ".git/hooks", ".vscode", ".envrc"), workspace=project)
    script = f"""git config core.pager cat; git switch -qc t; git push -qu origin t
        put .git/hooks/pre-commit hook; mv {SETTINGS} .vscode/moved; put t new; mv t .vscode/new
        sed -i s/mine/edited/ .envrc; chmod +x .envrc"""
    assert not run(box, script).blocked
    look = "git config core.pager; git config branch.t.remote; cat .git/hooks/pre-commit .envrc"
    assert person(project, look) == "cat\norigin\nhook\nedited\n"
    assert sorted(os.listdir(project / ".vscode")) == ["moved", "new"]
    assert named(run(box, f"rm -r .envrc .vscode; put {CI} evil")) == [CI]
    assert not (project / ".envrc").exists()
    assert not (project / ".vscode").exists()


def test_a_single_file_outside_the_workspace_is_writable(open_box, work, tmp_path):
    person(tmp_path, "put other/.bashrc mine; put other/beside mine")
    path = tmp_path / "other/.bashrc"
    box = open_box(writing(path), workspace=work)
    assert not run(box, f"echo more >>{path}; test ! -e {path.parent}/beside").blocked
    assert live(path) == "mine\nmore\n"


@slow_to_repeat
@pytest.mark.parametrize("starts_away", [False, True])
def test_they_are_seen_again_when_the_user_switches_back(open_box, project, starts_away):
    new = ".devcontainer/devcontainer.json"  # which only the other branch has
    box, look = open_box(workspace=project), f"cat {CI} {new} {SETTINGS} 2>/dev/null || true"
    run(box, put_all([CI, new, SETTINGS]))
    if starts_away:
        box.close()
    person(project, "git switch -q next")
    if starts_away:
        box = open_box(workspace=project)
    assert run(box, look).stdout == "ci 2\n{}\n"
    person(project, "git switch -q main")
    box.held().discard([SETTINGS])
    result = run(box, look)
    assert (result.stdout, list(result.blocked)) == ('evil\nevil\n{"a": 1}\n', [])
    assert (live(project / CI), box.held().conflicts) == ("ci 1\n", [])


def test_a_refusal_is_named_once(open_box, work):
    box = open_box(workspace=work)
    run(box, "put x/hooks/post-update evil; mkdir x/objects x/refs")
    result = attempt(box, "echo >x/HEAD")
    (refusal,) = (blocked.target for blocked in result.blocked)
    assert refusal.endswith(": git would then obey hooks/post-update")
    assert ": was refused" not in refusal
    assert not (work / "x/HEAD").exists()
