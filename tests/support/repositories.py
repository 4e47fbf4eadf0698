"""Real git repositories that none of this machine's settings affect."""

import os
import subprocess

import pytest


@pytest.fixture
def repo(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    git(tmp_path, "init", "-b", "main", "repo")
    return tmp_path / "repo"


def git(folder, *args, stdin=b""):
    argv = ["git", "-c", "user.name=T", "-c", "user.email=t@example.com", "-C", folder, *args]
    return (
        subprocess.run(argv, input=stdin, check=True, capture_output=True).stdout.decode().strip()
    )


def commit(repo, files):
    for name, text in files.items():
        path = repo / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink() if text is None else path.write_text(text)
    git(repo, "add", "-A")
    git(repo, "commit", "--allow-empty", "-m", "change")
    return git(repo, "rev-parse", "HEAD")
