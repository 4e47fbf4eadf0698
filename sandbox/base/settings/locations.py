"""Where the user's config file and state folder are. Finding them never loads pydantic."""

import functools
import os
from pathlib import Path


def config_file() -> str:
    """The path of the user's config file, which need not exist."""
    return _usual_places(_what_they_depend_on())[0]


def usual_state_dir() -> Path:
    """The state folder where no setting names another."""
    return _usual_places(_what_they_depend_on())[1]


def _what_they_depend_on() -> tuple[object, ...]:
    return os.getuid(), *map(os.environ.get, ("HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME"))


@functools.lru_cache(maxsize=4)  # a start asks several times
def _usual_places(_inputs: tuple[object, ...]) -> tuple[str, Path]:
    # Imported late, because `exec` does without it where a variable names the state folder.
    import platformdirs  # noqa: PLC0415

    file = os.path.join(platformdirs.user_config_dir("fumehood"), "config.toml")
    return file, platformdirs.user_state_path("fumehood")


def configured_state_dir() -> Path:
    """The folder that `SandboxConfig().state_dir` names."""
    if chosen := os.environ.get("FUMEHOOD_STATE_DIR"):
        return Path(chosen)
    if not os.path.exists(path := config_file()):
        return usual_state_dir()
    # Imported late, because the parser is needed only if there is a config file.
    from fumehood.base.settings.config_file import state_dir_in  # noqa: PLC0415

    return state_dir_in(path) or usual_state_dir()
