"""SandboxConfig: arguments, then FUMEHOOD_* variables, then the user's config file."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Never

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator, ValidationError
from pydantic_settings import (
    BaseSettings,
    InitSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
)

from fumehood.base.settings.config_file import IMAGE_PATH_STARTS, absolute_path, read_config_file
from fumehood.base.settings.inputs import fingerprint, from_variables, variable_of
from fumehood.base.settings.locations import config_file, usual_state_dir
from fumehood.base.settings.misspellings import warn_of_misspelt_variables
from fumehood.base.settings.resolved import (
    CONFIG_FIELDS,
    KEEP_FOR,
    KEEP_SIZE,
    KEEP_STOPPED_FOR,
    Settings,
)
from fumehood.policies import units
from fumehood.policies.document import NOT_GIVEN, Document, suggest
from fumehood.policies.errors import UsageError
from fumehood.policies.load import load, resolve
from fumehood.policies.model import Policy, as_policy
from fumehood.policies.presets import PRESETS
from fumehood.policies.resolved import plain_copy
from fumehood.policies.schema import PolicyKeys
from fumehood.policies.syslog_address import SyslogAddress
from fumehood.runtimes.select import RUNTIME_NAMES

if TYPE_CHECKING:
    import fumehood

# Configs are cached: reading pydantic-settings' sources takes ten times as long as comparing them.
_MAX_REMEMBERED = 64
_remembered: dict[str, dict[str, Any]] = {}  # the state of a config, by its inputs' fingerprint


def _policy(value: object) -> Policy | str | Path:
    if isinstance(value, Policy):
        return value
    if isinstance(value, Document):  # a table of the config file
        return as_policy(resolve(value, os.path.dirname(value.name)))
    if isinstance(value, Mapping):
        return Policy(**{str(key): item for key, item in value.items()})
    if not isinstance(value, str | os.PathLike) or not value:
        raise ValueError(f"must be a preset's name, a path or a Policy, not {value!r:.60}")
    is_name = isinstance(value, str) and (value in PRESETS or not os.path.lexists(value))
    return str(value) if is_name else absolute_path(value)


def _written_policy(policy: Policy | str | Path) -> dict[str, Any] | str:
    return policy.to_dict() if isinstance(policy, Policy) else os.fspath(policy)


def _runtime(value: object) -> object:
    if value not in RUNTIME_NAMES:
        raise ValueError(f"{value!r:.60} is not known. {suggest(value, RUNTIME_NAMES)}")
    return value


def _image(value: object) -> object:
    if isinstance(value, str) and not value.strip():
        raise ValueError("is empty; name an image, or give None for the host's system folders")
    is_path = isinstance(value, os.PathLike) or str(value).startswith(IMAGE_PATH_STARTS)
    return str(absolute_path(value)) if is_path else value


def _snapshot(value: object) -> object:
    key = getattr(value, "id", value)
    if key is not None and not (isinstance(key, str) and key.strip()):
        raise ValueError(f"must be a snapshot, or its name or id, not {value!r:.60}")
    return key


def _syslog(value: object) -> str | None:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    return None if text is None else SyslogAddress.check(text)


def _digest(value: object) -> str | None:
    if value is None:
        return None
    if not (found := re.fullmatch(r"(?:sha256:)?([0-9a-f]{64})", str(value).strip().lower())):
        raise ValueError("must be a whole digest, as `fumehood policy check` prints it")
    return f"sha256:{found[1]}"


_Duration = Annotated[float | None, BeforeValidator(units.parse_duration)]
_Folder = Annotated[Path, BeforeValidator(absolute_path)]
_Policy = Annotated[Policy | str | Path, PlainValidator(_policy), PlainSerializer(_written_policy)]


class SandboxConfig(BaseSettings):
    """Where and under what policy a sandbox runs. It cannot be changed once made.

    Each setting comes from the first of these that gives it: an argument, a variable such as
    `FUMEHOOD_RUNTIME`, or the user's `~/.config/fumehood/config.toml`. Nothing is read from the
    workspace or the current folder, not even `.env`.

    Attributes:
        policy: A preset's name, the path of a policy file, or a `Policy`.
        runtime: The name of the runtime that makes the container, or `"auto"`.
        image: The image that is the root. With None, the host's system folders are.
        workspace: The folder that commands work in. With None, it is empty scratch space.
        state_dir: The folder that holds the registry, the output and the audit log.
        fresh_per_command: Whether every command gets a new container.
        track_changes: Whether changes to a read-write workspace are tracked.
        expect_policy: The digest of the only policy under which a sandbox may start.
        keep_for: The seconds for which ended processes are kept. None is no limit.
        keep_size: The bytes of their output that are kept. None is no limit.
        snapshot: The name or id of the snapshot whose files the sandbox starts with.
        keep_stopped_for: The seconds for which it is kept once stopped. None is no limit.
        syslog: The address of a syslog server that gets a copy of the audit log.
    """

    model_config = SettingsConfigDict(frozen=True, extra="forbid", case_sensitive=True)

    policy: _Policy = "baseline"
    runtime: Annotated[str, BeforeValidator(_runtime)] = "auto"
    image: Annotated[str | None, BeforeValidator(_image)] = None
    workspace: _Folder | None = None
    state_dir: _Folder = Field(default_factory=usual_state_dir)
    fresh_per_command: bool = False
    track_changes: bool = False
    expect_policy: Annotated[str | None, BeforeValidator(_digest)] = None
    keep_for: _Duration = KEEP_FOR
    keep_size: Annotated[int | None, BeforeValidator(units.parse_size)] = KEEP_SIZE
    snapshot: Annotated[str | None, BeforeValidator(_snapshot)] = None
    keep_stopped_for: _Duration = KEEP_STOPPED_FOR
    syslog: Annotated[str | None, BeforeValidator(_syslog)] = None

    def __init__(
        self,
        /,
        *,
        policy: Policy | PolicyKeys | str | os.PathLike[str] = NOT_GIVEN,
        runtime: str = NOT_GIVEN,
        image: str | os.PathLike[str] | None = NOT_GIVEN,
        workspace: str | os.PathLike[str] | None = NOT_GIVEN,
        state_dir: str | os.PathLike[str] = NOT_GIVEN,
        fresh_per_command: bool = NOT_GIVEN,
        track_changes: bool = NOT_GIVEN,
        expect_policy: str | None = NOT_GIVEN,
        keep_for: float | str | None = NOT_GIVEN,
        keep_size: int | str | None = NOT_GIVEN,
        snapshot: "str | fumehood.Snapshot | fumehood.AsyncSnapshot | None" = NOT_GIVEN,
        keep_stopped_for: float | str | None = NOT_GIVEN,
        syslog: str | os.PathLike[str] | None = NOT_GIVEN,
        **unknown: Never,
    ) -> None:
        """Gather and check the settings. A relative path starts from the current folder.

        Args:
            policy: A preset's name (default `"baseline"`), the path of a policy file, a
                `Policy`, or the keys of one.
            runtime: A runtime's name, such as `"builtin"` or `"docker"`. The default, `"auto"`,
                takes the first that works.
            image: An image's name or path. By default the host's system folders are the root.
            workspace: A folder for commands to work in, which is shown at its real path.
            state_dir: Where the registry and output are kept. The default is
                `~/.local/state/fumehood`.
            fresh_per_command: Give every command a new container.
            track_changes: Track changes to a read-write workspace, for `changes()`.
            expect_policy: A policy's digest. A sandbox refuses to start under any other policy.
            keep_for: How long ended processes are kept: seconds, or a duration (default `"7d"`).
            keep_size: How much of their output is kept: bytes, or a size (default `"2GiB"`).
            snapshot: A `Snapshot`, or its name or id, to start from. The sandbox gets its files
                and its image, and its workspace as an overlay.
            keep_stopped_for: How long a detached sandbox's files are kept once it has stopped:
                seconds, or a duration (default `"30d"`).
            syslog: Where to send each line of the audit log as it is written: a socket's path
                such as `"/dev/log"`, `"udp://HOST:PORT"` or `"tcp://HOST:PORT"`.
            **unknown: Any other setting is refused, and the error names the nearest right one.

        Raises:
            UsageError: A setting is unknown or wrong. The message names the argument, the
                variable, or the file and line.
            PolicyError: The keys given as `policy` have a fault.
        """
        given = locals()
        warn_of_misspelt_variables()
        arguments = {name: given[name] for name in CONFIG_FIELDS if given[name] is not NOT_GIVEN}
        arguments |= unknown
        inputs = fingerprint(arguments) if type(self) is SandboxConfig else None
        if inputs and (state := _remembered.get(inputs)):
            self.__setstate__(state)
            return
        self._gather(arguments)
        # A policy that the config file holds as a table may extend files, which may change.
        if inputs and not isinstance(self.policy, Policy) and fingerprint(arguments) == inputs:
            if len(_remembered) >= _MAX_REMEMBERED:
                _remembered.clear()
            _remembered[inputs] = self.__getstate__()

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Tell pydantic-settings the sources, strongest first. No `.env` is among them."""
        # Its own source for variables would take `fumehood_policy` for `FUMEHOOD_POLICY`, or else
        # demand `FUMEHOOD_policy`. Its source for TOML has no bound, and takes no byte order mark.
        others = (from_variables(cls.model_fields), dict(_config_document().data))
        return (init_settings, *(InitSettingsSource(settings_cls, each) for each in others))

    def _gather(self, arguments: dict[str, Any]) -> None:
        known = type(self).model_fields
        own = Document(arguments, "SandboxConfig", UsageError)
        for name in arguments.keys() - known.keys():  # BaseSettings would obey `_env_file`
            raise own.fault([name], f"unknown key. {suggest(name, list(known))}")
        try:
            super().__init__(**arguments)
        except ValidationError as invalid:
            name = str(invalid.errors()[0]["loc"][0])
            if name in arguments:
                source = own
            elif name in from_variables(known):
                source = Document({}, variable_of(name), UsageError)
            else:
                source = _config_document()
            raise source.explain(invalid, type(self), only=name) from None


def _config_document() -> Document:
    path = config_file()
    return read_config_file(path) if os.path.exists(path) else Document({}, path, UsageError)


def settings_of(config: SandboxConfig) -> Settings:
    """Load a config's policy, and give all of it as plain data. Raises PolicyError."""
    policy = plain_copy(config.policy) if isinstance(config.policy, Policy) else load(config.policy)
    fields = {name: getattr(config, name) for name in CONFIG_FIELDS}
    return Settings(**fields)._replace(policy=policy)


def config_of(settings: Settings) -> SandboxConfig:
    """The `SandboxConfig` that gives these settings, with no second check."""
    fields = settings.config_fields()
    fields |= {"policy": as_policy(settings.policy), "runtime": settings.runtime_name}
    fields["snapshot"] = settings.snapshot_key
    return SandboxConfig.model_construct(**fields)
