"""The inputs that settings are made from. Equal inputs give equal settings, so they key caches."""

import functools
import os
from collections.abc import Iterable, Mapping
from pathlib import PurePath

from fumehood.base.settings.locations import config_file
from fumehood.base.settings.resolved import CONFIG_FIELDS
from fumehood.policies.presets import PRESETS
from fumehood.policies.reading import MAX_FILE_BYTES, read_bounded

_PATH_SETTINGS = ("policy", "workspace", "state_dir", "image")
_SIMPLE = (str, int, float, type(None), PurePath)


@functools.cache
def variable_of(setting: str) -> str:
    """The name of the variable that gives a setting."""
    return f"FUMEHOOD_{setting.upper()}"


def from_variables(settings: Iterable[str]) -> dict[str, str]:
    """The values that variables give to these settings. An empty variable counts as unset."""
    return {name: value for name in settings if (value := os.environ.get(variable_of(name)))}


def fingerprint(arguments: Mapping[str, object]) -> str | None:
    """A text that changes whenever `SandboxConfig(**arguments)` could give another result.

    It does not cover the content of policy files. It is None where an input cannot be captured,
    such as a `Policy` object or a config file that cannot be read.
    """
    if not all(isinstance(value, _SIMPLE) for value in arguments.values()):
        return None
    variables = from_variables(CONFIG_FIELDS)
    given = {**variables, **arguments}
    try:
        paths = [_place(name, given[name]) for name in _PATH_SETTINGS if given.get(name)]
        path = config_file()
        content = _content(path)
    except (OSError, TypeError, ValueError):
        return None
    homes = [os.environ.get(name) for name in ("HOME", "XDG_STATE_HOME")]
    return repr((arguments, variables, paths, path, content, homes))


def _place(setting: str, value: object) -> tuple[str, bool] | None:
    """Resolve a path setting from the current folder. For a policy, also say if it exists."""
    if not isinstance(value, str | os.PathLike) or (setting == "policy" and value in PRESETS):
        return None
    path = os.path.abspath(os.path.expanduser(value))
    return path, setting == "policy" and os.path.lexists(value)


def _content(path: str) -> bytes | None:
    if not os.path.exists(path):
        return None
    if not os.path.isfile(path):  # reading a pipe here would leave nothing for the parser
        raise OSError
    return read_bounded(path, MAX_FILE_BYTES)
