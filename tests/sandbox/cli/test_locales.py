"""Names beyond ASCII work where Python takes the host's names to be ASCII."""

import os
import subprocess
import sys

import pytest

PROGRAM = r"""
from fumehood import Policy, SandboxConfig, SandboxContext

name = "\xe9"
policy = Policy(filesystem={"workspace": "overlay"})
with SandboxContext(SandboxConfig(workspace=".", policy=policy)) as box:
    box.run_command(f"mkdir {name}; echo {name} > {name}/{name}", check=True)
    assert [entry.name for entry in box.files.list()] == [name]
    assert box.files.read_text(f"{name}/{name}") == f"{name}\n"
    box.files.download(".", "../out", glob=f"{name}/*")
    box.changes().apply(name)
"""


@pytest.fixture
def ascii_locale():
    return {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0"}


def test_the_command_line(cli, ascii_locale):
    plain = cli("run", "--diff", "-c", "echo é > é")
    (cli.workspace / "é").unlink()
    done = cli("run", "--diff", "-c", "echo é > é", env=ascii_locale)
    assert "+é\n" in done.stdout.decode()
    assert (done.returncode, done.stdout) == (0, plain.stdout)


def test_a_detached_sandbox(cli, ascii_locale):
    assert cli("create", "--name", "ascii", env=ascii_locale).returncode == 0
    try:
        cli("exec", "ascii", "-c", "mkdir é; echo x > é/.envrc", env=ascii_locale)
        assert "é/.envrc" in cli("held", env=ascii_locale).stdout.decode()
        assert cli("held", "--apply", "é", env=ascii_locale).returncode == 0
    finally:
        cli("rm", "ascii")
    assert (cli.workspace / "é/.envrc").read_text() == "x\n"


def test_a_program(cli, ascii_locale):
    subprocess.run([sys.executable, "-c", PROGRAM], cwd=cli.workspace, env=ascii_locale, check=True)
    for folder in (cli.workspace, cli.workspace.parent / "out"):
        assert (folder / "é/é").read_text() == "é\n"
