"""Config files and their includes, with real git as the oracle."""

import os
import subprocess

import pytest

from fumehood.runtimes.git.config_files import MAX_FILES, GitConfig, callers_config


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME")
    monkeypatch.setenv("GIT_CONFIG_SYSTEM", str(tmp_path / "system"))
    return tmp_path


def test_conditions_hold_where_git_says_so(home):
    repository = home / "work/App"
    subprocess.run(["git", "init", "-qb", "topic/x", repository], check=True)
    with open(repository / ".git/config", "a") as file:
        file.write('[remote "o"]\nurl = https://example.invalid/team/app\n')
    conditions = [
        *("gitdir:~/work/", "gitdir:~/work", "gitdir:~/*/.git", "gitdir:~/**/.git", "gitdir:App/"),
        *("gitdir:app/", "gitdir/i:app/", "gitdir:./work/", "gitdir:[^a]pp/.git", "gitdir:/"),
        *("gitdir:App/.git/", "gitdir:", "gitdir:~/", "gitdir:\\\\App/", "gitdir:pp/", "other:x"),
        *("onbranch:topic/", "onbranch:topic", "onbranch:*", "onbranch:*/x", "onbranch:**"),
        "hasconfig:remote.*.url:https://example.invalid/**",
        "hasconfig:remote.*.url:https://example.invalid/*",
    ]
    with open(home / ".gitconfig", "w") as file:
        for number, condition in enumerate(conditions):
            (home / f"f{number}").write_text(f'[t]\nheld = "{condition}"\n')
            file.write(f'[includeIf "{condition}"]\npath = f{number}\n')
    command = ["git", "-C", repository, "config", "--get-all", "t.held"]
    config = callers_config(str(repository), f"{repository}/.git")
    assert config.values["t.held"] == subprocess.check_output(command, text=True).splitlines()
    assert {f"{home}/f{number}" for number in range(len(conditions))} < set(config.files)
    assert len(GitConfig().read(f"{home}/.gitconfig").values["t.held"]) == len(conditions)
    assert "t.held" not in callers_config(None, None).values


def test_the_environment_chooses_the_files(home, monkeypatch):
    (home / ".config/git").mkdir(parents=True)
    for name in ("system", ".config/git/config", ".gitconfig", "chosen"):
        (home / name).write_text(f"[t]\nfrom = {name}\n")
    assert callers_config(None, None).values == {
        "t.from": ["system", ".config/git/config", ".gitconfig"]
    }
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", f"{home}/chosen")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "0")
    assert callers_config(None, None).values == {"t.from": ["system", "chosen"]}
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    assert callers_config(None, None).values == {"t.from": ["chosen"]}


def test_a_broken_file_gives_the_settings_before_the_error(tmp_path):
    (tmp_path / "c").write_text('[a "B"]\nflag\n[include]\npath = missing\n[oops\n[a]\nk = 1\n')
    config = GitConfig().read(f"{tmp_path}/c")
    assert (config.last("A.B.Flag"), config.last("a.k")) == ("true", None)
    assert config.files == [f"{tmp_path}/c", f"{tmp_path}/missing"]


def test_includes_that_never_end_are_cut_off(tmp_path):
    (tmp_path / "c").write_text("[include]\n" + "path = c\npath = ./c\npath = .//c\n" * 30)
    assert len(GitConfig().read(f"{tmp_path}/c").files) <= MAX_FILES
