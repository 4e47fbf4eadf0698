"""Where the config file, the ceilings and the state folder are. This never loads pydantic."""

import functools
import os
from pathlib import Path
from typing import Literal

MACHINE_CEILING = "/etc/fumehood/ceiling.toml"
CEILING_VARIABLE = "FUMEHOOD_CEILING"


def ceiling_files() -> list[str]:
    """The ceilings that apply. One that may be there counts, so that reading it fails."""
    paths = [MACHINE_CEILING]
    try:
        os.lstat(MACHINE_CEILING)
    except (FileNotFoundError, NotADirectoryError):
        folder = os.path.dirname(MACHINE_CEILING)
        if not os.path.islink(folder) or os.path.exists(folder):  # not a link that is broken
            paths = []
    except OSError:
        pass
    if named := os.environ.get(CEILING_VARIABLE):
        if not os.path.isabs(named):  # so that it outlasts a change of folder, in a keeper too
            named = os.environ[CEILING_VARIABLE] = os.path.abspath(os.path.expanduser(named))
        paths.append(named)
    return list(dict.fromkeys(paths))


def config_file() -> str:
    """The path of the user's config file, which need not exist."""
    return os.path.join(_user_folder("user_config_dir", _what_they_depend_on()), "config.toml")


def usual_state_dir() -> Path:
    """The state folder where no setting names another."""
    return Path(_user_folder("user_state_dir", _what_they_depend_on()))


def _what_they_depend_on() -> tuple[object, ...]:
    return os.getuid(), *map(os.environ.get, ("HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME"))


@functools.lru_cache(maxsize=8)  # a start asks several times
def _user_folder(
    kind: Literal["user_config_dir", "user_state_dir"], _inputs: tuple[object, ...]
) -> str:
    """Each is looked up alone, since a user with no home may have only one of them."""
    # Imported late, because `exec` does without it where a variable names the state folder.
    import platformdirs  # noqa: PLC0415

    folder: str = getattr(platformdirs, kind)("fumehood")
    return folder


def configured_state_dir() -> Path:
    """The folder that `SandboxConfig().state_dir` names."""
    if chosen := os.environ.get("FUMEHOOD_STATE_DIR"):
        return Path(chosen)
    if not os.path.exists(path := config_file()):
        return usual_state_dir()
    # Imported late, because the parser is needed only if there is a config file.
    from fumehood.base.settings.config_file import state_dir_in  # noqa: PLC0415

    return state_dir_in(path) or usual_state_dir()


def configured_syslog() -> str | None:
    """The address that `SandboxConfig().syslog` names. Raises UsageError."""
    if not (chosen := os.environ.get("FUMEHOOD_SYSLOG")) and not os.path.exists(config_file()):
        return None
    # Imported late, because the parser is needed only if there is a config file.
    from fumehood.base.settings.config_file import syslog_in  # noqa: PLC0415

    return syslog_in(config_file(), chosen)
