"""What the audit log records, what it leaves out, and what tampering its chain shows."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from fumehood import Policy, PolicyError, SandboxConfig, SandboxContext
from fumehood.state.audit import chain
from fumehood.state.audit import log as files
from fumehood.state.audit.log import AuditLog, stamped
from support.programs import fumehood


def entries(*options):
    return [json.loads(line) for line in fumehood("log", "--json", *options).stdout.splitlines()]


def test_an_incident_can_be_followed(state_dir, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "the-real-value")
    policy = Policy(
        filesystem={"workspace": "overlay"},
        commands={"deny": ["git push"]},
        network={"allow": ["allowed.invalid"]},
        secrets={"TOKEN": {"from_env": "TOKEN", "hosts": ["allowed.invalid"]}},
    )
    with SandboxContext(SandboxConfig(policy=policy, workspace=tmp_path)) as box:
        box.run_command(": the-real-value; exit 3", env={"PRIVATE": "a-value"})
        box.run_command("git push")
        box.run_command("curl -s http://refused.invalid/")
        box.files.write("new", "x")
        box.changes().apply()
        shell = box.open_shell()
        shell.run("read -p 'name: ' name; read -s password")
        shell.send("public\n")
        shell.send("hunter2\n")
        shell.write("echo \x1b[31mtyped\n")
    log = entries()
    of = lambda event: [entry for entry in log if entry["event"] == event]  # noqa: E731
    assert log[0]["policy"] == policy.digest == Policy(**log[0]["effective_policy"]).digest
    assert {"name": "network", "enforced": True}.items() <= next(
        control for control in log[0]["enforcement"] if control["name"] == "network"
    ).items()
    assert (log[1]["command"], log[1]["variables"]) == (": [secret]; exit 3", ["PRIVATE"])
    assert (log[2]["pid"], log[2]["reason"], log[2]["exit_code"]) == (log[1]["pid"], "exited", 3)
    assert of("denied")[0]["command"] == "git push"
    assert [(e["host"], e["allowed"]) for e in of("connection")] == [("refused.invalid", False)]
    assert ("write", "new") in [(e["call"], Path(e["path"]).name) for e in of("file")]
    assert of("changes_applied")[0]["paths"] == ["new"]
    assert {e["text"] for e in of("input")} == {"public\n", None, "echo \x1b[31mtyped\n"}
    assert log[-1]["event"] == "sandbox_ended"
    assert {(e["sandbox"], e["scope"]) for e in log} == {(log[0]["sandbox"], box.registry.name)}
    stored = b"".join(path.read_bytes() for path in state_dir.rglob("*") if path.is_file())
    assert b"git push" in stored
    assert not any(word in stored for word in (b"the-real-value", b"hunter2", b"a-value"))
    assert "\x1b" not in fumehood("log").stdout
    assert entries("--event", "ended", "--pid", log[1]["pid"]) == [log[2]]
    assert (entries("-n", 1), entries("--sandbox", "other")) == ([log[-1]], [])


def test_only_the_approved_policy_starts(state_dir):
    approved = Policy.load("baseline").digest
    assert SandboxContext(SandboxConfig(expect_policy=approved)).run_command("true").ok
    with pytest.raises(PolicyError, match="was approved"):
        SandboxContext(SandboxConfig(policy="privileged", expect_policy=approved)).start()
    loosened = fumehood("run", "--expect-policy", approved, "--memory", "9G", "--", "echo", "ran")
    assert (loosened.returncode, loosened.stdout) == (125, "")
    for policy, code in (("baseline", 0), ("restricted", 1)):
        assert fumehood("policy", "check", policy, "--expect-policy", approved).returncode == code


@pytest.fixture
def log(state_dir):
    log = AuditLog(state_dir)
    for number in range(6):
        log.append([stamped("test", number=number)])
    return log


def forged(lines):
    entry = {"time": "t", "event": "test", "number": 9}
    return chain.seal(entry, chain.Tip(2, json.loads(lines[1])["hash"]))[0]


@pytest.mark.parametrize(
    ("tamper", "finding"),
    [
        (lambda a: [*a[:2], a[2].replace(b'"number":2', b'"number":9'), *a[3:]], "3 was edited"),
        (lambda a: [*a[:2], forged(a), *a[3:]], "which was replaced"),
        (lambda a: [*a[:2], *a[3:]], "entry 4 follows entry 2"),
        (lambda a: [*a[:2], a[3], a[2], *a[4:]], "reordered"),
        (lambda a: a[2:], "entries 1 to 2 were removed"),
        (lambda a: [*a[:2], b"junk\n", *a[2:]], ":3: not an entry"),
    ],
)
def test_tampering_is_found(log, tamper, finding):
    assert chain.verify(log.lines()).faults == []
    (path,) = Path(log.folder).iterdir()
    path.write_bytes(b"".join(tamper(path.read_bytes().splitlines(keepends=True))))
    assert finding in chain.verify(log.lines()).faults[0]


def cut_tail(folder):
    (path,) = folder.iterdir()
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:4]))


def replace_by_another(folder):
    other = AuditLog(Path(tempfile.mkdtemp(dir=folder.parent)))
    other.append([stamped("other")] * 8)
    shutil.rmtree(folder)
    os.rename(other.folder, folder)


@pytest.mark.parametrize(
    "remove",
    [
        shutil.rmtree,
        lambda folder: next(folder.iterdir()).unlink(),
        lambda folder: next(folder.iterdir()).write_bytes(b""),
        lambda folder: subprocess.run(f"rm -r {folder}*", shell=True, check=True),
        cut_tail,
        replace_by_another,
    ],
)
def test_a_removed_or_cut_log_is_found(log, state_dir, remove):
    assert log.verify().faults == []
    remove(Path(log.folder))
    assert log.verify().faults


@pytest.mark.parametrize("remove", [shutil.rmtree, cut_tail])
@pytest.mark.parametrize("is_same_program", [True, False])
def test_later_entries_and_files_do_not_cover_a_removal(
    log, state_dir, monkeypatch, remove, is_same_program
):
    monkeypatch.setattr(files, "FILE_BYTES", 2000)
    remove(Path(log.folder))
    writer = log if is_same_program else AuditLog(state_dir)
    for _ in range(30):
        writer.append([stamped("later")])
    assert len(os.listdir(log.folder)) > 2
    assert "removed" in log.verify().faults[0]


def test_verify_fails_where_the_whole_state_folder_was_removed(log, state_dir):
    shutil.rmtree(state_dir)
    done = fumehood("log", "--verify")
    assert (done.returncode, "no entries" in done.stdout) == (1, True)


def test_a_cut_tail_is_found_though_the_note_of_the_head_is_gone(log, state_dir):
    head = fumehood("log", "--verify").stdout.split()[-1]
    log.append([stamped("later")])
    assert fumehood("log", "--verify", "--head", head).returncode == 0
    assert fumehood("log", "--head", "").returncode == 1
    cut_tail(Path(log.folder))
    (state_dir / files.HEAD_FILE).unlink()
    assert "log.head was removed" in log.verify().faults[0]
    cut = fumehood("log", "--verify", "--head", head)
    assert (cut.returncode, "the tail was cut" in cut.stdout) == (1, True)
    AuditLog(state_dir).append([stamped("test")])
    assert "log.head was gone before entry" in log.verify().faults[0]


def test_rotation_leaves_checkpoints_that_tell_pruning_from_removal(log, state_dir, monkeypatch):
    monkeypatch.setattr(files, "FILE_BYTES", 1000)
    monkeypatch.setattr(files, "FILES_KEPT", 3)
    writers = [log, AuditLog(state_dir)]
    for number in range(40):
        writers[number % 3 % 2].append([stamped("test", number=number)])
    paths = sorted(Path(log.folder).iterdir())
    assert [json.loads(p.read_text().splitlines()[0])["event"] for p in paths] == ["checkpoint"] * 3
    assert chain.verify(log.lines()).faults == []
    paths[0].unlink()
    assert "removed from the start" in chain.verify(log.lines()).faults[0]


def test_a_log_of_format_version_1_verifies_and_can_be_continued(state_dir):
    (state_dir / "audit").mkdir()
    sample = Path(__file__).with_name("format-1.jsonl").read_bytes()
    (state_dir / "audit/audit-000000000001.jsonl").write_bytes(sample)
    log = AuditLog(state_dir)
    assert log.verify().faults == []
    log.append([stamped("test")])
    found = log.verify()
    assert (found.entries, found.faults) == (len(sample.splitlines()) + 1, [])


def test_a_token_in_a_command_line_is_stored_only_if_printed(state_dir):
    token = "ghp_" + "a1B2" * 9
    with SandboxContext(SandboxConfig(policy={"commands": {"deny": ["id"]}})) as box:
        assert box.run_command(f"id {token}").reason == "denied"
        assert box.run_command(f"test ${{#1}} = 0 && printf %s {token} | wc -c").stdout == "40\n"
        box.run_command([":", token, "not_a_token_" + token[4:-1]])
        box.open_shell().run(f": {token}")
        assert box.run_command(f"cat $HOME/{token}").blocked[0].target == "~/ghp_[masked]"
        box.files.write(f"/tmp/{token}/file", "")
        box.run_command("true", cwd=f"/tmp/{token}")
    logged = [json.loads(line).get("command") for _, line in AuditLog(state_dir).lines()]
    assert [":", "ghp_[masked]", "not_a_token_" + token[4:-1]] in logged
    assert ": ghp_[masked]" in logged
    stored = (path for path in state_dir.rglob("*") if path.is_file())
    having = [path.name for path in stored if token.encode() in path.read_bytes()]
    assert [name.partition(".")[2] for name in having] == ["stderr"]  # what `cat` itself printed
