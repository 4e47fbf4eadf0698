"""What a sandbox finds of an image's files, and images that are made of snapshots.

test_as_ordinary_user.py runs these again, with and without subordinate ids.
"""

import json
import shutil
import subprocess
import sys

import pytest

from fumehood import SandboxConfig, SandboxContext
from support.accounts import accounts_layer
from support.images import root_folder
from support.packing import layer, link, saved, stored_layers

AS_ROOT = {"user": "root", "filesystem": {"root": "overlay"}}


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    files = [(f"{folder}/own", b"image's\n") for folder in ("tmp", "var/tmp", "workspace")]
    lower = layer(*files, ("testbed/own", b"image's\n"), ("way", link("testbed")), ("old", b""))
    upper = layer(("way/new", b"new\n"), (".wh.old", b""))
    path = tmp_path_factory.mktemp("image") / "image.tar"
    return saved(path, [accounts_layer(), lower, upper], WorkingDir="/testbed", Env=["A=b"])


@pytest.fixture
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("FUMEHOOD_STATE_DIR", str(tmp_path / "state"))
    return tmp_path / "state"


def sh(box, script):
    return box.run_command(script, check=True).stdout


def fumehood(*words):
    return subprocess.run(
        [sys.executable, "-m", "fumehood", *words], capture_output=True, text=True
    )


def snapshot_of(script, **settings):
    config = SandboxConfig(runtime="builtin", policy=AS_ROOT, **settings)
    with SandboxContext(config) as box:
        sh(box, script)
        return box.snapshot("ready")


@pytest.mark.parametrize("preset", ["baseline", "restricted"])
def test_its_files_are_there_and_roots_secret_is_shut(open_builtin, image, preset):
    limits = [f"limits.{name}" for name in ("memory", "cpus", "processes")]
    box = open_builtin({"extends": preset, "enforcement": {"optional": limits}}, image=image)
    found = sh(box, "pwd; cat /tmp/own /var/tmp/own /workspace/own own new; test ! -e /old")
    assert found == "/testbed\n" + "image's\n" * 4 + "new\n"
    sh(box, "touch /tmp/made /var/tmp/made /workspace/made ~/made")
    assert "Permission denied" in box.run_command("cat /secret/flag").stderr
    assert sh(open_builtin(AS_ROOT, image=image), "cat /secret/flag") == "root's\n"


@pytest.mark.parametrize("kind", ["archive", "root folder"])
def test_a_snapshot_keeps_its_changes_to_etc(open_builtin, image, kind, tmp_path):
    if kind == "root folder":
        image = str(shutil.copytree(root_folder("busybox"), tmp_path / "root", symlinks=True))
    box = open_builtin(AS_ROOT, image=image)
    sh(box, "echo bob:x:7:7::/:/bin/sh >>/etc/passwd; echo 127.0.0.9 db >>/etc/hosts")
    user = open_builtin(snapshot=box.snapshot())
    assert sh(user, "id -un; id -u bob; tail -n1 /etc/hosts") == "sandbox\n7\n127.0.0.9 db\n"


def test_a_committed_image_outlives_its_snapshot_and_its_base(open_builtin, image, state, tmp_path):
    (tmp_path / "work").mkdir()
    fumehood("image", "import", image, "base")
    script = "echo made >/made; rm /testbed/own; echo work >work"
    policy = {**AS_ROOT, "filesystem": {"root": "overlay", "workspace": "overlay"}}
    config = SandboxConfig(
        runtime="builtin", policy=policy, image="base", workspace=tmp_path / "work"
    )
    with SandboxContext(config) as box:
        sh(box, script)
        snapshot = box.snapshot("ready")
    done = fumehood("image", "commit", "--json", "ready", "app:1")
    assert json.loads(done.stdout)["name"] == "docker.io/library/app:1", done.stderr
    assert "work, is not in the image" in done.stderr
    snapshot.remove()
    assert fumehood("image", "rm", "base").returncode == 0
    with SandboxContext(SandboxConfig(runtime="builtin", image="app:1")) as box:
        found = sh(box, f"echo $A; ls; cat /made; test ! -e {tmp_path}/work/work")
        assert found == "b\nnew\nmade\n"
        assert "Permission denied" in box.run_command("cat /secret/flag").stderr
    (listed,) = json.loads(fumehood("image", "ls", "--json").stdout)
    assert len(listed["config"]["rootfs"]["diff_ids"]) == 4


def test_a_snapshot_keeps_the_layers_of_a_removed_image(image, state):
    fumehood("image", "import", image, "base")
    snapshot = snapshot_of("true", image="base")
    assert fumehood("image", "rm", "base").returncode == 0
    with SandboxContext(SandboxConfig(runtime="builtin", snapshot="ready")) as box:
        assert sh(box, "cat own") == "image's\n"
    snapshot.remove()
    assert fumehood("gc").returncode == 0
    assert stored_layers(state) == []


def test_committing_a_snapshot_of_a_root_folder(state, tmp_path):
    root = shutil.copytree(root_folder("busybox"), tmp_path / "root", symlinks=True)
    snapshot_of("echo made >/made", image=str(root))
    assert fumehood("image", "commit", "ready", "app").returncode == 0
    shutil.rmtree(root)
    with SandboxContext(SandboxConfig(runtime="builtin", image="app")) as box:
        assert sh(box, "cat /made") == "made\n"
    assert "is gone. Fix: " in fumehood("image", "commit", "ready", "app").stderr


def test_a_snapshot_with_no_image_is_refused(state):
    snapshot_of("true")
    done = fumehood("image", "commit", "ready", "app")
    assert (done.returncode, "had no image" in done.stderr) == (125, True)
