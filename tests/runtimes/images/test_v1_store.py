"""Images that the last release stored. It wrote `v1-sample` itself."""

import fcntl
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fumehood import SandboxConfig, SandboxContext
from fumehood.runtimes.images import library
from fumehood.runtimes.images.errors import ImageError
from fumehood.runtimes.images.store import ImageStore
from support.images import root_folder
from support.packing import layer, saved

NAME = "localhost/old:1"


@pytest.fixture
def state(tmp_path, monkeypatch):
    (state := tmp_path / "state").mkdir(mode=0o700)
    shutil.copytree(Path(__file__).with_name("v1-sample"), state / "images/v1")
    monkeypatch.setenv("FUMEHOOD_STATE_DIR", str(state))
    return state


def roots(state):
    return list(state.glob("images/v1/roots/*"))


def ls(*words):
    argv = [sys.executable, "-m", "fumehood", "image", "ls", *words]
    return subprocess.run(argv, capture_output=True, text=True, check=True)


def test_it_runs_and_is_listed_as_having_lost_its_owners(state):
    shutil.copytree(root_folder("busybox"), roots(state)[0] / "root", True, dirs_exist_ok=True)
    (before,) = json.loads(ls("--json").stdout)
    assert (before["name"], before["has_owners"], before["working_dir"]) == (NAME, False, "/app")
    with SandboxContext(SandboxConfig(runtime="builtin", image=NAME)) as box:
        assert box.run_command("echo $A $PWD; cat version").stdout == "b=c /app\nold\n"
    (after,) = json.loads(ls("--json").stdout)
    assert {**after, "config": None} == {**before, "config": None}
    assert roots(state) == []
    listed = ls()
    assert listed.stdout.split()[-1] == "lost"
    assert "Pull or import them again" in listed.stderr


def test_storing_it_again_replaces_it(state, tmp_path):
    library.import_path(saved(tmp_path / "app.tar", [layer(("a", b""))]), NAME, state)
    assert [(e.name, e.has_owners) for e in ImageStore(state).entries()] == [(NAME, True)]
    assert roots(state) == []


def test_removal_spares_a_sandbox_of_that_release(state):
    in_use = os.open(roots(state)[0], os.O_RDONLY)
    fcntl.flock(in_use, fcntl.LOCK_SH)
    assert [entry.name for entry in library.remove(NAME, state)] == [NAME]
    assert (ImageStore(state).entries(), len(roots(state))) == ([], 1)
    os.close(in_use)
    subprocess.run([sys.executable, "-m", "fumehood", "gc"], check=True)
    assert roots(state) == []


def test_a_damaged_one_is_named_and_can_be_removed(state):
    (roots(state)[0] / "image.json").unlink()
    with pytest.raises(ImageError, match="is damaged"):
        library.acquire(NAME, state)
    library.remove(NAME, state)
    assert roots(state) == []
