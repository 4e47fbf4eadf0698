"""A failed command's result names the host paths and system calls that it was refused."""

import socket
import sys

import pexpect
import pytest

from fumehood.base.results import Blocked
from support.programs import audit_entries, fumehood
from support.targets import needs_mounts


def path(target, setting="filesystem.read"):
    return Blocked("path", str(target), setting)


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "my data").mkdir(mode=0o755)
    (tmp_path / "my data/set.csv").write_text("1,2\n")
    return tmp_path / "my data/set.csv"


def test_only_the_log_says_whether_the_host_has_a_path(box, outside):
    absent = outside.with_name("absent.csv")
    for each in (outside, absent):
        assert box.run_command(["cat", str(each)]).blocked == [path(each)]
    logged = [(each["target"], each["on_host"]) for each in audit_entries(box, "denied")]
    assert logged == [(str(outside), True), (str(absent), False)]


@needs_mounts
def test_the_named_setting_mends_it(open_box, outside):
    box = open_box({"filesystem": {"read": [str(outside.parent)]}})
    assert box.run_command(["cat", str(outside)]).stdout == "1,2\n"
    assert box.run_command(["cat", f"{outside}.typo"]).blocked == []
    written = box.run_command(["touch", f"{outside}.new"])
    assert written.blocked == [path(f"{outside}.new", "filesystem.write")], written.stderr


def test_nothing_is_named_for_a_success_or_the_commands_own_mistake(box):
    for script in (
        "cat /opt/none/x; true",
        "cat typo.txt",
        "cat /usr/bin/typo",
        "no-such-program",
        "echo /api/users | grep -v /api/users",
        "echo 'GET https://example.test/a/b: not found' >&2; exit 1",
        "echo 'chown: /workspace/mount: Operation not permitted' >&2; exit 1",
    ):
        assert box.run_command(script).blocked == [], script


def test_a_shells_step_names_its_own(box):
    shell = box.open_shell()
    assert shell.run("cat ~/data/a").blocked == [path("~/data/a")]
    assert shell.run("false").blocked == []


@pytest.mark.parametrize(
    "script",
    [
        "python3 -c 'import sys; open(sys.argv[1])' '{}'",
        "node -e 'require(\"fs\").readFileSync(process.argv[1])' '{}'",
        "test -f '{}'",
        ". '{}'",
        "wc -l < '{}'",
        "ln -s '{}' link; cat link",
        "grep x '{}'",
    ],
)
def test_programs_say_it_in_their_own_ways(open_builtin, outside, script):
    assert open_builtin().run_command(script.format(outside)).blocked == [path(outside)]


def test_a_neighbour_a_hidden_file_and_a_read_only_root(open_builtin, work):
    (work / ".env").write_text("KEY=1\n")
    box = open_builtin({"filesystem": {"hide": [".env"]}}, workspace=work)
    assert box.run_command("cat ../lib/a.h").blocked == [path(work.parent / "lib/a.h")]
    assert box.run_command("grep -q KEY .env").blocked == [path(work / ".env", "filesystem.hide")]
    assert box.run_command("echo > /usr/new").blocked == [path("/usr/new", "filesystem.root")]


@pytest.mark.parametrize(
    ("script", "call", "setting"),
    [
        ("unshare -U true", "unshare", "seccomp"),
        ("mount -t tmpfs none /tmp", "mount", "seccomp"),
        ("bwrap --unshare-all --bind / / true", "clone", "seccomp"),
        ("python3 -c 'import os; os.chroot(\"/tmp\")'", "chroot", "user"),
    ],
)
def test_a_refused_call(open_builtin, script, call, setting):
    result = open_builtin().run_command(script)
    assert result.blocked == [Blocked("syscall", call, setting)], result.stderr


def test_only_a_terminal_is_told_that_the_host_has_it(outside, work):
    absent, run = outside.with_name("set.tsv"), ("run", "--no-workspace", "--", "cat")
    piped = [fumehood(*run, each).stderr.replace(each.name, "") for each in (outside, absent)]
    assert piped[0] == piped[1]
    assert "list it in filesystem.read" in piped[0]
    commands = (["-m", "fumehood", *run, str(each)] for each in (outside, absent))
    seen = [pexpect.spawn(sys.executable, words).read().decode() for words in commands]
    assert "The host has it, but the sandbox is not shown it" in seen[0]
    assert "blocked" not in seen[1]


def connecting_to(port):
    """Exits with 0 once it is connected. BusyBox has no bash."""
    by_bash = f"exec bash -c ': < /dev/tcp/127.0.0.1/{port}'"
    return f"command -v bash && {by_bash}; nc 127.0.0.1 {port} -e true"


def test_a_port_of_the_hosts_loopback_is_named_and_only_the_log_says_if_it_listens(open_box):
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        ports = [each.getsockname()[1] for each in (server, unused)]
        box = open_box({})
        for port in ports:
            named = Blocked("port", f"127.0.0.1:{port}", "network.allow")
            assert box.run_command(connecting_to(port)).blocked == [named]
        assert [each["on_host"] for each in audit_entries(box, "denied")] == [True, False]
        box = open_box({"network": {"allow": [f"127.0.0.1:{port}" for port in ports]}})
        assert box.run_command(connecting_to(ports[0])).ok
        refused = box.run_command(connecting_to(ports[1]))
        assert "port" not in [each.kind for each in refused.blocked]
