"""However a sandbox ends, its files or its unapplied work can still be had."""

import os
import re
import signal
import subprocess

import psutil
import pytest

from fumehood import (
    SandboxClosedError,
    SandboxConfig,
    SandboxContext,
    StoppedSandbox,
    UsageError,
)
from fumehood.state.folder import open_store
from fumehood.state.registry import sandboxes
from support import eventually
from support.hosts import PROGRAM
from support.programs import fumehood, is_alive, reported
from support.projects import RESTRICTED

ON_DISK = {"extends": "baseline", "filesystem": {"workspace": "overlay"}}
WRITE = "echo new >new; rm old; echo own >~/own"
READ = "ls; cat ~/own"
anywhere = pytest.mark.parametrize("policy", [ON_DISK, RESTRICTED], ids=["disk", "memory"])


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/old").write_text("old\n")
    return tmp_path / "work"


def worked_in(work, policy=ON_DISK, idle_timeout=600, **settings):
    config = SandboxConfig(policy=policy, workspace=work, **settings)
    box = SandboxContext.create("dev", config, idle_timeout=idle_timeout)
    assert box.run_command(WRITE).ok
    return box


def keeper(state_dir):
    (record,) = sandboxes.select(open_store(state_dir).db, "name = 'dev'")
    return psutil.Process(int(record.holder.split()[3]))


def end_keeper(state_dir, number):
    (process := keeper(state_dir)).send_signal(number)
    eventually(lambda: not is_alive(process))


def started_again(key="dev", **how):
    with StoppedSandbox.get(key).start(**how) as box:
        output = box.run_command(READ).stdout.split()
        box.remove(discard=True)
    return output


@pytest.mark.not_on("crun", "podman", reason="runc and Docker stand for them")
def test_it_goes_on_after_a_stop(state_dir, work, target_settings):
    worked_in(work, **target_settings).stop()
    assert started_again() == ["new", "own"]
    assert (os.listdir(work), StoppedSandbox.list()) == (["old"], [])


@anywhere
@pytest.mark.parametrize("how", ["idle", "signal", "remove"])
def test_unapplied_work_can_still_be_applied(state_dir, work, policy, how):
    box = worked_in(work, policy, idle_timeout=1 if how == "idle" else 600)
    if how == "signal":
        end_keeper(state_dir, signal.SIGTERM)
    elif how == "remove":
        box.remove()
    eventually(lambda: not sandboxes.select(open_store(state_dir).db))
    found = StoppedSandbox.get("dev")
    assert (found.status, found.loss) == ("removed" if how == "remove" else "stopped", None)
    found.changes().apply()
    assert os.listdir(work) == ["new"]
    assert not found.changes()
    found.remove(discard=how == "remove")
    assert StoppedSandbox.list() == []


def test_the_commands_say_what_to_do(state_dir, work):
    worked_in(work)
    assert fumehood("stop", "dev").stdout == "dev\n"
    (listed,) = reported("ls")
    assert (listed["name"], listed["status"]) == ("dev", "stopped")
    assert "`fumehood start dev`" in fumehood("exec", "dev", "true").stderr
    assert listed["id"] in fumehood("create", "--name", "dev", "--no-workspace").stderr
    assert "--name NAME" in fumehood("start", listed["id"]).stderr
    assert fumehood("start", listed["id"], "--name", "old").stdout == "old\n"
    (kept,) = re.findall(r"`fumehood apply (\w+)`", fumehood("rm", "dev", "old").stderr)
    assert (reported("ls"), [each["id"] for each in reported("ls", "--all")]) == ([], [kept])
    assert "--discard" in fumehood("rm", kept).stderr
    assert "+new" in fumehood("diff", kept).stdout
    assert fumehood("fork", kept, "copy").returncode == 0
    assert fumehood("rm", "--discard", kept, "copy").returncode == 0
    assert reported("ls", "--all") == []


def test_values_are_not_stored_but_taken_anew(state_dir, tmp_path, monkeypatch):
    policy = tmp_path / "policy.toml"
    policy.write_text('[environment]\npass = ["PASSED"]\nset = { FILED = "value-in-file" }\n')
    monkeypatch.setenv("PASSED", "value-before")
    options = ("--policy", str(policy), "-e", "GIVEN=value-given", "--no-workspace")
    assert fumehood("create", "--name", "dev", *options).returncode == 0
    SandboxContext.connect("dev").stop()
    search = ["grep", "-rlE", "value-(in-file|before|given)", state_dir]
    assert subprocess.run(search, capture_output=True).stdout == b""
    monkeypatch.setenv("PASSED", "after")
    monkeypatch.setenv("GIVEN", "unrelated")
    with pytest.raises(UsageError, match="had GIVEN set"):
        StoppedSandbox.get("dev").start()
    with StoppedSandbox.get("dev").start(env={"GIVEN": "again"}) as box:
        assert box.run_command("echo $PASSED $FILED $GIVEN").stdout == "after value-in-file again\n"
        box.remove()


def test_a_killed_keepers_files_are_rescued_only_when_asked_for(state_dir, work):
    box = worked_in(work)
    taken = box.snapshot()
    box.restore(taken)
    box.changes().apply(["new"])
    assert box.run_command("echo later >later").ok
    end_keeper(state_dir, signal.SIGKILL)
    with pytest.raises(SandboxClosedError, match="fumehood start dev"):
        SandboxContext.connect("dev")
    with SandboxContext() as unrelated:
        unrelated.start()
    assert len(os.listdir(state_dir / "sandboxes")) == 1
    changes = StoppedSandbox.get("dev").changes()
    assert (changes.added, changes.deleted) == (["later"], ["old"])
    assert os.listdir(state_dir / "sandboxes") == []
    assert started_again() == ["later", "new", "own"]


@pytest.mark.parametrize(
    ("policy", "loss", "files"),
    [(ON_DISK, "may be missing", ["new", "own"]), (RESTRICTED, "is lost", ["old"])],
    ids=["disk", "memory"],
)
def test_a_reboot_stops_it_and_the_loss_is_told(state_dir, work, caplog, policy, loss, files):
    worked_in(work, policy)
    end_keeper(state_dir, signal.SIGKILL)
    (record,) = sandboxes.select((store := open_store(state_dir)).db)
    earlier = record.holder.replace(record.holder.split()[1], "an-earlier-boot")
    store.db.write(lambda db: db.execute("UPDATE sandboxes SET holder = ?", (earlier,)))
    assert reported("ls")[0]["status"] == "stopped"
    assert started_again() == files
    assert loss in caplog.text


def test_each_is_kept_for_its_own_retention(state_dir, work, monkeypatch):
    worked_in(work, keep_for=0.01).stop()
    monkeypatch.setenv("FUMEHOOD_KEEP_STOPPED_FOR", "1ms")
    worked_in(work).stop()
    monkeypatch.setenv("FUMEHOOD_KEEP_FOR", "1ms")
    first, _ = StoppedSandbox.list()
    assert fumehood("gc").returncode == 0
    assert [each.id for each in StoppedSandbox.list()] == [first.id]
    first.remove()
    assert fumehood("gc").returncode == 0
    assert StoppedSandbox.list() == []


def test_a_shells_or_a_runs_own_overlay(state_dir, work):
    options = ("--overlay", "--workspace", str(work))
    assert "fumehood apply" not in fumehood("run", *options, "-c", "touch old /tmp/x").stderr
    command = [*PROGRAM, "shell", *options]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as shell:
        print("touch first; echo", file=shell.stdin, flush=True)
        shell.stdout.readline()
        (listed,) = reported("ls")
        assert reported("apply", listed["id"])["applied"] == ["first"]
        said = shell.communicate("touch second\n", timeout=60)[1]
    assert f"`fumehood apply {listed['id']}`" in said
    assert reported("apply", listed["id"])["applied"] == ["second"]
