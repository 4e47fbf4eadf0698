import os
import sys
from pathlib import Path

import pytest

from fumehood.policies.paths import within_any

PROGRAM = "#!/bin/sh\n"


@pytest.fixture
def on_path(monkeypatch):
    return lambda *folders: monkeypatch.setenv("PATH", ":".join(map(str, (*folders, "/usr/bin"))))


def shown(spec, folder):
    sources = (bind.source for bind in spec.root.toolchains)
    return {os.path.relpath(path, folder) for path in sources if within_any(path, [str(folder)])}


def test_a_home_is_never_shown_because_of_path(spec, put, home, on_path):
    for name in ("bin/a", "lib/private", ".local/bin/b", ".local/share/keyrings/k"):
        put(home / name, PROGRAM)
    (home / "alias").symlink_to(home)
    on_path(home, home.parent, home / "alias", home / "bin", home / ".local/bin", "/", ".", "")
    result = spec()
    assert shown(result, home.parent) == {"home/bin", "home/.local/bin"}
    assert not {str(home), "/", ".", ""} & set(result.root.env["PATH"].split(":"))


def test_only_the_working_parts_of_a_prefix_are_shown(spec, put, home, on_path):
    for name in ("bin/tool", "lib/x.so", "notes.txt", "src/main.c"):
        put(home / "project" / name)
    on_path(home / "project/bin")
    assert shown(spec(), home) == {"project/bin", "project/lib"}


def test_managers_get_their_folders_and_variables(spec, put, home, on_path):
    programs = (".cargo/bin/rustup", ".pyenv/shims/python", ".nvm/versions/node/v1/bin/node")
    on_path(*(put(home / name, PROGRAM).parent for name in programs))
    put(home / ".cargo/credentials.toml")
    put(home / ".rustup/settings.toml")
    npmrc = put(home / ".nvm/versions/node/v2/etc/npmrc")
    result = spec()
    assert shown(result, home) == {".cargo/bin", ".rustup", ".pyenv", ".nvm"}
    assert result.root.env["RUSTUP_HOME"] == f"{home}/.rustup"
    assert result.root.env["PYENV_ROOT"] == f"{home}/.pyenv"
    assert str(npmrc) in result.hidden


def test_restricted_shows_the_callers_python_alone(spec, put, git, home, on_path):
    on_path(put(home / "bin/tool", PROGRAM).parent)
    result = spec(extends="restricted")
    assert shown(result, home) == set()
    visible = [bind.target for bind in (*result.root.system, *result.root.toolchains)]
    assert within_any(os.path.realpath(sys.executable), visible)
    assert within_any(sys.executable, visible)
    assert "test@example.com" not in result.root.files["/etc/gitconfig"]


def test_the_workspace_cannot_choose_what_is_shown(spec, put, home, work, on_path):
    put(home / "secret/bin/key", PROGRAM)
    put(work / "venv/pyvenv.cfg", f"home = {home}/secret/bin\n")
    (work / "venv/bin").symlink_to(home / "secret/bin")
    (home / "bin").mkdir()
    (home / "bin/tool").symlink_to(work / "venv/bin/key")
    on_path(work / "venv/bin", home / "bin")
    assert shown(spec(), home) == {"bin"}
    put(home / "secret/lib/python3.12/os.py")
    assert shown(spec(), home) == {"bin", "secret"}


def test_git_gets_the_callers_settings_without_their_helpers(spec, put, git, home, work, tmp_path):
    put(home / "work.cfg", '[user]\n\temail = "w@example.com" ; comment\n')
    put(home / "other.cfg", "[user]\n\temail = o@example.com\n")
    git(work, "config", "--global", "user.name", 'Zoë "Z" #1 \\ [core]')
    git(work, "config", "--global", "credential.helper", "store")
    git(work, "config", "--global", "pull.rebase", "true")
    git(work, "config", "--global", f"includeIf.gitdir:{work}/.path", "work.cfg")
    git(work, "config", "--global", "includeIf.gitdir:~/other/.path", "other.cfg")
    made = put(tmp_path / "made", spec().root.files["/etc/gitconfig"])
    assert git(work, "config", "--file", made, "--list").splitlines() == [
        "safe.directory=*",
        'user.name=Zoë "Z" #1 \\ [core]',
        "user.email=test@example.com",
        "user.email=w@example.com",
        "pull.rebase=true",
    ]


def test_variables_pass_only_by_name_or_pattern(spec, monkeypatch):
    for name in ("APP_A", "APP_B", "TOKEN"):
        monkeypatch.setenv(name, "1")
    result = spec(environment={"pass": ["APP_*", "UNSET"]})
    assert {"APP_A", "APP_B", "TOKEN", "UNSET"} & {*result.env, *result.root.env} == {
        "APP_A",
        "APP_B",
    }


def test_name_servers_are_told_only_with_an_open_network(spec):
    assert spec().root.files["/etc/resolv.conf"] == "nameserver 127.0.0.1\n"
    told = spec(network={"mode": "open"}).root.files["/etc/resolv.conf"]
    assert told == Path("/etc/resolv.conf").read_text()
