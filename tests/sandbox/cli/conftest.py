import logging
import subprocess
import sys
import sysconfig

import pexpect
import pytest

from fumehood.cli.main import _exit_code


class Cli:
    """Runs the installed command, in a workspace of its own."""

    program = (f"{sysconfig.get_path('scripts')}/fumehood",)

    def __init__(self, workspace):
        self.workspace = workspace
        self.started = []

    def __call__(self, *arguments, **how):
        how = {"cwd": self.workspace, "input": b"", **how}
        done = subprocess.run([*self.program, *arguments], capture_output=True, timeout=60, **how)
        assert b"Traceback" not in done.stderr
        assert b"internal error" not in done.stderr
        return done

    def start(self, *arguments, **how):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [*self.program, *arguments]
        self.started.append(subprocess.Popen(command, cwd=self.workspace, **{**pipes, **how}))
        return self.started[-1]


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.setenv("FUMEHOOD_RUNTIME", "builtin")
    (tmp_path / "work").mkdir()
    cli = Cli(tmp_path / "work")
    yield cli
    for process in cli.started:
        with process:
            process.kill()


@pytest.fixture
def here(cli, capfd, monkeypatch):
    """Runs a command line in this process, which is quicker. Gives its code, stdout and stderr."""
    monkeypatch.chdir(cli.workspace)
    monkeypatch.setattr(logging.getLogger("fumehood"), "handlers", [])
    monkeypatch.setattr(logging.getLogger("fumehood"), "propagate", True)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["fumehood", *arguments])
        capfd.readouterr()
        return _exit_code(), *capfd.readouterr()

    return run


@pytest.fixture
def terminal(cli):
    """The user's own shell on a terminal, where `fumehood` is this program."""
    shell = pexpect.spawn(
        "sh", ["-i"], cwd=cli.workspace, dimensions=(30, 100), encoding="utf-8", timeout=30
    )
    shell.delaybeforesend = None
    shell.sendline(f"alias fumehood='{' '.join(cli.program)}'; PS1=host'> '")
    shell.expect_exact("host> ")
    yield shell
    shell.close(force=True)


@pytest.fixture
def on_target(cli, target_settings, monkeypatch):
    """Makes each target the default of the programs that the test starts."""
    for name, value in target_settings.items():
        monkeypatch.setenv(f"FUMEHOOD_{name.upper()}", str(value))
