"""Completion, and the sections of --help."""

import subprocess

import pytest
from click.shell_completion import ShellComplete

from fumehood import SandboxConfig, SandboxContext
from fumehood.cli.commands import COMMANDS, JOBS, fumehood


def offered(line):
    *words, begun = line.split(" ")
    found = ShellComplete(fumehood, {}, "fumehood", "").get_completions(words, begun)
    return [each.value if each.type == "plain" else each.type for each in found]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("sn", ["snapshot"]),
        ("image pu", ["pull", "push"]),
        ("exec box --work", ["--workdir"]),
        ("run --policy r", ["restricted"]),
        ("run --policy ./", ["file"]),
        ("run --workspace ", ["dir"]),
        ("run --runtime runs", ["runsc"]),
    ],
)
def test_commands_flags_and_values(line, expected):
    assert offered(line) == expected


def test_names_come_from_the_state_folder(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("FUMEHOOD_STATE_DIR", str(tmp_path / "state"))
    with SandboxContext.create("dev", SandboxConfig(workspace=None)) as box:
        try:
            box.snapshot("ready")
            assert offered("exec ") == offered("logs d") == offered("rm other ") == ["dev"]
            assert offered("restore dev ") == offered("run --snapshot ") == ["ready"]
            assert (offered("cp d"), offered("start ")) == (["dev:"], [])
            box.stop()
            assert (offered("exec "), offered("start ")) == ([], ["dev"])
        finally:
            box.remove()


def test_bash_takes_the_script(cli, here, tmp_path):
    program = tmp_path / "program"
    program.write_text(f'#!/bin/sh\nexec {" ".join(cli.program)} "$@"')
    program.chmod(0o755)
    press = f"COMP_WORDS=(fumehood doc) COMP_CWORD=1; _fumehood_completion {program}"
    script = f'{here("completion", "bash")[1]}\n{press}; echo "$COMPREPLY"'
    assert subprocess.check_output(["bash", "-c", script], text=True) == "doctor\n"


def test_help_lists_each_command_under_one_job(here):
    listed = [name for names in JOBS.values() for name in names]
    assert sorted(listed) == sorted({words.split()[0] for words in COMMANDS})
    assert "Run a command:\n  run " in here("--help")[1]
