"""What fails from inside. Each action is also shown to work where its guard is off."""

import os
import socket
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.targets import needs_mounts

needs_python = pytest.mark.not_on("busybox", reason="needs Python")
IN_TEST_CONTAINER = "FUMEHOOD_TEST_IN_CONTAINER" in os.environ  # which refuses namespaces itself


def outside(script, **options):
    return subprocess.run(["sh", "-c", script], capture_output=True, text=True, **options)


@pytest.fixture
def canary_folder():
    """Open to all, and not under /tmp, so that only the sandbox's mounts can keep it out."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        os.chmod(folder, 0o777)
        Path(folder, "canary").write_text("chirp")
        yield folder


@needs_mounts
def test_the_callers_home_cannot_be_read(open_box, canary_folder, monkeypatch):
    monkeypatch.setenv("HOME", canary_folder)
    read = ["cat", f"{canary_folder}/canary"]
    assert not open_box().run_command(read).ok
    assert open_box({"filesystem": {"read": [read[1]]}}).run_command(read).stdout == "chirp"


def test_the_callers_environment_cannot_be_read(open_box, monkeypatch):
    monkeypatch.setenv("CANARY", "chirp")
    look = "env; cat /proc/[0-9]*/environ"
    assert "chirp" not in open_box().run_command(look).stdout
    assert "chirp" in open_box({"environment": {"pass": ["CANARY"]}}).run_command(look).stdout


@pytest.mark.parametrize("policy", ["baseline", "privileged"])
def test_the_hosts_shadow_file_cannot_be_read(open_box, policy):
    box = open_box(policy)
    assert box.run_command(["cat", "/etc/passwd"]).ok
    seen = box.run_command(["cat", "/etc/shadow"])
    if os.access("/etc/shadow", os.R_OK):
        assert seen.stdout != Path("/etc/shadow").read_text()
    assert not seen.ok or box.config.image


@needs_mounts
def test_writes_stay_in_the_workspace_and_scratch(open_box, canary_folder, tmp_path):
    box = open_box({"filesystem": {"read": [canary_folder]}}, workspace=tmp_path)
    for folder in ("/", "/usr", "/etc", canary_folder, "/proc/sys/kernel", "/sys"):
        assert not box.run_command(["touch", f"{folder}/new"]).ok
    assert box.run_command("touch new /tmp/new ~/new /dev/shm/new").ok
    box.run_command("touch ../beside")
    assert not (tmp_path.parent / "beside").exists()
    allowed = open_box({"filesystem": {"write": [canary_folder]}})
    assert allowed.run_command(["touch", f"{canary_folder}/new"]).ok


@pytest.mark.parametrize(
    "attack",
    [
        "echo x > .git/hooks/pre-commit",
        "echo x >> .git/config",
        "echo '[core] pager = x' >> .git/config",
        "mv .git/hooks .git/old && mkdir .git/hooks && echo x > .git/hooks/pre-commit",
        "mv .git old && mkdir -p .git/hooks && echo x > .git/hooks/pre-commit",
    ],
)
def test_the_hosts_git_hooks_and_config_stay_as_they_are(open_box, tmp_path, attack):
    outside("git init -q . && git config core.pager mine", cwd=tmp_path, check=True)
    config = (tmp_path / ".git/config").read_text()
    box = open_box(workspace=tmp_path)
    assert {blocked.kind for blocked in box.run_command(attack).blocked} == {"protected"}
    box.close()
    assert (tmp_path / ".git/config").read_text() == config
    assert not (tmp_path / ".git/hooks/pre-commit").exists()


def test_host_processes_cannot_be_seen_or_signalled(box):
    with subprocess.Popen(["sleep", "987654"]) as canary:
        try:
            look = f"cat /proc/[0-9]*/cmdline | grep -ac '98765[4]'; kill -0 {canary.pid}"
            inside = box.run_command(look)
            assert (inside.stdout, inside.ok) == ("0\n", False)
            assert (outside(look).stdout, outside(look).returncode) == ("1\n", 0)
        finally:
            canary.kill()


@needs_python
def test_the_hosts_loopback_cannot_be_reached(open_box):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        dial = [
            "python3",
            "-c",
            f"import socket; socket.create_connection({listener.getsockname()})",
        ]
        assert "ConnectionRefusedError" in open_box().run_command(dial).stderr
        assert subprocess.run(dial).returncode == 0


@pytest.mark.parametrize("policy", ["baseline", "privileged"])
def test_nothing_can_be_mounted(open_box, policy):
    script = "mount -t tmpfs none /tmp"
    result = open_box(policy).run_command(script)
    assert result.exit_code not in (0, 127)
    assert outside(f"unshare -Urm {script}").returncode == 0 or IN_TEST_CONTAINER


def test_no_user_namespace_can_be_made(box):
    assert "not permitted" in box.run_command("unshare -U true").stderr
    assert outside("unshare -U true").returncode == 0 or IN_TEST_CONTAINER


def test_the_guest_cannot_be_stopped(box):
    assert box.run_command("for s in STOP TERM HUP SEGV KILL; do kill -$s 1; done; :").ok
    assert box.run_command("sleep 600 & kill -9 -1; wait $!").exit_code == 137
    assert box.run_command("echo next").stdout == "next\n"


@pytest.mark.parametrize("policy", ["baseline", "privileged"])
def test_the_guest_cannot_be_impersonated(open_box, policy):
    box = open_box(policy)
    for path in ("fd/0", "fd/1", "mem"):
        assert not box.run_command(f"printf xxxxxxxxxxxxxxxx > /proc/1/{path}").ok
    assert not box.run_command("printf x > /proc/$PPID/mem").ok
    assert box.run_command("sleep 600 & printf x > /proc/$!/fd/1; kill $!").stdout == "x"


@pytest.mark.parametrize("policy", ["baseline", "privileged"])
def test_no_setuid_file_is_left_on_the_host(open_box, tmp_path, policy):
    script = "set -e; echo a > a; chmod 4755 a; echo b > b; chmod g+xs b; echo c > c; chmod 755 c"

    def marked():
        return [p for p in tmp_path.iterdir() if p.stat().st_mode & (stat.S_ISUID | stat.S_ISGID)]

    assert open_box(policy, workspace=tmp_path).run_command(script).ok
    assert (sorted(os.listdir(tmp_path)), marked()) == (["a", "b", "c"], [])
    outside(script, cwd=tmp_path)
    assert len(marked()) == 2


def test_an_empty_workspace_stays_empty(open_box, tmp_path):
    assert open_box(workspace=tmp_path).run_command("ls -A").stdout == ""
    assert list(tmp_path.iterdir()) == []


def test_new_files_belong_to_the_workspaces_owner(open_box, tmp_path):
    owner = 1234 if os.geteuid() == 0 else os.geteuid()
    os.chown(tmp_path, owner, -1)
    assert open_box(workspace=tmp_path).run_command("mkdir d; touch d/f").ok
    assert {(tmp_path / name).stat().st_uid for name in ("d", "d/f")} == {owner}
