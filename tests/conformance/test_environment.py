"""The variables and time zone that commands get, and where the values of variables do not go."""

import os
import secrets
import shutil

import pytest

from fumehood import SandboxConfig, SandboxContext
from fumehood.runtimes.host import time_zone
from support.state import files_holding
from support.targets import LOCAL_RUNTIMES

BERLIN = "/usr/share/zoneinfo/Europe/Berlin"
# The winter and the summer of 2024, and a summer before Berlin had summer time.
OFFSETS = "for t in 1705000000 1720000000 15000000; do date -d @$t +%z; done"
IN_BERLIN = ["+0100", "+0200", "+0100"]


def offsets(box):
    return box.run_command(OFFSETS, check=True).stdout.split()


@pytest.mark.parametrize(
    ("value", "expected"),
    [("Europe/Berlin", IN_BERLIN), (f":{BERLIN}", IN_BERLIN), ("JST-9", ["+0900"] * 3)],
)
def test_commands_get_the_callers_time_zone(open_box, monkeypatch, value, expected):
    monkeypatch.setenv("TZ", value)
    assert offsets(open_box()) == expected


@pytest.mark.parametrize("is_link", [True, False])
def test_without_tz_the_hosts_own_zone_counts(open_box, monkeypatch, tmp_path, is_link):
    local = tmp_path / "localtime"
    local.symlink_to(BERLIN) if is_link else shutil.copy(BERLIN, local)
    monkeypatch.setattr(time_zone, "LOCAL_TIME", str(local))
    monkeypatch.delenv("TZ", raising=False)
    assert offsets(open_box()) == IN_BERLIN


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, ["+0000"] * 3),
        ({"pass": ["TZ"]}, ["+0900"] * 3),
        ({"set": {"TZ": "Europe/Berlin"}}, IN_BERLIN),
    ],
)
def test_without_toolchains_only_the_policy_gives_a_zone(
    open_box, monkeypatch, environment, expected
):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    box = open_box({"filesystem": {"toolchains": False}, "environment": environment})
    assert offsets(box) == expected


def test_no_value_of_a_variable_is_in_the_state_folder(target_settings, monkeypatch):
    values = {name: secrets.token_hex(12) for name in ("SET", "PASSED", "CALL", "SHELLS")}
    monkeypatch.setenv("PASSED", values["PASSED"])
    policy = {"environment": {"set": {"SET": values["SET"]}, "pass": ["PASSED"]}}
    config = SandboxConfig(policy=policy, **target_settings)
    marker = secrets.token_hex(12)
    with SandboxContext(config) as box:
        script = f'echo "$SET$PASSED$CALL$SHELLS" | wc -c # {marker}'
        assert box.run_command(script, env={"CALL": values["CALL"]}).stdout.strip() == "73"
        shell = box.open_shell(env={"SHELLS": values["SHELLS"]})
        assert shell.run(script).stdout.strip() == "73"
        assert files_holding(config.state_dir, *values.values()) == []
    assert files_holding(config.state_dir, *values.values()) == []
    assert files_holding(config.state_dir, marker), "the search finds what is recorded"


@pytest.mark.parametrize("is_detached", [False, True])
def test_the_runtime_argument_decides_in_place_of_the_configs(target_settings, is_detached):
    runtime = target_settings["runtime"]
    other = "docker" if runtime in LOCAL_RUNTIMES else "builtin"

    def seen(config, **runtime):
        if is_detached:
            box = SandboxContext.create(f"r{secrets.token_hex(4)}", config, **runtime)
        else:
            box = SandboxContext(config, **runtime)
        try:
            said = box.run_command(
                "env | sort | grep -iv _proxy=; ls /etc /usr; cat /etc/gitconfig"
            )
            return said.stdout, box.enforcement.runtime, box.config.runtime
        finally:
            box.remove()

    config = SandboxConfig(**target_settings)
    assert seen(config.model_copy(update={"runtime": other}), runtime=runtime) == seen(config)


@pytest.mark.parametrize("toolchains", [True, False])
def test_the_hosts_zone_file_is_shown_only_with_toolchains(toolchains):
    policy = {"filesystem": {"toolchains": toolchains}}
    with SandboxContext(SandboxConfig(policy=policy, runtime="builtin")) as box:
        is_shown = box.run_command("test -e /etc/localtime").ok
    assert is_shown == (toolchains and os.path.exists("/etc/localtime"))
