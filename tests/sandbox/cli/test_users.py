"""`--user`, in a new sandbox and in a detached one."""

import os

import pytest

from fumehood import UsageError
from fumehood.base.rpc import protocol


def test_run_says_how_to_allow_another_user(cli):
    done = cli("run", "--user", "root", "--", "id")
    assert (done.returncode, b"use the preset container" in done.stderr) == (125, True)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, or subordinate ids")
def test_exec_shell_and_cp_act_as_the_user(cli):
    (cli.workspace / "note").write_text("text")
    assert cli("create", "--name", "users", "--policy", "container").returncode == 0
    try:
        assert cli("cp", "-u", "7:8", "note", "users:/tmp").returncode == 0
        assert cli("exec", "users", "-u", "7", "-c", "test -O /tmp/note && id -u").stdout == b"7\n"
        assert cli("shell", "users", "--user", "nobody", input=b"whoami").stdout == b"nobody\n"
        assert b"no user 'bob'" in cli("exec", "users", "-u", "bob", "--", "true").stderr
    finally:
        cli("rm", "users")


def test_an_older_keepers_failure_names_the_argument():
    with pytest.raises(TypeError) as raised:
        (lambda: None)(user="root")
    with pytest.raises(UsageError, match="older fumehood, which does not know 'user'"):
        protocol.outcome(protocol.failure(raised.value))
