"""The machine reboots under a new name, or the state folder goes."""

import shutil
import subprocess

import psutil
import pytest

from fumehood import SandboxClosedError, SandboxConfig, SandboxContext
from fumehood.base.rpc.protocol import socket_path
from fumehood.state.folder import open_store
from fumehood.state.registry import sandboxes
from support import eventually
from support.programs import fumehood, is_alive, reported, traces


def rewrite_holder(store, holder):
    for table in ("sandboxes", "processes"):
        store.db.write(lambda db: db.execute(f"UPDATE {table} SET holder = ?", (holder,)))  # noqa: B023


def test_after_a_reboot_under_a_new_host_name(state_dir):
    store, process = open_store(state_dir), SandboxContext.create("old").spawn("sleep 600")
    (record,) = sandboxes.select(store.db)
    keeper = psutil.Process(reported("ls")[0]["holder_pid"])
    keeper.kill()
    eventually(lambda: not is_alive(keeper))
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        _, _, namespace, _, started = record.holder.split(" ")
        holder = f"old-name an-earlier-boot {namespace} {bystander.pid} {started}"
        socket_path(state_dir, record.holder).rename(socket_path(state_dir, holder))
        rewrite_holder(store, holder)
        (listed,) = reported("ls")
        assert (listed["status"], listed["holder_pid"]) == ("elsewhere", None)
        assert reported("gc")["cleared"] == []  # it could as well be another machine's
        for words in (["gc"], ["wait", process.pid], ["kill", process.pid], ["exec", "old", "id"]):
            said = fumehood(*words, timeout=20).stderr
            assert "`fumehood rm old`" in said
            assert str(bystander.pid) not in said
        assert fumehood("rm", "old").returncode == 0
        assert bystander.poll() is None
    assert (process.status, traces(state_dir, [record.id])) == ("abandoned", [])
    assert SandboxContext.create("old").run_command("true").ok


def test_a_keeper_in_another_container_is_used_and_removed_through_its_socket(state_dir):
    store, box = open_store(state_dir), SandboxContext.create("beside")
    (record,) = sandboxes.select(store.db)
    host, boot, _, pid, started = record.holder.split(" ")
    holder = f"{host} {boot} another-namespace {pid} {started}"
    socket_path(state_dir, holder).symlink_to(socket_path(state_dir, record.holder))
    rewrite_holder(store, holder)
    assert fumehood("gc").stderr == ""
    assert fumehood("exec", "beside", "true").returncode == 0
    assert fumehood("rm", "beside").returncode == 0
    with pytest.raises(SandboxClosedError):
        box.run_command("true")


def test_keepers_end_when_their_state_folder_is_deleted_or_replaced(
    tmp_path, target, target_settings, request
):
    started, ids = [], []
    for name in ("deleted", "replaced"):
        config = SandboxConfig(state_dir=tmp_path / name, **target_settings)
        box = SandboxContext.create(name, config, idle_timeout=60)
        box.spawn("while sleep .1; do echo on; done", timeout=60)
        (record,) = sandboxes.select(open_store(tmp_path / name).db)
        keeper = psutil.Process(int(record.holder.split(" ")[3]))
        started += [keeper, *keeper.children(recursive=True)]
        ids.append(record.id)
        (tmp_path / name).rename(tmp_path / "going")
        shutil.rmtree(tmp_path / "going")
    assert sandboxes.select(open_store(tmp_path / "replaced").db) == []
    eventually(lambda: not any(map(is_alive, started)))
    assert not (tmp_path / "deleted").exists()
    assert traces(tmp_path / "replaced", ids) == []
    if (runtime := target.partition("-")[0]) in ("docker", "podman"):
        assert request.getfixturevalue(f"{runtime}_engine").leftovers() == []
