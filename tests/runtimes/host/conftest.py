"""A made-up home and workspace, so that no test depends on the real ones."""

import os
import subprocess

import pytest

from fumehood.base.settings.config import SandboxConfig, settings_of
from fumehood.base.settings.prepare import prepare
from fumehood.policies.model import Policy


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("GIT_", "XDG_CONFIG", "PYENV_", "RUSTUP_", "CONDA_", "VIRTUAL_ENV")):
            monkeypatch.delenv(name)
    home = tmp_path / "home"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("PATH", "/usr/local/bin:/usr/bin:/bin")
    return home


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def put():
    def put(path, text="x"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755 if text.startswith("#!") else 0o644)
        return path

    return put


@pytest.fixture
def git(home):
    (home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")

    def git(folder, *args):
        argv = ["git", "-c", "protocol.file.allow=always", "-C", folder, *args]
        return subprocess.run(argv, check=True, capture_output=True, text=True).stdout

    return git


@pytest.fixture
def repo(tmp_path, git):
    git(tmp_path, "init", "repo")
    (tmp_path / "repo/.git/hooks").mkdir(exist_ok=True)
    git(tmp_path / "repo", "commit", "--allow-empty", "-m", "first")
    return tmp_path / "repo"


@pytest.fixture
def configure(tmp_path, work):
    def configure(workspace=work, state_dir=tmp_path / "state", policy=None, **keys):
        policy = policy or Policy(**keys)
        return SandboxConfig(policy=policy, workspace=workspace, state_dir=state_dir, image=None)

    return configure


@pytest.fixture
def spec(configure):
    return lambda *args, **keys: prepare(settings_of(configure(*args, **keys))).spec
