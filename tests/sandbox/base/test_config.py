import inspect
import os
from pathlib import Path

import pytest

from fumehood import SandboxContext
from fumehood.base.settings.config import SandboxConfig, config_of, settings_of
from fumehood.base.settings.locations import configured_state_dir
from fumehood.base.settings.resolved import CONFIG_FIELDS, Settings
from fumehood.policies.errors import PolicyError, UsageError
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


def test_settings_and_the_arguments_have_every_field():
    config = SandboxConfig(policy=Policy(user="root"), workspace=".", keep_for="unlimited")
    fields = set(SandboxConfig.model_fields)
    assert set(CONFIG_FIELDS) == fields
    assert set(inspect.signature(SandboxConfig.__init__).parameters) - {"self", "unknown"} == fields
    assert config_of(settings_of(config)).model_dump() == config.model_dump()
    assert settings_of(SandboxConfig()) == Settings(Policy(), config.state_dir)


def test_only_the_documented_spelling_of_a_variable_counts(monkeypatch):
    for name in ("fumehood_runtime", "FUMEHOOD_runtime", "runtime", "RUNTIME"):
        monkeypatch.setenv(name, "runc")
    assert SandboxConfig().runtime == "auto"


def test_a_policy_table_is_replaced_whole(config_file):
    config_file.write_text('[policy]\nuser = "root"')
    assert SandboxConfig().policy == Policy(user="root")
    assert SandboxConfig(policy={"extends": "restricted"}).policy == Policy.load("restricted")


def test_nothing_that_the_file_names_comes_from_the_current_folder(config_file):
    config_file.write_text('image = "./root"\n[policy]\nextends = "base.toml"')
    Path("base.toml").write_text('extends = "privileged"')
    for preset in ("restricted", "baseline"):
        config_file.with_name("base.toml").write_text(f'extends = "{preset}"')
        assert SandboxConfig().policy == Policy.load(preset)
    assert Path(SandboxConfig().image) == config_file.with_name("root")


def test_a_fault_in_a_policy_table_has_its_line(config_file):
    config_file.write_text('[policy.limits]\ncpus = 1\nmemroy = "1G"')
    with pytest.raises(PolicyError, match=r"config.toml, line 3: policy.limits.memroy"):
        SandboxConfig()


def test_the_same_arguments_follow_each_change_of_the_other_inputs(
    config_file, monkeypatch, tmp_path
):
    def made():
        return SandboxConfig(policy="p.toml", workspace="w", image="~/root")

    assert made() == made()
    for name in ("runc", "crun"):
        config_file.write_text(f'runtime = "{name}"')
        assert made().runtime == name
    monkeypatch.setenv("FUMEHOOD_RUNTIME", "runsc")
    assert made().runtime == "runsc"
    Path("p.toml").touch()
    assert made().policy == tmp_path / "p.toml"
    monkeypatch.chdir(config_file.parent)
    assert made().workspace == config_file.with_name("w")
    monkeypatch.setenv("HOME", "/elsewhere")
    assert made().image == "/elsewhere/root"
    monkeypatch.setenv("XDG_STATE_HOME", "/state")
    assert made().state_dir == Path("/state/fumehood")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ['runtime = "runc"', '# é\r\nstate_dir = "../é"\r\n'])
def test_the_state_folder_is_found_alike_without_a_config(config_file, text, encoding):
    config_file.write_bytes(text.encode(encoding))
    assert configured_state_dir() == SandboxConfig().state_dir
    assert configured_state_dir().name == ("é" if "state_dir" in text else "fumehood")


def test_a_user_with_no_home_can_name_both_folders(monkeypatch, tmp_path):
    def no_home(*_):
        raise RuntimeError("could not determine the home directory")

    monkeypatch.setattr("platformdirs.user_state_dir", no_home)
    monkeypatch.setattr("platformdirs.user_state_path", no_home)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    with SandboxContext(SandboxConfig(runtime="builtin", state_dir=tmp_path / "state")) as box:
        assert box.run_command("true").ok
