"""Where the user's config file and state folder are. Finding them never loads pydantic."""

import os
from pathlib import Path


def config_file() -> str:
    """The path of the user's config file, which need not exist."""
    import platformdirs  # noqa: PLC0415 - `exec` does without it where a variable names the folder

    return os.path.join(platformdirs.user_config_dir("fumehood"), "config.toml")


def usual_state_dir() -> Path:
    """The state folder where no setting names another."""
    import platformdirs  # noqa: PLC0415 - as above

    return platformdirs.user_state_path("fumehood")


def configured_state_dir() -> Path:
    """The folder that `SandboxConfig().state_dir` names."""
    if chosen := os.environ.get("FUMEHOOD_STATE_DIR"):
        return Path(chosen)
    if not os.path.exists(path := config_file()):
        return usual_state_dir()
    from fumehood.base.settings.config_file import state_dir_in  # noqa: PLC0415 - loads a parser

    return state_dir_in(path) or usual_state_dir()
