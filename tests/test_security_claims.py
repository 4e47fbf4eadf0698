"""The checks that docs/security.md names exist. Those that fit no other test file are here.

Each test here also shows its action succeeding where the guard is off.
"""

import io
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from fumehood import SandboxConfig, SandboxContext, StateError
from fumehood.cli.checks.verify import PROBES
from support.programs import fumehood

TESTS = Path(__file__).parent
PAGE = (TESTS.parent / "docs/security.md").read_text()
PROBE, TEST = r"[Pp]robe `([^`]+)`", r"`(test_\w+)`"


def test_the_page_names_every_probe_and_no_other():
    assert set(re.findall(PROBE, PAGE)) == PROBES.keys()


def test_every_test_that_the_page_names_exists():
    source = "".join(path.read_text() for path in TESTS.rglob("test_*.py"))
    defined = set(re.findall(r"^(?:async )?def (test_\w+)", source, re.M))
    assert set(re.findall(TEST, PAGE)) - defined == set()


def test_every_claim_names_a_check():
    tables = re.findall(r"^\| Claim \|.*\n.*\n((?:\|.*\n)+)", PAGE, re.M)
    claims = "".join(tables).splitlines()
    assert len(claims) > 40
    assert [row for row in claims if not re.search(f"{PROBE}|{TEST}", row.split("|")[-2])] == []


def test_sandboxes_do_not_reach_each_other(open_builtin):
    first, second = open_builtin(), open_builtin()
    serve = "echo x >/tmp/note; exec python3 -m http.server -b 127.0.0.1 0"
    server = first.spawn(serve)
    port = server.wait_for_output(re.compile(r"port (\d+) "), timeout=30)[1]
    attempts = [
        "cat /tmp/note",
        "grep -aq 'http[.]server' /proc/[0-9]*/cmdline",
        f"python3 -c \"import socket; socket.create_connection(('127.0.0.1', {port}))\"",
    ]
    assert [first.run_command(each).ok for each in attempts] == [True] * 3
    assert [second.run_command(each).ok for each in attempts] == [False] * 3


def test_a_command_cannot_read_or_change_its_own_audit_log(open_builtin, tmp_path):
    own = open_builtin(workspace=tmp_path, state_dir=tmp_path / "state")
    attempts = ["grep -rq sandbox_started state/audit", "mkdir -p state/audit/new"]
    assert [own.run_command(each).ok for each in attempts] == [False] * 2
    own.close()
    other = open_builtin(workspace=tmp_path)  # to this sandbox it is a folder like any other
    assert [other.run_command(each).ok for each in attempts] == [True] * 2


def test_a_command_cannot_rewrite_its_own_policy(open_builtin, tmp_path):
    (policy := tmp_path / "policy.toml").write_text("version = 1\n")
    loosen = "echo 'extends = \"privileged\"' >>policy.toml"
    box = open_builtin(policy, workspace=tmp_path)
    box.run_command(loosen, check=True)
    assert policy.read_text() == "version = 1\n"
    box.held().discard()
    box.close()
    open_builtin(workspace=tmp_path).run_command(loosen, check=True)
    assert "privileged" in policy.read_text()


def test_a_policy_in_the_workspace_counts_only_if_it_is_named(open_builtin, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CANARY", "chirp")
    for name in ("baseline", "policy.toml", "fumehood.toml"):
        Path(name).write_text('[environment]\npass = ["CANARY"]')
    Path("config.toml").write_text('policy = "./policy.toml"')
    Path(".env").write_text("FUMEHOOD_POLICY=./policy.toml")
    with SandboxContext(SandboxConfig(runtime="builtin", workspace=".")) as box:
        assert box.run_command("echo $CANARY").stdout == "\n"
    assert open_builtin("./baseline").run_command("echo $CANARY").stdout == "chirp\n"


def test_a_command_that_cannot_be_logged_does_not_run(open_builtin, tmp_path):
    (work := tmp_path / "work").mkdir()
    box = open_builtin(workspace=work, state_dir=tmp_path / "state")
    box.run_command("touch logged", check=True)
    log = tmp_path / "state/audit"
    shutil.rmtree(log)
    log.touch()
    with pytest.raises(StateError):
        box.run_command("touch unlogged")
    assert [path.name for path in work.iterdir()] == ["logged"]


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_gits_credentials_stay_on_the_host(open_builtin, tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    (home / ".gitconfig").write_text('[http]\nextraHeader = "Authorization: Bearer global-token"')
    work = tmp_path / "work"
    subprocess.run(["git", "init", "-q", work], check=True)
    with (work / ".git/config").open("a") as config:
        config.write('[remote "origin"]\nurl = https://me:local-token@example.com/a.git\n')
    look = "git config --list; cat .git/config"
    outside = subprocess.check_output(["sh", "-c", look], cwd=work, text=True)
    inside = open_builtin(workspace=work).run_command(look, check=True).stdout
    words = ("global-token", "local-token", "example.com/a.git")
    assert [word in outside for word in words] == [True, True, True]
    assert [word in inside for word in words] == [False, False, True]


def test_an_images_link_does_not_lead_its_files_onto_the_host(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    door = tarfile.TarInfo("door")
    door.type, door.linkname = tarfile.SYMTYPE, str(outside)
    with tarfile.open(tmp_path / "root.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("etc/os-release"), io.BytesIO())
        archive.addfile(door)
        archive.addfile(tarfile.TarInfo("door/planted"), io.BytesIO())
    assert fumehood("image", "import", tmp_path / "root.tar", "door:1").returncode == 0
    assert list(outside.iterdir()) == []
    with tarfile.open(tmp_path / "root.tar") as archive:
        archive.extraction_filter = lambda member, _: member
        archive.extractall(tmp_path / "plain")
    assert [path.name for path in outside.iterdir()] == ["planted"]
