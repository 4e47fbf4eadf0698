"""Keeps checked settings in the state folder, so that the next `fumehood run` loads no pydantic.

An entry is used only if its key matches and each of its policy files still has the same place
and content. The key covers the arguments, the variables, the config file and the checking code.
No sandbox sees the state folder, and an entry that another user could have written is ignored.
"""

import contextlib
import json
import os
import stat
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from fumehood import policies, runtimes
from fumehood.base.settings.inputs import fingerprint
from fumehood.base.settings.misspellings import warn_of_misspelt_variables
from fumehood.base.settings.resolved import Settings
from fumehood.policies.reading import MAX_FILE_BYTES, decode, read_bounded
from fumehood.policies.resolved import PolicyFile, policy_from, text_digest, values_of

_NAME_DIGITS = 2  # an entry's file name is this many digits of its key: at most 256 files
_MAX_ENTRY_BYTES = 2**20


def cached_settings(
    state_dir: Path, arguments: Mapping[str, object], check: Callable[[], Settings], checker: str
) -> Settings:
    """The settings that `check` makes of these arguments: from the cache, or else by calling it.

    `checker` is the path of the module that holds `check`. A change to it empties the cache too.
    """
    if (key := _key(arguments, checker)) is None:
        return check()
    path = state_dir / "cache" / "settings" / f"{key[:_NAME_DIGITS]}.json"
    # An entry that is missing, damaged or unreadable only costs the time of a check.
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        if (kept := _read(path, key)) is not None:
            warn_of_misspelt_variables()
            return kept
    settings = check()
    # Do not cache a policy that sets variables, which may be tokens, or inputs that changed during
    # the check.
    if not settings.policy.environment.set and _key(arguments, checker) == key:
        with contextlib.suppress(OSError):
            _write(path, key, settings)
    return settings


def _key(arguments: Mapping[str, object], checker: str) -> str | None:
    if (inputs := fingerprint(arguments)) is None:
        return None
    try:
        return text_digest(repr((inputs, _code_version(checker))))
    except OSError:
        return None


def _code_version(checker: str) -> list[tuple[str, int, int, int]]:
    """Identifies the code and presets. The version number would miss an edit or a reinstall."""
    top = policies.__path__[0]
    folders = (top, f"{top}/presets", f"{top}/commands", os.path.dirname(__file__))
    paths = [f"{folder}/{name}" for folder in folders for name in sorted(os.listdir(folder))]
    paths += (checker, f"{runtimes.__path__[0]}/select.py")
    found = ((path, os.stat(path)) for path in paths if path.endswith((".py", ".toml")))
    return [(path, each.st_ino, each.st_size, each.st_ctime_ns) for path, each in found]


def _read(path: Path, key: str) -> Settings | None:
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        status = os.fstat(descriptor)
        if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            return None
        entry = json.loads(read_bounded(descriptor, _MAX_ENTRY_BYTES, regular_only=True))
    finally:
        os.close(descriptor)
    if entry["key"] != key:
        return None
    sources = tuple(PolicyFile(*source) for source in entry["sources"])
    if not all(map(_is_unchanged, sources)):
        return None
    fields: dict[str, Any] = entry["settings"]
    fields["policy"] = policy_from(fields["policy"], sources)
    fields["state_dir"] = Path(fields["state_dir"])
    fields["workspace"] = fields["workspace"] and Path(fields["workspace"])
    return Settings(**fields)


def _is_unchanged(source: PolicyFile) -> bool:
    if os.path.realpath(source.path) != source.real_path or not os.path.isfile(source.path):
        return False
    return text_digest(decode(read_bounded(source.path, MAX_FILE_BYTES))) == source.text_digest


def _write(path: Path, key: str, settings: Settings) -> None:
    fields = settings.config_fields() | {"policy": values_of(settings.policy)}
    entry = {"key": key, "sources": settings.policy.sources, "settings": fields}
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # No lock and no rename: a reader that meets half an entry cannot parse it, and checks anew.
    path.unlink(missing_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        json.dump(entry, file, default=os.fspath)
