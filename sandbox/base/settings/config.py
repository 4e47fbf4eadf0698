"""SandboxConfig: arguments, then FUMEHOOD_* variables, then the user's config file."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
)

from fumehood.base.settings.locations import config_file, usual_state_dir
from fumehood.policies import units
from fumehood.policies.document import Document
from fumehood.policies.errors import UsageError
from fumehood.policies.load import PRESETS
from fumehood.policies.model import Policy

RuntimeName = Literal["auto", "builtin", "crun", "runc", "runsc", "docker", "podman", "kubernetes"]


def _absolute(value: object) -> Path:
    """Fixed now, so that a later chdir does not move it."""
    path = os.fspath(value) if isinstance(value, str | os.PathLike) else None
    if not isinstance(path, str) or not path or "\0" in path:
        raise ValueError(f"must be a path, not {value!r:.60}")
    try:
        return Path(os.path.abspath(os.path.expanduser(path)))
    except FileNotFoundError:
        raise ValueError("is relative, but the current folder is gone; give it in full") from None


def _policy(value: object) -> Policy | str | Path:
    if isinstance(value, Policy):
        return value
    if isinstance(value, Mapping):
        return Policy(**{str(key): item for key, item in value.items()})
    if not isinstance(value, str | os.PathLike) or not value:
        raise ValueError(f"must be a preset's name, a path or a Policy, not {value!r:.60}")
    is_name = isinstance(value, str) and (value in PRESETS or not os.path.lexists(value))
    return str(value) if is_name else _absolute(value)


def _plain(policy: Policy | str | Path) -> dict[str, Any] | str:
    return policy.to_dict() if isinstance(policy, Policy) else os.fspath(policy)


def _image(value: object) -> object:
    if isinstance(value, str) and not value.strip():
        raise ValueError("is empty; name an image, or give None for the host's system folders")
    is_path = isinstance(value, os.PathLike) or str(value).startswith(("./", "../", "~/"))
    return str(_absolute(value)) if is_path else value


def _digest(value: object) -> str | None:
    if value is None:
        return None
    if not (found := re.fullmatch(r"(?:sha256:)?([0-9a-f]{64})", str(value).strip().lower())):
        raise ValueError("must be a whole digest, as `fumehood policy check` prints it")
    return f"sha256:{found[1]}"


_Folder = Annotated[Path, BeforeValidator(_absolute)]


class SandboxConfig(BaseModel):
    """Where and under what policy a sandbox runs. Nothing is read from the workspace."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    policy: Annotated[Policy | str | Path, PlainValidator(_policy), PlainSerializer(_plain)] = (
        "baseline"
    )
    runtime: RuntimeName = "auto"
    image: Annotated[str | None, BeforeValidator(_image)] = None
    workspace: _Folder | None = None
    state_dir: _Folder = Field(default_factory=usual_state_dir)
    fresh_per_command: bool = False
    track_changes: bool = False
    expect_policy: Annotated[str | None, BeforeValidator(_digest)] = None
    keep_for: Annotated[float | None, BeforeValidator(units.parse_duration)] = 7 * 24 * 3600
    keep_size: Annotated[int | None, BeforeValidator(units.parse_size)] = 2 << 30

    def __init__(self, /, **arguments: Any) -> None:
        # pydantic-settings would add 40 ms to every start, and cannot say where a bad value
        # came from.
        sources = [*_file(), *_variables(), Document(arguments, "SandboxConfig", UsageError)]
        try:
            super().__init__(**{k: v for s in sources for k, v in s.data.items()})
        except ValidationError as invalid:
            key = invalid.errors()[0]["loc"][0]
            source = next(source for source in reversed(sources) if key in source.data)
            raise source.explain(invalid, SandboxConfig) from None


def _variables() -> list[Document]:
    names = {key: f"FUMEHOOD_{key.upper()}" for key in SandboxConfig.model_fields}
    return [
        Document({key: value}, name, UsageError)
        for key, name in names.items()
        if (value := os.environ.get(name))
    ]


def _file() -> list[Document]:
    path = config_file()
    if not os.path.exists(path):
        return []
    document = Document.read(path, UsageError)
    data = dict(document.data)
    if data.pop("version", 1) != 1:
        raise document.fault(["version"], "this fumehood reads only version 1; upgrade it")
    # Never from the current folder, which may be a hostile workspace.
    for key in ("policy", "workspace", "state_dir"):
        value = data.get(key)
        if isinstance(value, str) and value and not (key == "policy" and value in PRESETS):
            data[key] = os.path.join(os.path.dirname(path), os.path.expanduser(value))
    return [Document(data, path, UsageError, document.text)]
