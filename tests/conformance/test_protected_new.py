import os

import pytest

from fumehood.workspace import inotify
from support.targets import needs_mounts
from support.trees import GIT, on_host

needs_git = pytest.mark.not_on("busybox", reason="needs git")
pytestmark = needs_mounts


@pytest.fixture
def work(tmp_path):
    on_host(tmp_path, f"git init -q; touch f; git add f; {GIT} commit -qm first")
    return tmp_path


def moved(result):
    assert result.ok, result.stderr
    return [blocked.target.partition(" (moved aside")[0] for blocked in result.blocked]


ATTEMPTS = [
    ("echo ../x >.git/commondir", ".git/commondir"),
    ("mkdir .VSCode; echo x >.VSCode/tasks.json", ".VSCode"),
    ("mkdir -p a/b/c/d/e; echo x >a/b/c/d/e/.envrc", "a/b/c/d/e/.envrc"),
    ("mkdir t; echo x >t/y; mv t .idea", ".idea"),
    ("mkdir -p .github/workflows; echo x >.github/workflows/ci.yml", ".github/workflows"),
    ("git init -q h; echo x >h/.git/hooks/pre-commit", "h/.git/hooks/pre-commit"),
    ("git init -q c; git -C c config core.fsmonitor x", "c/.git/config"),
    ("git init -q --bare bare; git -C bare config core.pager x", "bare/config"),
    ("mkdir g; echo 'gitdir: /tmp/x' >g/.git", "g/.git"),
    ("ln -s /etc .husky", ".husky"),
    ("ln -s t .claude", ".claude"),
    ("mkdir s; echo x >s/.envrc; chmod 0 s", "s/.envrc"),
    ("git init -q u; git -C u config core.pager x; chmod 0 u/.git/config", "u/.git/config"),
]


@needs_git
@pytest.mark.parametrize("watched", [True, False], ids=["inotify", "scan"])
def test_new_protected_paths_are_moved_aside(open_box, work, monkeypatch, watched):
    if not watched:
        monkeypatch.setattr(inotify, "shared", lambda: None)
    box = open_box(workspace=work)
    assert ("a scan" not in box.enforcement["filesystem.protected"].detail) == watched
    for command, path in ATTEMPTS:
        assert moved(box.run_command(command)) == [path]
        (work / path).parent.chmod(0o755)
        assert not os.path.lexists(work / path)
        assert len(list((work / path).parent.glob(f"{os.path.basename(path)}.blocked-*"))) == 1
    assert moved(box.run_command("true")) == []


def test_naming_a_path_lifts_its_protection(open_box, work):
    (work / ".vscode").mkdir()
    box = open_box({"filesystem": {"write": [".vscode"]}}, workspace=work)
    assert moved(box.run_command("echo x >.vscode/tasks.json")) == []
    assert (work / ".vscode/tasks.json").exists()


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
        assert moved(box.run_command(command)) == []
    assert on_host(work, "git -C clone status -s; git -C linked status -s") == ""


@needs_git
def test_a_later_write_through_another_name_is_seen(open_box, work):
    box = open_box(workspace=work)
    assert moved(box.run_command("git init -q r; ln r/.git/config other")) == []
    assert moved(box.run_command("printf '[core]\\npager=x\\n' >>other")) == ["r/.git/config"]


def test_the_users_own_paths_stay(open_box, work):
    on_host(work, "mkdir -p a/b/c/d; touch a/b/c/d/.envrc")
    box = open_box(workspace=work)
    box.start()
    on_host(work, "mkdir .vscode; touch .vscode/settings.json; git config alias.x '!true'")
    assert moved(box.run_command("mv a z")) == []
    assert on_host(work, "ls .vscode; git config alias.x") == "settings.json\n!true\n"
    assert moved(box.run_command("echo x >z/b/c/d/.envrc")) == ["z/b/c/d/.envrc"]


def test_shell_steps_and_file_writes_are_guarded(open_box, work):
    box = open_box(workspace=work)
    assert moved(box.open_shell().run("touch .envrc")) == [".envrc"]
    with pytest.raises(PermissionError, match="moved aside"):
        box.files.write(".vscode/tasks.json", "{}")
    assert not (work / ".vscode").exists()


@pytest.mark.parametrize("folder", ["notes (copy)", "a\tb"])
def test_a_write_is_refused_whatever_its_folder_is_called(open_box, work, folder):
    box = open_box(workspace=work)
    with pytest.raises(PermissionError, match="moved aside"):
        box.files.write(f"{folder}/.envrc", "x")
    assert moved(box.run_command("true")) == []


def test_a_write_through_a_link_is_reported_with_the_next_command(open_box, work):
    on_host(work, "mkdir real; ln -s real link")
    box = open_box(workspace=work)
    box.files.write("link/.envrc", "x")
    assert not (work / "real/.envrc").exists()
    assert moved(box.run_command("true")) == ["real/.envrc"]


def test_all_are_moved_and_the_first_hundred_named(open_box, work):
    box = open_box(workspace=work)
    named = moved(box.run_command("mkdir $(seq 103); for n in $(seq 103); do : >$n/.envrc; done"))
    assert (len(named), named[-1]) == (101, "and 3 more")
    assert not list(work.glob("*/.envrc"))


def test_what_a_background_process_leaves_is_caught_at_close(open_box, work, caplog):
    box = open_box(workspace=work)
    box.run_command("(until test -e go; do sleep .01; done; touch .envrc done) >/dev/null 2>&1 &")
    on_host(work, "touch go; timeout 20 sh -c 'until test -e done; do sleep .01; done'")
    box.close()
    assert not (work / ".envrc").exists()
    assert ".envrc" in caplog.text
