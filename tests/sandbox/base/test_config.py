import os
from pathlib import Path

import pytest

from fumehood.base.settings.config import SandboxConfig
from fumehood.policies.errors import UsageError
from fumehood.policies.model import Policy


@pytest.fixture(autouse=True)
def config_file(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("FUMEHOOD_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config/fumehood").mkdir(parents=True)
    return tmp_path / "config/fumehood/config.toml"


def test_defaults_take_nothing_from_the_current_folder(tmp_path):
    Path(".env").write_text("FUMEHOOD_POLICY=privileged")
    Path("baseline").write_text('extends = "privileged"')
    config = SandboxConfig()
    assert (config.policy, config.runtime, config.workspace) == ("baseline", "auto", None)
    assert config.state_dir == tmp_path / "state/fumehood"
    assert SandboxConfig(policy="baseline").policy == "baseline"


def test_arguments_beat_variables_and_variables_beat_the_file(config_file, monkeypatch):
    config_file.write_text('runtime = "runc"\nimage = "a"\ntrack_changes = true\n')
    monkeypatch.setenv("FUMEHOOD_RUNTIME", "crun")
    monkeypatch.setenv("FUMEHOOD_IMAGE", "b")
    monkeypatch.setenv("FUMEHOOD_TRACK_CHANGES", "")
    config = SandboxConfig(image=None)
    assert (config.image, config.runtime, config.track_changes) == (None, "crun", True)


def test_paths_in_the_file_start_from_its_folder(config_file):
    config_file.write_text('policy = "mine.toml"\nstate_dir = "s"')
    config = SandboxConfig()
    assert Path(config.policy) == config_file.with_name("mine.toml")
    assert config.state_dir == config_file.with_name("s")


def test_relative_arguments_are_fixed_at_once(tmp_path):
    Path("p.toml").touch()
    config = SandboxConfig(workspace="./repo", policy="p.toml")
    assert (config.workspace, config.policy) == (tmp_path / "repo", tmp_path / "p.toml")


def test_a_policy_object_is_kept_and_survives_a_dump():
    policy = Policy(extends="restricted", environment={"pass": ["A"]})
    config = SandboxConfig(policy=policy)
    assert config.policy is policy
    assert SandboxConfig(**config.model_dump()) == config
    assert SandboxConfig.model_validate_json(config.model_dump_json()) == config


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"runtime": "dokcer"}, 'runtime: .*mean "docker"'),
        ({"worksapce": "."}, 'mean "workspace"'),
        ({"workspace": ""}, "must be a path"),
        ({"policy": 3}, "a preset's name, a path or a Policy"),
        ({"image": " "}, "name an image"),
        ({"_env_file": ".env"}, "unknown key"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(UsageError, match=message):
        SandboxConfig(**arguments)


def test_a_bad_value_names_its_source(config_file, monkeypatch):
    config_file.write_text('\nruntim = "runc"')
    with pytest.raises(UsageError, match=r'config.toml, line 2: .*mean "runtime"'):
        SandboxConfig()
    monkeypatch.setenv("FUMEHOOD_FRESH_PER_COMMAND", "maybe")
    with pytest.raises(UsageError, match=r"FUMEHOOD_FRESH_PER_COMMAND: .*true or false"):
        SandboxConfig()
