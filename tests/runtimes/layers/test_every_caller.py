"""The scenarios of support/layer_scenarios.py, as root and as both kinds of ordinary user."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import fumehood.policies
import fumehood.runtimes
import support
from fumehood.runtimes.layers.trees import remove_tree

USER = 65534  # newuidmap serves only a user that has a name
SCENARIOS = [
    "random_trees",
    "mapped_and_quick_writes",
    "owners_and_marks",
    "deep_trees",
    "unreadable_host_files",
    "kills",
]


@pytest.fixture(scope="module")
def library():
    """What the scenarios import, where any user's Python can read it."""
    with tempfile.TemporaryDirectory() as folder:
        for package in (fumehood.policies, fumehood.runtimes):
            shutil.copytree(package.__path__[0], f"{folder}/{package.__name__.replace('.', '/')}")
        Path(folder, "support").mkdir()
        for name in ("layer_scenarios.py", "overlays.py"):
            shutil.copy(Path(support.__path__[0], name), f"{folder}/support")
        subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
        yield folder


@pytest.fixture
def home():
    folder = tempfile.mkdtemp()
    yield folder
    remove_tree(folder)


@pytest.mark.parametrize("kind", ["foreign", "subordinate", "single"])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario(library, home, scenario, kind):
    command = [sys.executable, "-m", "support.layer_scenarios", scenario, kind, home]
    if os.geteuid() != 0:
        if kind != "single":
            pytest.skip("needs root")
    elif kind != "foreign":
        os.chown(home, USER, USER)
        Path(home, "ids").write_text(f"{USER}:3000000:65536\n" * (kind == "subordinate"))
        script = (
            "mount --bind ids /etc/subuid; mount --bind ids /etc/subgid; "
            f'exec setpriv --reuid {USER} --regid {USER} --clear-groups /usr/bin/python3 "$@"'
        )
        command = ["unshare", "--mount", "sh", "-ec", script, *command]
    env = {"PYTHONPATH": library, "PATH": "/usr/bin:/bin:/usr/sbin:/sbin"}
    env |= {name: value for name, value in os.environ.items() if name == "FUMEHOOD_TEST_SEEDS"}
    done = subprocess.run(command, cwd=home, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_awkward_file_systems(library, home):
    kind, user = ("foreign", []) if os.geteuid() == 0 else ("single", ["--map-root-user"])
    command = [sys.executable, "-m", "support.layer_scenarios", "awkward_file_systems", kind, home]
    env = {**os.environ, "PYTHONPATH": library}
    done = subprocess.run(["unshare", "--mount", *user, *command], env=env, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
