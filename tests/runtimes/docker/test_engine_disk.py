"""Snapshots and forks on engines, where the files travel through the guest."""

import json
import os
import subprocess
from pathlib import Path

import psutil
import pytest

from fumehood import PIPE, Policy, SandboxConfig, SandboxContext, StartError, StoppedSandbox
from fumehood.runtimes.docker import snapshot_images
from fumehood.state.folder import open_store
from fumehood.state.registry import sandboxes
from support import eventually, images, random_trees
from support.programs import is_alive, reported
from support.trees import on_host

only_docker = pytest.mark.parametrize("target", ["docker"])
local_engines = pytest.mark.parametrize("target", ["docker", "podman"])

ROOT = {"user": "root", "filesystem": {"root": "overlay", "workspace": "overlay"}}
TREES = ["python3", "-S", "-c", Path(random_trees.__file__).read_text()]
# Each number goes to one file and then the other, and those lie in different volumes.
WRITER = "n=0; while :; do n=$((n+1)); echo $n >>/tmp/first; echo $n >>second; done"


def sh(box, command):
    return box.run_command(command, check=True).stdout


@pytest.mark.parametrize(("target", "folder"), [("docker", "/opt/tree"), ("podman", "tree")])
def test_a_fork_of_a_random_tree_equals_its_source(open_box, engine, folder, tmp_path):
    box = open_box(ROOT, image=engine.image("debian"), workspace=tmp_path)
    for seed in os.environ.get("FUMEHOOD_TEST_SEEDS", "1").split(","):
        changer = box.spawn([*TREES, "change", folder, seed], stdin=PIPE, env={"CAN_OWN": "yes"})
        sh(box, ": >/tmp/first; : >second")
        writer = box.spawn(WRITER)
        for turn in range(6):
            changer.write(f"{turn}\n")
            changer.wait_for_output(f"done {turn}")
            saved = box.snapshot()
        tree = json.loads(sh(box, [*TREES, "describe", folder]))
        assert writer.status == "running"
        box.restore(saved)
        assert json.loads(sh(box, [*TREES, "describe", folder])) == tree
        first, second = map(int, sh(box, "wc -l </tmp/first; wc -l <second").split())
        assert first > 0
        assert first - second in (0, 1)


@local_engines
def test_root_prepares_and_the_default_user_runs_on_a_read_only_root(open_box, engine, monkeypatch):
    box = open_box(ROOT)
    sh(box, "rm /bin/vi /etc/group; rm -r /home; mkdir -p /home /opt/app; echo v >/opt/app/v")
    sh(box, "echo flag >/tmp/flag; chmod 600 /tmp/flag; echo t >/tmp/t")
    ready, look = box.snapshot(), "cat /opt/app/v /tmp/t; test ! -e /bin/vi"
    box.close()

    later = open_box(snapshot=ready, image=None)
    assert sh(later, look) == "v\nt\n"
    assert "denied" in later.run_command("cat /tmp/flag").stderr
    assert "Read-only" in later.run_command("touch /opt/app/w").stderr
    later.close()

    with pytest.raises(StartError, match=r'tmp/(flag|t).*filesystem.scratch = "disk"'):
        open_box("restricted", snapshot=ready, image=None).start()
    with monkeypatch.context() as as_in_a_pod:  # where no image can be made
        as_in_a_pod.setattr(snapshot_images, "_guest_can_fill", lambda *_: True)
        with pytest.raises(StartError, match=r"has changed '/\w+.*read-only root. Fix"):
            open_box(snapshot=ready, image=None).start()

    ours = {"label": "fumehood.layer"}
    reported("gc")
    assert engine.api.images(filters=ours)
    ready.remove()
    reported("gc")
    assert not engine.api.images(filters=ours)


@local_engines
def test_scratch_shows_the_images_files_with_their_owners(open_box, engine, tmp_path):
    subprocess.run(["cp", "-a", f"{images.root_folder('busybox')}/.", tmp_path], check=True)
    for name, mode in (("tmp/a", 0o644), ("workspace/b", 0o644), ("var/tmp/flag", 0o600)):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).parent.chmod(0o755)
        (tmp_path / name).write_text(f"{name}\n")
        (tmp_path / name).chmod(mode)
    engine.import_folder(tmp_path, "localhost/with-files:1")
    box = open_box(image="localhost/with-files:1")
    assert sh(box, "cat /tmp/a b; touch /tmp/n /var/tmp/n ~/n n; rm b") == "tmp/a\nworkspace/b\n"
    assert "denied" in box.run_command("cat /var/tmp/flag").stderr

    snapshot = box.snapshot()
    engine.api.tag(engine.image("noshell"), "localhost/with-files", "1")  # the name moves on
    box.restore(snapshot)
    assert sh(box, "cat /tmp/a; ls") == "tmp/a\nn\n"

    box.close()
    for image in engine.api.images(filters={"dangling": True}):
        engine.api.remove_image(image["Id"])
    with pytest.raises(StartError, match=r"made on the image 'localhost/with-files:1'.*Fix"):
        open_box(snapshot=snapshot, image=None).start()


@local_engines
def test_mounts_behind_links_and_closed_folders(open_box, engine, tmp_path):
    (root := tmp_path / "root").mkdir()
    (work := tmp_path / "work").mkdir()
    on_host(root, f"cp -a {images.root_folder('busybox')}/. .; rm -rf home tmp; mkdir -p var/home")
    on_host(root, "mkdir -m 1777 real; mkdir -m 700 shut; ln -s var/home home; ln -s /real tmp")
    engine.import_folder(root, "localhost/linked:1", ["VOLUME /shut/data"])
    box = open_box(
        {"filesystem": {"workspace": "overlay"}}, image="localhost/linked:1", workspace=work
    )
    sh(box, "echo h >~/h; echo t >/tmp/t; echo w >w")
    box.restore(box.snapshot())
    assert sh(box, "cat ~/h /tmp/t w") == "h\nt\nw\n"


@only_docker
def test_files_on_disk_are_not_memory(open_box):
    write = "dd if=/dev/zero of=$HOME/big bs=1M count=96 conv=fsync"
    limits = {"memory": "64MiB", "scratch": "256MiB"}
    box = open_box({"limits": limits})
    assert box.enforcement["limits.memory"].enforced
    sh(box, f"{write} && dd if=/dev/zero of=/dev/null bs=40M count=1")
    in_memory = open_box({"limits": limits, "filesystem": {"scratch": "memory"}})
    assert "cut to half" in in_memory.enforcement["limits.scratch"].detail
    assert "No space" in in_memory.run_command(write).stderr


@pytest.mark.parametrize("target", ["remote"])
def test_closed_files_are_saved_and_stay_closed(open_box):
    box, look = open_box(), "stat -c %a d; chmod 700 d; stat -c %a d/f; chmod 600 d/f; cat d/g"
    sh(box, "mkdir d; echo own >d/f; ln d/f d/g; chmod 0 d/f d")
    with box.fork() as other:
        assert sh(other, look) == sh(box, look) == "0\n0\nown\n"


@only_docker
def test_a_shell_does_not_see_its_job_held(open_box, engine):
    box = open_box(image=engine.image("debian"))
    shell = box.open_shell()
    shell.run("mkfifo /tmp/go; sleep 600 & kill -STOP $!")
    script = "set -m; sh -c 'echo ready; read line </tmp/go'; echo code $?"
    job = box.spawn(["bash", "-c", script])
    job.wait_for_output("ready")
    for _ in range(10):
        box.snapshot()
    sh(box, "echo >/tmp/go")
    assert job.wait(20).stdout == "ready\ncode 0\n"
    assert "T" in shell.run("cut -d' ' -f3 /proc/$!/stat").stdout  # and what was stopped, stays so


@pytest.mark.parametrize(
    ("target", "ending"), [("docker", "keeper"), ("podman", "container"), ("remote", "stop")]
)
def test_a_detached_sandbox_keeps_its_files(target_settings, engine, ending, tmp_path, monkeypatch):
    monkeypatch.setenv("FUMEHOOD_STATE_DIR", str(tmp_path / "state"))
    (work := tmp_path / "work").mkdir()
    (work / "old").touch()
    config = SandboxConfig(policy=Policy(**ROOT), workspace=work, **target_settings)
    box = SandboxContext.create("dev", config, idle_timeout=120)
    sh(box, "rm old /bin/vi; echo w >new; echo t >/tmp/t; echo r >/etc/r")
    (record,) = sandboxes.select(open_store(tmp_path / "state").db)
    keeper = psutil.Process(int(record.holder.split()[3]))
    {
        "keeper": keeper.kill,
        "container": lambda: engine.api.kill(f"fumehood-{record.site}"),
        "stop": box.stop,
    }[ending]()
    eventually(lambda: not is_alive(keeper))

    stopped = StoppedSandbox.get("dev")
    assert not stopped.loss
    with stopped.start() as again:
        assert sh(again, "ls; cat new /tmp/t /etc/r; test ! -e /bin/vi") == "new\nw\nt\nr\n"
        assert again.changes().deleted == ["old"]
        again.remove(discard=True)
    assert not engine.leftovers()


@only_docker
def test_an_images_folder_is_reviewed_and_the_root_is_bounded(open_box):
    box = open_box({**ROOT, "limits": {"scratch": "8MiB"}})
    sh(box, "echo more >>/etc/passwd; rm /etc/group; echo new >/etc/new")
    changes = box.changes(path="/etc")
    assert (changes.added, changes.modified, changes.deleted) == (["new"], ["passwd"], ["group"])
    filler = box.run_command("dd if=/dev/zero of=/big bs=1M count=32; sleep 20")
    assert (filler.reason, filler.blocked[0].setting) == ("out_of_disk", "limits.scratch")
