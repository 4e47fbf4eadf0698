"""Where the user's config file and state folder are. Finding them never loads pydantic."""

import os
from pathlib import Path


def config_file() -> str:
    """The path of the user's config file, which need not exist."""
    # Imported late, so that `exec` starts faster when FUMEHOOD_STATE_DIR is set.
    import platformdirs  # noqa: PLC0415

    return os.path.join(platformdirs.user_config_dir("fumehood"), "config.toml")


def usual_state_dir() -> Path:
    """The state folder where no setting names another."""
    # Imported late, so that `exec` starts faster when FUMEHOOD_STATE_DIR is set.
    import platformdirs  # noqa: PLC0415

    return platformdirs.user_state_path("fumehood")


def configured_state_dir() -> Path:
    """The folder that `SandboxConfig().state_dir` names."""
    if chosen := os.environ.get("FUMEHOOD_STATE_DIR"):
        return Path(chosen)
    if not os.path.exists(path := config_file()):
        return usual_state_dir()
    # Imported late, because the parser is needed only if there is a config file.
    from fumehood.base.settings.config_file import state_dir_in  # noqa: PLC0415

    return state_dir_in(path) or usual_state_dir()
