"""An apply that meets a full disk, an error or a kill loses nothing and leaves nothing behind."""

import os
import subprocess
import sys

import pytest

# It runs in a mount namespace of its own, where the workspace may be a small file system.
PRELUDE = """
import errno, os, signal, sys
from fumehood import FileError, Policy, SandboxConfig, SandboxContext
from fumehood.capabilities.workspace.review.staging import workspace_lock

work = sys.argv[1]
config = SandboxConfig(workspace=work, policy=Policy(filesystem={"workspace": "overlay"}))
def contents():
    return {name: open(f"{work}/{name}").read()[:3] for name in os.listdir(work)}
for name in "abc":
    with open(f"{work}/{name}", "w") as file:
        file.write("old")
with SandboxContext(config, runtime="builtin") as box:
    box.run_command("for f in a b c; do yes new | head -c 300000 >$f; done", check=True)
    changes, state = box.changes(), box.registry.store.path
def before_renaming_b(act):
    armed = [True]
    def hook(event, arguments):
        if event == "os.rename" and arguments[1] == "b" and armed and armed.pop():
            act()
    sys.addaudithook(hook)
"""
FINISH = """
changes.apply()
assert contents() == dict.fromkeys("abc", "new"), contents()
"""
FAULTS = {
    "full": """
with open(f"{work}/filler", "w") as file:
    file.write("x" * 600000)
try:
    changes.apply()
except FileError as error:
    assert (error.errno, error.applied) == (errno.ENOSPC, []), error
os.remove(f"{work}/filler")
assert contents() == dict.fromkeys("abc", "old"), contents()
""",
    "error": """
def fail():
    raise OSError(errno.EIO, "Input/output error")
before_renaming_b(fail)
try:
    changes.apply()
except FileError as error:
    assert error.applied == ["a"] and "'a'" in str(error), error
assert contents() == {"a": "new", "b": "old", "c": "old"}, contents()
""",
    "kill": """
if not (child := os.fork()):
    os.setsid()
    before_renaming_b(lambda: os.killpg(0, signal.SIGKILL))
    changes.aio._review.apply(changes.aio._choice(None), False, lambda paths: None)
assert os.waitpid(child, 0)[1] == signal.SIGKILL
with workspace_lock(work, state):
    assert contents() == {"a": "new", "b": "old", "c": "old"}, contents()
    assert not list(state.glob("applying/.fumehood-*"))
""",
}


@pytest.mark.parametrize(
    ("fault", "is_mounted"), [("full", True), ("error", False), ("kill", True), ("kill", False)]
)
def test_another_apply_finishes(tmp_path, fault, is_mounted):
    script = PRELUDE + FAULTS[fault] + FINISH
    command = [sys.executable, "-c", script, tmp_path]
    if is_mounted:
        mount = 'mount -t tmpfs -o size=1m none "$0" && exec "$@"'
        private = ["unshare", "-m" if os.geteuid() == 0 else "-Urm"]
        command = [*private, "sh", "-c", mount, tmp_path, *command]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
