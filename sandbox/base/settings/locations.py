"""Where the user's settings and state are. Loads the settings' machinery only if it must."""

import os
from pathlib import Path


def config_file() -> str:
    import platformdirs

    return os.path.join(platformdirs.user_config_dir("fumehood"), "config.toml")


def usual_state_dir() -> Path:
    import platformdirs

    return platformdirs.user_state_path("fumehood")


def configured_state_dir() -> Path:
    """The same as `SandboxConfig().state_dir`."""
    if chosen := os.environ.get("FUMEHOOD_STATE_DIR"):
        return Path(chosen)
    if not os.path.exists(config_file()):
        return usual_state_dir()
    from fumehood.base.settings.config import SandboxConfig

    return SandboxConfig().state_dir
