"""Commands, shells and file calls as other users, and what root inside can and cannot do."""

import json
import os
import stat

import pytest

from fumehood import PolicyError, SandboxConfig, SandboxContext, UnknownUserError
from fumehood.runtimes.guest.binaries import program_path
from support import count_processes, eventually

pytestmark = pytest.mark.not_on("kubernetes", reason='it refuses user = "image"')

PROBE = "/tmp/probe"
ACCOUNTS = """
echo ann:x:1500:1500::/tmp/ann:/bin/sh >>/etc/passwd
printf 'ann:x:1500:\\nstaff2:x:1600:bob,ann\\n' >>/etc/group
echo secret >/tmp/secret; chmod 600 /tmp/secret
"""


def sh(box, script, **how):
    return box.run_command(script, check=True, **how).stdout


@pytest.fixture(scope="module")
def work(tmp_path_factory, target):
    folder = tmp_path_factory.mktemp(target)
    folder.chmod(0o755)
    return folder


@pytest.fixture(scope="module")
def box(target_settings, work):
    config = SandboxConfig(policy="container", workspace=work, **target_settings)
    with SandboxContext(config) as box:
        if "subordinate" in box.enforcement["user.switching"].reason:
            pytest.skip("needs root, or subordinate ids")
        sh(box, ACCOUNTS)
        box.files.upload(program_path("probe"), PROBE)
        yield box


def test_a_command_has_its_users_ids_groups_and_variables(box):
    script = 'id -u; id -G; echo "$HOME $USER" >/dev/stdout'
    assert sh(box, script, user="ann") == "1500\n1500 1600\n/tmp/ann ann\n"
    assert sh(box, script, user="1500:7", env={"HOME": "/h"}) == "1500\n7\n/h ann\n"
    assert sh(box, "id -u; cat /tmp/secret") == "0\nsecret\n"
    assert "denied" in box.run_command("cat /tmp/secret", user=1500).stderr
    with pytest.raises(UnknownUserError, match="no user 'bob'"):
        box.run_command("true", user="bob")


def test_file_calls_have_their_users_rights(box):
    box.files.write("/tmp/anns/file", "text", user="ann")
    assert sh(box, "find /tmp/anns -user 1500 -group 1500") == "/tmp/anns\n/tmp/anns/file\n"
    assert box.files.read_text("/tmp/secret") == "secret\n"
    with pytest.raises(PermissionError):
        box.files.read_text("/tmp/secret", user="ann")
    with pytest.raises(PermissionError):
        box.files.remove("/tmp/anns", recursive=True, user=1501)


def test_another_users_tree_is_measured_killed_and_timed_out(box):
    stubborn = "trap '' TERM; (setsid sleep 600 &); echo up; sleep 600"
    process = box.spawn(stubborn, user="ann")
    eventually(lambda: count_processes(box, "sleep") == 2)
    assert process.stats().processes >= 2
    process.kill("SIGKILL")
    assert count_processes(box, "sleep") == 0
    assert box.run_command("(setsid sleep 600 &); sleep 600", user="ann", timeout=0.2).timed_out
    assert count_processes(box, "sleep") == 0


def test_a_shell_of_another_user_asks_and_keeps_its_earlier_jobs(box):
    with box.open_shell(user="ann") as shell:
        assert shell.run('id -u; test -O "$(tty)"').stdout == "1500\n"
        assert shell.run("printf 'name: '; head -n 1").reason == "waiting_for_input"
        assert shell.send("Ann\n").ok
        shell.run("sleep 600 &")
        assert shell.run("(setsid sleep 600 &); sleep 600", timeout=0.2).timed_out
        eventually(lambda: count_processes(box, "sleep") == 1)


def test_a_lesser_user_cannot_reach_the_guest(box):
    assert not box.run_command("ls /proc/$PPID/fd/", user="ann").ok
    assert sh(box, "kill -0 $PPID || echo safe", user="ann") == "safe\n"
    assert sh(box, "kill -0 $PPID && echo reached") == "reached\n"
    status = sh(box, "cat /proc/self/status", user="ann")
    assert "CapEff:\t0000000000000000" in status
    assert "Uid:\t1500\t1500\t1500" in status


@pytest.mark.differs("runsc", reason="gVisor ignores set-id bits, and reports that")
def test_a_set_id_program_works_and_gains_only_roots_capabilities(box):
    sh(box, f"cp {PROBE} /etc/set-id; chmod 4755 /etc/set-id")
    assert "text secret" not in sh(box, [PROBE, "read", "/tmp/secret"], user="ann")
    assert "text secret" in sh(box, ["/etc/set-id", "read", "/tmp/secret"], user="ann")
    assert f"capabilities {0x200405FB}\n" in sh(box, ["/etc/set-id", "rights"], user="ann")


def test_any_user_can_listen_on_a_low_port(box):
    python = """python3 -c 'import socket; socket.create_server(("", 80))'"""
    sh(box, f"if command -v python3; then {python}; else httpd -p 80; fi", user="ann")


def test_sudo_could_look_up_its_host(box):
    assert "sandbox" in box.files.read_text("/etc/hosts").split()


def test_chroot_into_the_workspace_writes_there(box, work):
    sh(box, f"mkdir -p jail/tmp; cp {PROBE} jail/probe")
    sh(box, "PATH=$PATH:/usr/sbin; chroot jail /probe write /tmp/note in")
    assert (work / "jail/tmp/note").read_text() == "in"
    assert not box.run_command("ls /tmp/note").ok


def test_each_user_has_its_own_rights_in_the_workspace(box, work):
    sh(box, "mkdir -m 777 open; echo old >roots")
    for refused in ("echo new >roots", "touch made", "rm -f roots", "chmod 666 roots"):
        assert not box.run_command(refused, user="ann").ok
    sh(box, "mkdir open/anns; echo new >open/anns/file; chmod 6755 open/anns/file", user="ann")
    assert (work / "roots").read_text() + (work / "open/anns/file").read_text() == "old\nnew\n"
    found = (work / "open/anns/file").stat()
    assert not found.st_mode & (stat.S_ISUID | stat.S_ISGID)
    assert found.st_uid != 1500
    sh(box, "chown -R 0:0 open")
    assert (work / "open/anns").stat().st_uid == os.geteuid()


@pytest.mark.not_on("runc", "crun", "runsc", "busybox", "docker", reason="the holder decides this")
def test_a_policy_of_one_user_refuses_another_and_the_log_has_both(open_box, tmp_path):
    with open_box(state_dir=tmp_path) as box:
        assert sh(box, "whoami", user="sandbox") == "sandbox\n"
        for call in (box.run_command, box.files.stat):
            with pytest.raises(PolicyError, match=r"Fix: (use the preset container|name no user)"):
                call("/", user="root")
    with open_box("privileged", state_dir=tmp_path) as box:
        if box.enforcement["user.switching"].enforced:
            box.run_command("true", user="nobody")
    lines = [line for log in tmp_path.glob("**/*.jsonl") for line in log.read_text().splitlines()]
    events = list(map(json.loads, lines))
    assert [e["target"] for e in events if e["event"] == "denied"] == ["root"] * 2
    if os.geteuid() == 0:
        assert [e["user"]["uid"] for e in events if "user" in e] == [65534]
