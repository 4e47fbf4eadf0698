import subprocess

import pytest

from fumehood import SandboxConfig, SandboxContext
from support.hosts import PROGRAM, Host, Synaps, Tau

HOSTS = {"mcp": Host, "tau": Tau, "synaps": Synaps}


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """The current folder, with a state folder of its own."""
    monkeypatch.setenv("FUMEHOOD_RUNTIME", "builtin")
    monkeypatch.setenv("FUMEHOOD_STATE_DIR", str(tmp_path / "state"))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "work"


@pytest.fixture
def serve(workspace, tmp_path):
    started = []

    def start(kind, *arguments, command=None, **how):
        command = command or [*PROGRAM, "serve", kind, *arguments]
        started.append(HOSTS[kind](command, stderr=log, **how))
        return started[-1]

    with open(tmp_path / "stderr", "ab") as log:
        yield start
    for host in started:
        with host.process:
            host.process.terminate()
    logged = (tmp_path / "stderr").read_text()
    assert "Traceback" not in logged, logged
    assert "internal error" not in logged, logged


@pytest.fixture
def fumehood(workspace):
    def run(*arguments):
        return subprocess.run([*PROGRAM, *arguments], input="", capture_output=True, text=True)

    return run


@pytest.fixture
def detached(workspace):
    box = SandboxContext.create("dev", SandboxConfig(workspace=workspace))
    yield box
    box.remove()


@pytest.fixture
def rules(tmp_path):
    path = tmp_path / "rules.toml"
    path.write_text('version = 1\n[commands]\ndeny = ["touch"]\nask = ["mkdir"]\n')
    return path
