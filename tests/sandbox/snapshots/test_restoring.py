"""What a restore ends, and what it keeps."""

import json
import shutil
import urllib.request

import pytest

from fumehood import ProcessEndedError, SandboxContext, StartError, UsageError
from support import eventually, images
from support.programs import fumehood, reported, traces


def sh(box, command):
    return box.run_command(command, check=True).stdout.strip()


@pytest.fixture(params=["own", "detached"])
def either(request, open_builtin):
    with open_builtin() if request.param == "own" else SandboxContext.create("dev") as box:
        yield box


def test_what_runs_ends_and_the_rest_goes_on(either):
    box, serve = either, "exec python3 -m http.server 8000"
    earlier = box.run_command("echo one >page; echo said")
    ready = box.snapshot()
    sh(box, "echo two >page")
    heard = []
    server, shell = box.spawn(serve), box.open_shell()
    followed = box.spawn("echo early; touch began; sleep 600", on_output=heard.append)
    busy = box.open_shell()
    assert busy.run("read line").reason == "waiting_for_input"
    server.wait_for_output("Serving")
    eventually(lambda: box.run_command("test -e began").ok)
    forward = box.forward(8000)
    assert urllib.request.urlopen(f"{forward.url}/page").read() == b"two\n"

    assert box.restore(ready.id) == ready
    for process in (server, followed, box.process(shell.pid), box.process(busy.pid)):
        result = process.wait(20)
        assert (result.reason, result.exit_code, process.status) == ("restored", 130, "cancelled")
    assert "".join(chunk.text for chunk in heard) == "early\n"
    with pytest.raises(ProcessEndedError, match="restored"):
        shell.run("true")
    assert box.process(earlier.pid).wait().stdout == "said\n"
    assert box.open_shell().run("cat page").stdout.strip() == "one"
    box.spawn(serve).wait_for_output("Serving")
    assert urllib.request.urlopen(f"{forward.url}/page").read() == b"one\n"


def test_other_programs_keep_their_sandbox(state_dir):
    box = SandboxContext.create("dev")
    before = box.run_command("echo one >n")
    (listed,) = reported("ls")
    ready = reported("snapshot", "create", "dev", "ready")
    sites = {listed["id"]}
    for _ in range(2):
        sh(box, "echo two >n")
        assert reported("restore", "dev", "ready") == {"name": "dev", "snapshot": ready}
        assert sh(box, "cat n") == "one"
        sites.update(path.name for path in (state_dir / "sandboxes").iterdir())
    assert [(each["name"], each["id"]) for each in reported("ls")] == [("dev", listed["id"])]
    assert SandboxContext.connect("dev").process(before.pid).wait().ok

    forked = reported("fork", "dev", "other")
    assert fumehood("exec", "other", "cat", "n").stdout == "one\n"
    assert [each["id"] for each in reported("snapshot", "ls")] == [ready["id"], forked["snapshot"]]
    assert reported("snapshot", "rm", "ready")["removed"] == [ready]
    assert fumehood("rm", "dev", "other").returncode == 0
    assert (len(sites), traces(state_dir, sites)) == (3, [])
    lines = fumehood("log", "--sandbox", "dev", "--json").stdout.splitlines()
    events = [entry for entry in map(json.loads, lines) if "pid" not in entry]
    assert [entry["event"] for entry in events] == [
        *("sandbox_started", "snapshot", "restored", "restored", "forked", "snapshot_removed"),
        "sandbox_ended",
    ]
    assert {entry["snapshot"] for entry in events[1:4]} == {ready["id"]}


def test_a_restore_that_cannot_start_loses_nothing(open_builtin, tmp_path):
    root = shutil.copytree(images.root_folder("busybox"), tmp_path / "copy", symlinks=True)
    box, foreign = open_builtin(image=root), open_builtin().snapshot()
    earlier = box.snapshot()
    sh(box, "echo mine >n")
    running = box.spawn("sleep 600")
    with pytest.raises(UsageError, match="made on the host's system folders"):
        box.restore(foreign)
    root.rename(tmp_path / "moved")
    with pytest.raises(StartError):
        box.restore(earlier)
    assert (running.status, sh(box, "cat n")) == ("running", "mine")
    assert [each["status"] for each in reported("ls")] == ["running"] * 2
    (tmp_path / "moved").rename(root)
    box.restore(earlier)
    assert running.wait(20).reason == "restored"


def test_a_workspace_that_the_snapshot_left_out_stays(open_builtin, overlay, work):
    tools, whole = overlay.snapshot(workspace=False), overlay.snapshot()
    sh(overlay, "echo edited >a; touch ~/later")
    overlay.restore(tools)
    assert sh(overlay, "cat a; ls ~") == "edited"
    assert overlay.changes().modified == ["a"]
    with pytest.raises(UsageError, match="never writes the host's files"):
        open_builtin(workspace=work).restore(whole)


def test_a_tracked_host_folder_is_still_compared_with_the_first_start(open_builtin, work):
    box = open_builtin(workspace=work, track_changes=True)
    tools = box.snapshot(workspace=False)
    sh(box, "echo edited >a")
    box.restore(tools)
    assert (sh(box, "cat a"), box.changes().modified) == ("edited", ["a"])


def test_applying_after_a_restore_undoes_an_earlier_apply(overlay, work):
    start = overlay.snapshot()
    sh(overlay, "echo edited >a; echo new >b")
    overlay.changes().apply()
    overlay.restore(start)
    assert (work / "a").read_text() == "edited\n"
    overlay.changes().apply()
    assert {path.name: path.read_text() for path in work.iterdir()} == {"a": "host\n"}


def test_the_command_line_starts_in_the_snapshots_folder(open_builtin, overlay, work, tmp_path):
    (here := tmp_path / "here").mkdir()
    overlay.snapshot("whole")
    overlay.snapshot("tools", workspace=False)
    open_builtin().snapshot("scratch")
    for name, folder in (("whole", work), ("tools", here), ("scratch", "/workspace")):
        assert fumehood("run", "--snapshot", name, "pwd", cwd=here).stdout == f"{folder}\n"
    refused = fumehood("run", "--snapshot", "whole", "--no-workspace", "pwd")
    assert (refused.returncode, "holds the workspace" in refused.stderr) == (125, True)
    overlay.snapshot("scratch", replace=True)  # the settings are cached by now, but not the name
    assert fumehood("run", "--snapshot", "scratch", "pwd", cwd=here).stdout == f"{work}\n"
