"""The basic calls, on every runtime. tests/sandbox/snapshots has the rest."""

import pytest

from fumehood import SandboxConfig, SandboxContext
from support.trees import on_host

OVERLAY = {"filesystem": {"workspace": "overlay"}}
SHOW = "for f in ~/h /tmp/t kept gone new; do cat $f 2>/dev/null || echo -; done; readlink l"


def sh(box, command):
    return box.run_command(command, check=True).stdout.split()


def test_a_snapshot_is_forked_restored_and_started_from(open_box, target_settings, tmp_path):
    on_host(tmp_path, "echo kept >kept; echo gone >gone")
    box = open_box(OVERLAY, workspace=tmp_path)
    sh(box, "echo h >~/h; echo t >/tmp/t; rm gone; echo new >new; ln -s kept l")
    running, saved = box.spawn("sleep 600"), ["h", "t", "kept", "-", "new", "kept"]
    ready = box.snapshot()
    assert running.status == "running"

    sh(box, "rm ~/h kept; echo later >/tmp/t; echo back >gone")
    with box.fork() as other:
        assert sh(other, SHOW) == ["-", "later", "-", "back", "new", "kept"]
        sh(other, "echo fork >new")
    assert sh(box, "cat new") == ["new"]

    box.restore(ready)
    assert running.wait(20).reason == "restored"
    assert sh(box, SHOW) == saved
    box.close()

    on_host(tmp_path, "echo edited >kept")
    with SandboxContext(SandboxConfig(snapshot=ready, runtime=target_settings["runtime"])) as later:
        later.start()
        ready.remove()
        assert sh(later, SHOW) == saved
        changes = later.changes()
        assert (changes.added, changes.modified, changes.deleted) == (["l", "new"], [], ["gone"])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["gone", "kept"]


def test_a_sandbox_with_no_workspace_keeps_its_working_folder(box):
    sh(box, "mkdir d; echo a >d/a; chmod 750 d; chmod 604 d/a")
    with box.fork() as other:
        assert [other.files.stat(name).mode & 0o777 for name in ("d", "d/a")] == [0o750, 0o604]
        sh(other, "echo b >>d/a")
        with other.fork() as third:
            assert sh(third, "cat d/a") == ["a", "b"]


@pytest.mark.not_on("runc", "crun", "podman", "busybox", reason="the others stand for them")
def test_a_fork_of_a_writable_root_has_its_modes_and_times(open_box):
    box = open_box({"user": "root", "filesystem": {"root": "overlay"}})
    look = "find /made -type f -printf '%p %m %G %T@\\n'"
    sh(box, "mkdir /made; cd /made; echo a >a; ln a b; chgrp 5 b; echo c >c; chmod 1777 c")
    with box.fork() as other:
        assert sorted(sh(other, look)) == sorted(sh(box, look))
