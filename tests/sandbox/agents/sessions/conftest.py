import subprocess
import sys

import pytest

from fumehood.agents.sessions.sync_session import SessionProcessAdmin

_PREAMBLE = """
import sys
from fumehood import ProcessRegistry, SandboxConfig, SandboxContext
from fumehood.agents.sessions.sync_session import SessionProcessAdmin
config = SandboxConfig(runtime="builtin", workspace=sys.argv[2])
box = SandboxContext(config, registry=ProcessRegistry(sys.argv[1]))
admin = SessionProcessAdmin(box, "chat")
"""


@pytest.fixture
def sandbox(open_builtin, tmp_path):
    return open_builtin(workspace=tmp_path)


@pytest.fixture
def admin(sandbox):
    return SessionProcessAdmin(sandbox, "chat")


@pytest.fixture
def program(sandbox, tmp_path):
    """Starts another program, whose `admin` has the same registry name, session and workspace."""
    started = []

    def start(code):
        argv = [sys.executable, "-c", _PREAMBLE + code, sandbox.registry.name, tmp_path]
        started.append(
            subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
