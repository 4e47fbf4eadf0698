"""`fumehood policy learn`, on real sandboxes. Made-up names lead to a server on the loopback."""

import json
import os
import signal
import socket
import sys
import tomllib

import pexpect
import pytest

from support.web import ADDRESS, web  # noqa: F401 (fixture)

PROGRAM = f"""
import ipaddress
from fumehood.capabilities.network import dialer
from fumehood.cli.main import main
dialer.resolve = lambda name: [ipaddress.ip_address("{ADDRESS}")] * name.endswith(".test")
main()
"""
LEARN = ("policy", "learn", "-o", "p.toml")


@pytest.fixture
def home(cli, tmp_path, monkeypatch):
    before = os.umask(0o022)
    for name in ("data/needed", "data/spare", ".aws/credentials", "out/old"):
        (path := tmp_path / "home" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"text of {name}\n")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    cli.program = (sys.executable, "-c", PROGRAM)
    yield tmp_path / "home"
    os.umask(before)


@pytest.fixture
def learn(cli, home):
    def run(script, *options):
        done = cli(*LEARN, "--yes", "--json", *options, "-c", script)
        report = json.loads(done.stdout)
        assert done.returncode == (0 if report["ok"] else 1)
        return report

    return run


def values(entries):
    return sorted(entry["value"] for entry in entries)


def test_it_learns_just_what_is_needed(cli, learn, web):  # noqa: F811
    port = web.plain.port
    script = (
        f"curl -sf {web.plain.url(name='other.test')}; cat ~/data/spare ~/.aws/credentials; "
        f"touch made && curl -sf {web.plain.url()} && cat ~/data/needed"
    )
    report = learn(script, "--allow-host", f"{ADDRESS}:{port}", "-e", "CI=1")
    assert values(report["learnt"]) == [f"good.test:{port}", "~/data/needed"]
    assert values(report["withheld"]) == ["~/.aws/credentials"]
    assert report["minimal"]
    assert os.listdir(cli.workspace) == ["p.toml"]

    text = (cli.workspace / "p.toml").read_text()
    keys = tomllib.loads(text)
    assert text == report["toml"]
    assert keys["network"] == {"allow": [f"{ADDRESS}:{port}", f"good.test:{port}"]}
    assert keys["environment"] == {"set": {"CI": "1"}}
    assert keys["limits"]["scratch"] == "256MiB"
    run = ("run", "--policy", "p.toml")
    done = cli(*run, "--expect-policy", report["digest"], "-c", script)
    assert (done.returncode, done.stdout) == (0, b"hello\ntext of data/needed\n")
    for value in values(report["learnt"]):
        lines = [line for line in text.split("\n") if not line.startswith(f'    "{value}"')]
        (cli.workspace / "p.toml").write_text("\n".join(lines))
        assert cli(*run, "-c", script).returncode != 0


def test_a_server_on_the_hosts_loopback_is_left_to_a_person(cli):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        script = f"curl -sS http://{address}/"
        assert f"add --allow-host {address}" in cli(*LEARN, "--yes", "-c", script).stderr.decode()
    assert "--allow-host" not in cli(*LEARN, "--yes", "-c", script).stderr.decode()


def test_a_private_address_and_a_credential_are_left_to_a_person(cli, home, web):  # noqa: F811
    url, address = web.plain.url(), f"{ADDRESS}:{web.plain.port}"
    script = f"curl -sf {url} || curl -sf http://{address}/hello || cat ~/.aws/credentials"
    done = cli(*LEARN, "--yes", "-c", script)
    said = done.stderr.decode()
    assert done.returncode == 1
    assert f"it is a private address. To grant it, add --allow-host {address}" in said
    assert "for you to decide: filesystem.read ~/.aws/credentials: it is a credential" in said
    assert tomllib.loads(done.stdout.decode())["network"]["allow"] == [
        f"good.test:{web.plain.port}"
    ]
    assert (web.plain.connections, os.listdir(cli.workspace)) == (0, [])

    (home / "mine.toml").write_text('[filesystem]\nread = ["~/.aws/credentials"]')
    assert cli(*LEARN, "--yes", "--policy", home / "mine.toml", "-c", script).returncode == 0
    assert b"text of .aws" in cli("run", "--policy", "p.toml", "-c", script).stdout


def test_no_write_reaches_the_host(cli, learn, home, on_target):
    (home / "mine.toml").write_text('[filesystem]\nwrite = ["~/data"]\nhide = ["spare"]')
    script = "rm ~/data/needed && echo new > ~/data/made && touch here && ! grep text ~/data/spare"
    assert learn(script, "--policy", home / "mine.toml")["ok"]
    assert sorted(os.listdir(home / "data")) == ["needed", "spare"]
    assert os.listdir(cli.workspace) == ["p.toml"]
    assert os.listdir(f"{os.environ['FUMEHOOD_STATE_DIR']}/learning") == []
    assert cli("run", "--policy", "p.toml", "-c", script).returncode == 0
    assert sorted(os.listdir(home / "data")) == ["made", "spare"]


def test_a_writable_folder_is_learnt_on_a_copy(cli, learn, home):
    script = f"echo new > {home}/out/new"
    assert [(e["setting"], e["value"]) for e in learn(script)["learnt"]] == [
        ("filesystem.write", "~/out")
    ]
    assert os.listdir(home / "out") == ["old"]
    assert cli("run", "--policy", "p.toml", "-c", script).returncode == 0
    assert (home / "out/new").read_text() == "new\n"


def test_a_failure_of_its_own_is_told_as_text(cli, home):
    (cli.workspace / "p.toml").write_text("mine")
    done = cli(
        *LEARN, "--yes", "--force", "-c", r"printf '\033]0;x\007it \033[2Jbroke' >&2; exit 3"
    )
    assert done.returncode == 1
    assert b"fumehood: stderr| it broke\n" in done.stderr
    assert b"p.toml was not written: the command exited with 3" in done.stderr
    assert b"\x1b" not in done.stderr + done.stdout
    assert (cli.workspace / "p.toml").read_text() == "mine"


def test_no_limit_is_raised(learn):
    report = learn("sleep 60", "--timeout", "200ms")
    assert (report["runs"], report["failed_run"]["reason"]) == (1, "timeout")


def test_at_the_bound_on_runs_it_does_not_claim_to_be_smallest(learn, web):  # noqa: F811
    allowed = ("--allow-host", f"{ADDRESS}:*")
    report = learn(f"curl -s {web.plain.url()}", *allowed, "--max-runs", "1")
    assert (report["ok"], report["minimal"], report["runs"]) == (True, False, 2)
    assert "may not need it" in report["toml"]


def test_a_command_that_varies_is_not_proven(cli, learn, web):  # noqa: F811
    script = f"curl -sf {web.plain.url(name='n$RANDOM$RANDOM.test')}"
    report = learn(script, "--allow-host", f"{ADDRESS}:*")
    assert "varies" in report["error"]
    assert os.listdir(cli.workspace) == []


def test_an_interruption_writes_nothing(cli, home):
    process = cli.start(*LEARN, "--yes", "--", "sleep", "60")
    assert b"run 1" in process.stderr.readline()
    process.send_signal(signal.SIGINT)
    assert b"learning was interrupted" in process.communicate(timeout=30)[1]
    assert (process.returncode, os.listdir(cli.workspace)) == (-signal.SIGINT, [])


def test_it_asks_before_each_grant(cli, home, web):  # noqa: F811
    (cli.workspace / "p.toml").write_text("mine")
    port = web.plain.port
    script = f"curl -sf {web.plain.url(name='other.test')}; curl -sf {web.plain.url()} && "
    script += "read line < ~/data/needed"
    words = [*cli.program[1:], *LEARN, "--allow-host", f"{ADDRESS}:*", "-c", script]
    answers = {
        "Replace p.toml?": True,
        f"Let it connect to other.test:{port}?": False,
        f"Let it connect to good.test:{port}?": True,
        "Let it read ~/data/needed?": True,
    }
    with pexpect.spawn(sys.executable, words, cwd=cli.workspace, encoding="utf-8") as terminal:
        while (
            terminal.expect([r"fumehood: ([^\r]*\?)\r+\nfumehood: Type (\w{3})", pexpect.EOF]) == 0
        ):
            terminal.sendline(terminal.match[2] if answers.pop(terminal.match[1], False) else "")
        assert f"declined: network.allow other.test:{port}" in terminal.before
    assert answers == {}
    assert {request.headers["Host"] for request in web.plain.requests} == {f"good.test:{port}"}
    assert tomllib.loads((cli.workspace / "p.toml").read_text())["filesystem"] == {
        "read": ["~/data/needed"]
    }


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ([], "no terminal"),
        (["--yes", "-o", "taken"], "--force"),
        (["--yes", "-o", "."], "the path of a file"),
        (["--yes", "-o", "absent/p.toml"], "a folder that exists"),
        (["--yes", "-e", "API_TOKEN=0123456789"], "give -e API_TOKEN alone"),
        (["--yes", "--expect-policy", "sha256:" + "0" * 64], "pinned"),
    ],
)
def test_what_is_refused_before_any_run(cli, options, said):
    (cli.workspace / "taken").write_text("mine")
    done = cli(*LEARN, *options, "--", "true")
    assert (done.returncode, os.listdir(cli.workspace)) == (125, ["taken"])
    assert said in done.stderr.decode()
    assert b"run 1" not in done.stderr
