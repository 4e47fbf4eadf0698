"""The person's global git settings inside a sandbox, with real git as the oracle."""

import os
import subprocess
from pathlib import Path

import pytest

from fumehood.runtimes.git import settings
from fumehood.runtimes.git.config_files import GitConfig, callers_config
from fumehood.runtimes.git.config_syntax import parse
from fumehood.runtimes.git.settings import copied_paths, escaped_pattern, sandbox_files

CONFIG = """\
[user]
name = A Person
email = a@example.invalid
[init]
defaultBranch = trunk
[core]
autocrlf = input
attributesFile = ~/attributes
[filter "upper"]
clean = tr a-z A-Z
required
[commit]
template = ~/template
[status]
short
[alias]
tree = "!git ls-tree -r HEAD; git log --format='%an %ae %D %B'"
[url "https://example.invalid/"]
insteadOf = ex:
"""
SCRIPT = """
git init -q; printf 'a\\r\\n' > crlf.txt; echo a > b.up; echo a > notes.local
git add -A; git status; GIT_EDITOR='sed -i s/old/new/' git commit -q; git tree
git remote add o ex:a; git remote get-url o
"""


@pytest.fixture
def home(tmp_path, monkeypatch):
    (tmp_path / "home/.config/git").mkdir(parents=True)
    monkeypatch.setenv("HOME", f"{tmp_path}/home")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_ATTR_NOSYSTEM", "1")
    monkeypatch.delenv("GIT_CONFIG_GLOBAL", raising=False)
    monkeypatch.delenv("XDG_CONFIG_HOME")
    return tmp_path / "home"


def run(folder, script, home, system=os.devnull):
    folder.mkdir(exist_ok=True)
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "GIT_CONFIG_SYSTEM": str(system)}
    return os.fsdecode(subprocess.check_output(["sh", "-ec", script], cwd=folder, env=env))


def run_inside(tmp_path, script, files):
    for path, text in files.items():
        Path(path).write_bytes(os.fsencode(text))
    return run(tmp_path / "inside", script, tmp_path / "nowhere", tmp_path / "gitconfig")


def carried(home, text):
    (home / ".gitconfig").write_text(text)
    files = sandbox_files(callers_config(None, None), "/g", [])
    return {setting.key: setting.value for setting in parse(files["/g/gitconfig"])[1:]}


def test_git_gives_the_same_results_inside(home, tmp_path):
    (home / ".gitconfig").write_text(CONFIG)
    (home / ".config/git/ignore").write_text("*.local")
    (home / "attributes").write_text("*.up filter=upper\n")
    (home / "template").write_text("old subject\n")
    outside = run(tmp_path / "outside", SCRIPT, home)
    callers = callers_config(None, None)
    files = sandbox_files(callers, str(tmp_path), ["/other"])
    assert set(copied_paths(callers)) == {
        f"{home}/{name}" for name in (".config/git/ignore", "attributes", "template")
    }
    home.rename(tmp_path / "gone")
    assert run_inside(tmp_path, SCRIPT, files) == outside
    assert "new subject" in outside
    assert "notes.local" not in outside


def test_credentials_and_helpers_stay_outside(home):
    text = """
        [credential] helper = store
        [http] postBuffer = 1
        [core] sshCommand = x
        editor = x
        pager = x
        fsmonitor = true
        hooksPath = .hooks
        hooksPath = ~/hooks
        [commit] gpgSign
        [push] gpgSign
        [user] signingKey = ABCDEF12
        [merge] tool = x
        [github] user = x
        [safe] directory = /x
        [maintenance] repo = /x
        [init] templateDir = ~/t
        [alias] up = push https://HIDE@example.invalid/a
        [filter "x"] clean = x --token HIDE
        [url "https://HIDE@example.invalid/"] insteadOf = ex:
    """
    assert carried(home, text) == {"url.https://example.invalid/.insteadof": "ex:"}


def test_paths_in_the_repository_are_kept(home):
    text = "[core]\nhooksPath = .hooks\nexcludesFile = .ignore\n[blame]\nignoreRevsFile = .revs\n"
    assert sorted(carried(home, text).values()) == [".hooks", ".ignore", ".revs"]


def test_an_empty_config_reads_no_file(monkeypatch):
    monkeypatch.setattr(settings, "read_text", pytest.fail)
    assert sandbox_files(GitConfig(), "/g", []) == {"/g/gitconfig": "[safe]\n\tdirectory = *\n"}
    assert sandbox_files(GitConfig(), "/g", ["/a"])["/g/gitignore"] == "/a\n"


def test_an_escaped_pattern_ignores_its_path_alone(tmp_path):
    ignored = ["a*", "b?", "[c]", "#d", "!e", "f ", "g\\h", "i\nj", "k\r", "é", "sub/l"]
    others = ["ax", "bx", "c", "f", "gh", "ixj", "k", "l", "sub/é"]
    (tmp_path / "inside/sub").mkdir(parents=True)
    for name in ignored + others:
        (tmp_path / "inside" / name).touch()
    files = sandbox_files(GitConfig(), str(tmp_path), [escaped_pattern(n) for n in ignored])
    listed = run_inside(tmp_path, "git init -qb m; git ls-files -oz --exclude-standard", files)
    assert sorted(listed.split("\0")[:-1]) == sorted(others)
