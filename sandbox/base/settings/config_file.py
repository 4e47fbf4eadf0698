"""Reads the user's config file. Its relative paths start from its own folder."""

import os
from dataclasses import replace
from pathlib import Path

from fumehood.policies.document import Document
from fumehood.policies.errors import PolicyError, UsageError
from fumehood.policies.presets import PRESETS
from fumehood.policies.syslog_address import SyslogAddress

IMAGE_PATH_STARTS = ("./", "../", "~/")  # any other relative `image` is a name


def read_config_file(path: str) -> Document:
    """Its settings, not yet checked. A table of policy keys is given as a Document of its own."""
    document = Document.read(path, UsageError)
    data = dict(document.data)
    if data.pop("version", 1) not in (1, "1"):
        raise document.fault(["version"], "this fumehood reads only version 1; upgrade it")
    for key, value in data.items():
        if isinstance(value, str) and _is_path(key, value):
            # Never from the current folder, which may be a hostile workspace.
            data[key] = os.path.join(os.path.dirname(path), os.path.expanduser(value))
        elif key == "policy" and isinstance(value, dict):
            data[key] = Document(value, path, PolicyError, document.text, table=(key,))
    return replace(document, data=data)


def state_dir_in(path: str) -> Path | None:
    """The state folder that a config file names, if it names one."""
    document = read_config_file(path)
    if "state_dir" not in document.data:
        return None
    try:
        return absolute_path(document.data["state_dir"])
    except ValueError as problem:
        raise document.fault(["state_dir"], str(problem)) from None


def syslog_in(path: str, variable: str | None) -> str | None:
    """The syslog address that the variable gives, or else the config file."""
    given = Document({"syslog": variable}, "FUMEHOOD_SYSLOG", UsageError)
    document = given if variable else read_config_file(path)
    try:
        return SyslogAddress.check(document.data["syslog"]) if "syslog" in document.data else None
    except ValueError as problem:
        raise document.fault(["syslog"], str(problem)) from None


def absolute_path(value: object) -> Path:
    """A path that a later change of the current folder cannot move. Raises ValueError."""
    path = os.fspath(value) if isinstance(value, str | os.PathLike) else None
    if not isinstance(path, str) or not path or "\0" in path:
        raise ValueError(f"must be a path, not {value!r:.60}")
    try:
        os.fsencode(path)
        return Path(os.path.abspath(os.path.expanduser(path)))
    except UnicodeEncodeError:
        raise ValueError("cannot name a file in this locale; set PYTHONUTF8=1") from None
    except FileNotFoundError:
        raise ValueError("is relative, but the current folder is gone; give it in full") from None


def _is_path(key: str, value: str) -> bool:
    if key == "image":
        return value.startswith(IMAGE_PATH_STARTS)
    if key == "policy" and value in PRESETS:
        return False
    return bool(value) and key in ("policy", "workspace", "state_dir")
