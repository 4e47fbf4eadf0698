"""The person's own git goes on working while files are held, or hidden, or committed inside."""

from subprocess import PIPE

import pytest

from support.projects import held_names, named, on_main_targets, person, run, slow_to_repeat

pytestmark = [on_main_targets, slow_to_repeat]
mirrored = pytest.mark.not_on(
    "builtin", "runc", "landlock", reason="both sides have the same branch there"
)


@pytest.mark.parametrize("in_shell", [False, True])
def test_a_new_held_file_is_not_in_their_way_between_commands(open_box, project, in_shell):
    box = open_box(workspace=project)
    place = box.open_shell() if in_shell else box
    for script in ("put .envrc new; put .github/workflows/new.yml new", "grep -x new .envrc"):
        run(place, script)
        assert person(project, "git add -A; git status --short") == ""
    assert box.files.read_text(".envrc") == "new\n"
    assert not (project / ".envrc").exists()


def test_a_background_process_keeps_its_version(open_box, project):
    box = open_box(workspace=project)
    reader = box.spawn("echo new >.envrc; echo wrote; read -r line; cat .envrc", stdin=PIPE)
    reader.wait_for_output("wrote")
    run(box, "true")
    reader.write("\n")
    assert reader.wait(60).stdout == "wrote\nnew\n"


def test_stashing_everything_passes_over_a_hidden_file(open_box, project):
    person(project, "put .env SECRET; put kept.log ignored")
    box = open_box({"filesystem": {"hide": [".env"]}}, workspace=project)
    stashed = run(box, "git stash -qa; git ls-tree --name-only stash^3").stdout
    assert stashed.split() == [".remotes", "kept.log"]
    run(box, "git stash pop -q; git clean -fdx -e .remotes")
    assert (project / ".env").read_text() == "SECRET\n"


def test_a_new_address_does_not_take_their_token_away(open_box, project):
    person(project, "git remote add hub https://me:SECRET@example.invalid/x.git")
    box = open_box(workspace=project)
    assert named(run(box, "git remote set-url hub https://example.invalid/y.git")) == [
        ".git/config"
    ]
    assert "SECRET" in person(project, "git remote get-url hub")
    assert named(run(box, "git remote set-url origin https://example.invalid/z.git")) == []
    assert "z.git" in person(project, "git remote get-url origin")


def test_a_clone_of_their_repository_is_clean(open_box, project):
    box = open_box(workspace=project)
    assert run(box, "git clone -q . copy").blocked == []
    assert person(project, "git -C copy status --short") == ""


def test_a_folder_that_they_deleted_does_not_come_back_inside(open_box, project):
    first = open_box(workspace=project)
    run(first, "put sub/.envrc new")
    first.close()
    person(project, "rm -r sub")
    second = open_box(workspace=project)
    run(second, "test ! -e sub")
    assert held_names(second) == ["sub/.envrc"]


def test_deciding_leaves_no_empty_folder(open_box, project):
    box = open_box(workspace=project)
    run(box, "rm -r .husky; put .idea/run.xml new")
    held = box.held()
    held.apply(".husky")
    held.discard(".idea")
    assert not {".husky", ".idea"} & {path.name for path in project.iterdir()}
    run(box, "test ! -e .husky; test ! -e .idea/run.xml")


@mirrored
def test_commits_made_on_both_sides_at_once_are_all_kept(open_box, project):
    box = open_box(workspace=project)
    commit = "git commit -q --allow-empty -m"
    # The two commits of a pair race with the next exchange, so it may take more than one pair.
    for number in range(20):
        process = box.spawn(f"{commit} 'command {number}'; echo done; read -r line", stdin=PIPE)
        process.wait_for_output("done")
        person(project, f"{commit} 'person {number}'")
        process.write("\n")
        if told := [each.target for each in process.wait(60).blocked if each.kind == "conflict"]:
            break
    (branch,) = person(project, "git branch --list 'main-sandbox-*'").split()
    assert branch in told[0]
    assert person(project, f"git log -1 --format=%s {branch}") == f"command {number}\n"
    assert person(project, "git log -1 --format=%s main") == f"person {number}\n"
    assert held_names(box) == []
