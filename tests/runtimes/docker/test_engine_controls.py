"""The policy reaches the container, and the report tells what became of it."""

import os
import subprocess
import sys
import threading

import pytest

from fumehood import EnforcementError, StartError

local = pytest.mark.parametrize("target", ["docker", "podman"])
remote = pytest.mark.parametrize("target", ["remote"])


def test_the_strictest_policy_holds_by_the_kernels_account(open_box):
    box = open_box("restricted")
    assert box.enforcement.not_enforced == ()
    status = box.run_command("cat /proc/self/status").stdout
    for line in ("CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2", "Uid:\t1000"):
        assert line in status
    assert box.run_command("ls /sys/class/net").stdout == "lo\n"
    assert box.run_command("cat /proc/keys /proc/timer_list").stdout == ""
    limits = "cd /sys/fs/cgroup; cat memory/memory.limit_in_bytes pids/pids.max memory.max pids.max"
    assert box.run_command(limits).stdout.split() == [str(1 << 30), "512"]
    sizes = box.run_command("stat -f -c '%b %S' /tmp /var/tmp /dev/shm ~ .").stdout.splitlines()
    assert 480 << 20 < sum(int(s.split()[0]) * int(s.split()[1]) for s in sizes) <= 512 << 20
    assert box.stats().memory_bytes > 0


@local
@pytest.mark.parametrize("has_selinux", [False, True])
def test_no_host_file_is_relabelled_for_selinux(open_box, engine, monkeypatch, has_selinux):
    """The engine is real, and only its word that SELinux is on is not."""
    mocked = property(lambda _: has_selinux, lambda *_: None)
    monkeypatch.setattr("fumehood.runtimes.docker.engine.Engine.has_selinux", mocked, raising=False)
    assert ("SELinux" in open_box().enforcement["namespaces"].detail) == has_selinux
    (name,) = (n for n in engine.leftovers() if n.count("-") == 1)
    settings = engine.api.inspect_container(name)["HostConfig"]
    assert ("label=disable" in settings["SecurityOpt"]) == has_selinux
    if engine.kind == "docker":
        assert "/sys/devices/system/cpu/cpu0/thermal_throttle" in settings["MaskedPaths"]


def test_every_byte_crosses_the_stream_and_no_log_keeps_it(box, engine):
    data = b"canary-in-the-stream" + bytes(range(256)) * 4096 + b"\x10\x11"
    assert box.run_command("cat", stdin=data).stdout_bytes == data
    (name,) = (n for n in engine.leftovers() if n.count("-") == 1)
    assert engine.api.inspect_container(name)["HostConfig"]["LogConfig"]["Type"] == "none"
    logs = (engine.folder / "log", *engine.folder.glob("data/*containers/**/*.log"))
    assert not any(b"canary-in" in log.read_bytes() for log in logs)


@local
def test_commands_stand_in_for_the_owner_of_a_mounted_workspace(open_box, tmp_path):
    read_only = {"filesystem": {"workspace": "read-only"}}
    user = open_box(read_only, workspace=tmp_path).enforcement["user"]
    assert (user.enforced, "uid 0" in user.detail) == (False, True)
    with pytest.raises(EnforcementError, match="user: commands are uid 0"):
        open_box({"extends": "restricted", **read_only}, workspace=tmp_path).start()
    os.chown(tmp_path, 1234, 1235)
    box = open_box(read_only, workspace=tmp_path)
    assert box.enforcement["user"].enforced
    assert box.run_command("ls; touch ~/f; id -u; whoami", check=True).stdout == "1234\nsandbox\n"


@local
@pytest.mark.parametrize("owner", [(0, 0), (1234, 1235)])
def test_commands_keep_their_own_ids_in_a_copy(open_box, tmp_path, owner):
    os.chown(tmp_path, *owner)
    strict = {"extends": "restricted", "filesystem": {"workspace": "read-write"}}
    box = open_box(strict, workspace=tmp_path)
    assert box.enforcement["user"].enforced
    assert box.run_command("touch f ~/f; id -u; whoami", check=True).stdout == "1000\nsandbox\n"
    assert ((tmp_path / "f").stat().st_uid, (tmp_path / "f").stat().st_gid) == owner


@local
@pytest.mark.parametrize("mode", ["read-write", "read-only"])
def test_hidden_paths_of_a_copied_or_mounted_workspace(open_box, tmp_path, mode):
    (tmp_path / "a/d").mkdir(parents=True)
    for name in ("a/key", "a/d/key"):
        (tmp_path / name).write_text("secret")
    look = "cat a/key a/d/key; mv a b; cat b/key b/d/key"
    box = open_box(
        {"filesystem": {"workspace": mode, "hide": ["a/key", "a/d"]}}, workspace=tmp_path
    )
    assert [box.run_command(look).stdout for _ in range(2)] == ["", ""]
    box.close()
    assert [(tmp_path / name).read_text() for name in ("a/key", "a/d/key")] == ["secret"] * 2
    shown = open_box({"filesystem": {"workspace": mode}}, workspace=tmp_path)
    assert shown.run_command("cat a/key a/d/key").stdout == "secret" * 2


@local
def test_a_writable_folder_inside_an_overlay(open_box, tmp_path):
    (tmp_path / "a/out").mkdir(parents=True)
    (tmp_path / "a/f").write_text("old")
    os.chown(tmp_path / "a/out", 1234, 1234)
    box = open_box({"filesystem": {"workspace": "overlay", "write": ["a/out"]}}, workspace=tmp_path)
    box.run_command("cp a/f a/out/f; echo new >a/f", check=True)
    assert [(tmp_path / name).read_text() for name in ("a/f", "a/out/f")] == ["old", "old"]
    assert box.changes().modified == ["a/f"]


@pytest.mark.parametrize("target", ["podman"])
def test_a_name_cannot_add_options_to_a_podman_mount(open_box, tmp_path):
    (tmp_path / "a,ro=false").mkdir()
    with pytest.raises(StartError, match="comma"):
        open_box(workspace=tmp_path / "a,ro=false").start()


@remote
def test_a_remote_workspace_is_copied_and_its_changes_come_back(open_box, tmp_path, caplog):
    (tmp_path / "f").write_text("a\n")
    box = open_box(workspace=tmp_path)
    assert "a copy in scratch: edits cross" in box.enforcement["filesystem.workspace"].detail
    box.run_command("echo b >>f", check=True)
    assert (tmp_path / "f").read_text() == "a\nb\n"
    assert "lost" not in caplog.text
    assert box.changes().modified == ["f"]
    box.changes().apply()  # has nothing left to do
    assert (tmp_path / "f").read_text() == "a\nb\n"


@remote
def test_what_a_remote_engine_cannot_show_is_refused(open_box, tmp_path):
    with pytest.raises(StartError, match="cannot be shown"):
        open_box({"filesystem": {"read": [str(tmp_path)]}}).start()
    with pytest.raises(StartError, match="cannot be read-only"):
        open_box({"filesystem": {"workspace": "read-only"}}, workspace=tmp_path).start()


@remote
def test_root_inside_cannot_change_the_guest(open_box):
    assert "Read-only" in open_box("privileged").run_command("rm -f /.fumehood/guest").stderr


@local
def test_an_engine_that_does_not_see_our_files_is_treated_as_remote(
    open_box, engine, tmp_path, monkeypatch
):
    """As behind a forwarded socket: the state folder is not there for the engine."""
    (state := tmp_path / "state").mkdir()
    (work := tmp_path / "work").mkdir()
    (tmp_path / "s").symlink_to(engine.folder / "engine.sock")
    monkeypatch.setenv(*engine.variables(), f"unix://{tmp_path}/s")
    cover = ["nsenter", "-m", "-t", str(engine.mounts_pid), "mount", "-t", "tmpfs", "none", state]
    subprocess.run(cover, check=True)
    box = open_box({"enforcement": {"optional": ["seccomp"]}}, workspace=work, state_dir=state)
    box.run_command("touch f", check=True)
    assert "a copy in scratch" in box.enforcement["filesystem.workspace"].detail
    assert os.listdir(work) == ["f"]
    assert box.enforcement["seccomp"].enforced == (engine.kind == "docker")
    box.close()


@pytest.mark.parametrize("target", ["docker"])
def test_sandboxes_share_one_thread(open_box):
    for _ in range(3):
        assert open_box().run_command("true").ok
    assert [t.name for t in threading.enumerate()].count("fumehood-relay") == 1


@remote
def test_the_command_line_brings_writes_back(target_settings, tmp_path):
    where = [f"--{name}={value}" for name, value in target_settings.items()]
    command = [sys.executable, "-m", "fumehood", "run", *where, "touch", "f"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, os.listdir(tmp_path)) == (0, ["f"]), done.stderr
    assert "another machine" not in done.stderr
