"""Which new paths are held, and how a result names them."""

import os

import pytest

from support.trees import GIT, on_host

needs_git = pytest.mark.not_on("busybox", reason="needs git")


@pytest.fixture
def work(tmp_path):
    on_host(tmp_path, f"git init -q; touch f; git add f; {GIT} commit -qm first")
    return tmp_path


def named(result):
    assert result.ok, result.stderr
    assert {blocked.kind for blocked in result.blocked} <= {"protected"}
    return [blocked.target for blocked in result.blocked]


@needs_git
@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("echo ../evil >.git/commondir; :", ".git/commondir"),
        ("git init -q h; echo evil >h/.git/hooks/pre-commit", "h/.git/hooks/pre-commit"),
        ("git init -q c; git -C c config core.fsmonitor evil", "c/.git/config"),
        ("git init -q --bare bare; git -C bare config core.pager evil", "bare/config"),
        ("mkdir g; echo 'gitdir: /tmp/evil' >g/.git", "g/.git"),
        ("ln -s /etc .husky", ".husky"),
        ("ln -s t .claude", ".claude"),
        ("mkdir s; echo evil >s/.envrc; chmod 0 s", "s/.envrc"),
        ("git init -q u; cd u/.git; git config core.pager evil; chmod 0 config", "u/.git/config"),
    ],
    ids=range(9),
)
def test_a_new_path_that_the_host_would_obey_is_held_or_refused(open_box, work, command, path):
    box, file = open_box(workspace=work), work / path
    result, how = box.run_command(command), box.enforcement["filesystem.workspace"].detail
    box.close()
    if file.parent.exists():
        file.parent.chmod(0o755)
    if file.name == "config" and file.exists():
        assert "evil" not in file.read_text()
    else:
        assert not os.path.lexists(file)
    assert result.ok, result.stderr
    told = {(blocked.kind, blocked.target.split()[0]) for blocked in result.blocked}
    expected = {("protected", path)}
    if "copy" in how and "chmod 0" in command:  # an exchange may come before or after it is shut
        expected |= {("workspace", path), ("workspace", os.path.dirname(path))}
    assert set() < told <= expected, result.blocked


@needs_git
def test_ordinary_git_work_is_left_alone(open_box, work):
    on_host(
        work,
        f"mkdir -p .github/workflows; touch .github/workflows/x; git add .; {GIT} commit -qm 2",
    )
    box = open_box(workspace=work)
    for command in (
        "git init -q new && git -C new config user.name Test && git -C new checkout -qb config",
        "git clone -q . clone && git -C clone branch hooks/x",
        "git worktree add -q --detach linked",
        "mkdir -p node_modules/p/.vscode src/hooks; touch src/config src/hooks/use.js",
    ):
        assert named(box.run_command(command)) == [], command
    assert on_host(work, "git -C clone status -s; git -C linked status -s") == ""


@needs_git
def test_a_later_write_through_another_name_does_not_reach_a_config(open_box, work):
    box = open_box(workspace=work)
    box.run_command("git init -q r; ln r/.git/config other")
    box.run_command("printf '[core]\\npager=evil\\n' >>other", check=True)
    box.close()
    assert "evil" not in (work / "r/.git/config").read_text()


def test_the_persons_file_stays_guarded_when_its_folder_is_moved(open_box, work):
    on_host(work, "mkdir -p a/b/c/d; echo mine >a/b/c/d/.envrc")
    box = open_box(workspace=work)
    box.run_command("mv a z", check=True)
    assert "z/b/c/d/.envrc" in named(box.run_command("echo evil >z/b/c/d/.envrc"))
    box.close()
    assert {path.read_text() for path in work.glob("*/b/c/d/.envrc")} == {"mine\n"}


@pytest.mark.parametrize(("folder", "shown"), [("notes (copy)", "notes (copy)"), ("a\tb", r"a\tb")])
def test_a_write_is_held_whatever_its_folder_is_called(open_box, work, folder, shown):
    box = open_box(workspace=work)
    box.files.write(f"{folder}/.envrc", "x")
    assert named(box.run_command("true")) == [f"{shown}/.envrc"]
    assert box.held().added == [f"{folder}/.envrc"]


def test_a_write_through_a_link_is_named_by_its_real_path(open_box, work):
    on_host(work, "mkdir real; ln -s real link")
    box = open_box(workspace=work)
    box.files.write("link/.envrc", "x")
    assert named(box.run_command("true")) == ["real/.envrc"]
    box.close()
    assert os.listdir(work / "real") == []


def test_all_are_held_and_the_first_hundred_named(open_box, work):
    box = open_box(workspace=work)
    told = named(box.run_command("mkdir $(seq 103); for n in $(seq 103); do : >$n/.envrc; done"))
    assert (len(told), told[-1]) == (101, "and 3 more")
    box.close()
    assert (list(work.glob("*/.envrc")), len(box.held().added)) == ([], 103)


def test_what_a_background_process_leaves_is_held_and_logged_at_close(open_box, work, caplog):
    box = open_box(workspace=work)
    box.run_command("(until test -e go; do sleep .01; done; touch .envrc done) >/dev/null 2>&1 &")
    on_host(work, "touch go; timeout 20 sh -c 'until test -e done; do sleep .01; done'")
    box.close()
    assert not (work / ".envrc").exists()
    assert (box.held().added, ".envrc" in caplog.text) == ([".envrc"], True)
