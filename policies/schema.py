"""The keys of a policy and the values that each takes.

A default here is the strictest choice, and never changes: digests leave defaults out.
"""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from fumehood.policies import units
from fumehood.policies.document import suggest
from fumehood.policies.report import CONTROLS
from fumehood.policies.spec import WorkspaceMode

VERSION = 1
MAX_ENTRIES = 4096
MAX_TEXT = 100_000  # the kernel takes 128 KiB for one environment variable
MAX_PATH = 4096


def _text(value: str) -> str:
    if re.search("[\0\ud800-\udfff]", value):
        raise ValueError("holds a NUL character or bytes that are not UTF-8; remove them")
    if len(value) > MAX_TEXT:
        raise ValueError(f"is over {MAX_TEXT} characters; shorten it")
    return value


def _entry(value: str) -> str:
    if not value.strip() or len(value) > MAX_PATH:
        raise ValueError(f"each entry must have 1 to {MAX_PATH} characters")
    return _text(value)


def _pattern(value: str) -> str:
    from pathspec import GitIgnoreSpec

    try:
        (pattern,) = GitIgnoreSpec.from_lines([value]).patterns
        if pattern.include is not None:
            return value
    except (ValueError, re.error):
        pass
    raise ValueError(f"{value!r:.60} is not a gitignore pattern that matches anything; mend it")


def _host(entry: str) -> str:
    from fumehood.policies.hosts import HostRule

    HostRule.parse(entry)
    return entry.lower()


def _command(entry: str) -> str:
    from fumehood.policies.commands.matching import parse_rule

    parse_rule(entry)
    return entry


def _variable(name: str) -> str:
    if not re.fullmatch(r"[^=\s]+", name):
        raise ValueError(f'{name!r:.60} cannot name a variable; write a name such as "CI"')
    return _entry(name)


def _control(name: str) -> str:
    if name not in CONTROLS:
        raise ValueError(f"{name!r:.60} is not a control. {suggest(name, list(CONTROLS))}")
    return name


def _version(value: object) -> int:
    if value not in (VERSION, str(VERSION)):
        raise ValueError(
            f"this fumehood reads version {VERSION}, not {value!r:.20}; "
            f"upgrade fumehood, or write version = {VERSION}"
        )
    return VERSION


def _limit(
    parse: Callable[[object], float | None], least: str, most: str | None = None
) -> BeforeValidator:
    low, high = parse(least) or 0, parse(most) or units.MAX_NUMBER

    def check(value: object) -> float | None:
        number = parse(value)
        if number is not None and number < low:
            raise ValueError(f"{value!r:.60} is too small; the least is {least}")
        if number is not None and number > high:
            raise ValueError(f'is too large; the most is {most}, or write "{units.UNLIMITED}"')
        return number

    return BeforeValidator(check)


def _path_as_text(value: Any) -> Any:
    return value.__fspath__() if hasattr(value, "__fspath__") else value


def _whole_number_as_text(value: object) -> object:
    return str(value) if type(value) is int else value


_Bounded = Field(max_length=MAX_ENTRIES)
_Sorted = AfterValidator(lambda entries: tuple(sorted(set(entries))))
# Of equal gitignore patterns, only the last one counts.
_LastOfEach = AfterValidator(lambda entries: tuple(dict.fromkeys(entries[::-1]))[::-1])
_Entry = Annotated[str, BeforeValidator(_path_as_text), AfterValidator(_entry)]
_Entries = Annotated[tuple[_Entry, ...], _Bounded, _Sorted]
_Hosts = Annotated[tuple[Annotated[_Entry, AfterValidator(_host)], ...], _Bounded, _Sorted]
_Commands = Annotated[tuple[Annotated[_Entry, AfterValidator(_command)], ...], _Bounded, _Sorted]
_Pattern = Annotated[_Entry, AfterValidator(_pattern)]
_Variable = Annotated[str, AfterValidator(_variable)]
_Value = Annotated[str, BeforeValidator(_whole_number_as_text), AfterValidator(_text)]


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Filesystem(Table):
    workspace: WorkspaceMode = "overlay"
    copy_workspace: bool = False
    root: Literal["read-only", "overlay"] = "read-only"
    toolchains: bool = False
    read: _Entries = ()
    write: _Entries = ()
    hide: Annotated[tuple[_Pattern, ...], _Bounded, _LastOfEach] = ()


class Network(Table):
    mode: Literal["none", "allowlist", "open"] = "none"
    allow: _Hosts = ()


class Limits(Table):
    """Sizes are in bytes and the timeout in seconds. None is no limit."""

    memory: Annotated[int | None, _limit(units.parse_size, "4MiB")] = 2**30
    cpus: Annotated[float | None, _limit(units.parse_number, "0.01", "65536")] = 2.0
    processes: Annotated[int | None, _limit(units.parse_count, "4", "4194304")] = 512
    scratch: Annotated[int | None, _limit(units.parse_size, "64KiB")] = 2**29
    output: Annotated[int | None, _limit(units.parse_size, "1B")] = 2**26
    timeout: Annotated[float | None, _limit(units.parse_duration, "1ms", "365d")] = 600.0
    max_timeout: Annotated[float | None, _limit(units.parse_duration, "1ms", "365d")] = 600.0


class Environment(Table):
    pass_: Annotated[tuple[_Variable, ...], _Bounded, _Sorted] = Field(default=(), alias="pass")
    set: Annotated[dict[_Variable, _Value], _Bounded] = {}


class Secret(Table):
    from_env: _Variable
    hosts: _Hosts


class Commands(Table):
    allow: _Commands = ()
    ask: _Commands = ()
    deny: _Commands = ()


class Enforcement(Table):
    optional: Annotated[tuple[Annotated[str, AfterValidator(_control)], ...], _Sorted] = ()


class Rules(Table):
    """All that a policy decides."""

    version: Annotated[int, BeforeValidator(_version)] = VERSION
    user: Literal["default", "root"] = "default"
    filesystem: Filesystem = Field(default_factory=Filesystem)
    network: Network = Field(default_factory=Network)
    limits: Limits = Field(default_factory=Limits)
    environment: Environment = Field(default_factory=Environment)
    secrets: Annotated[dict[_Variable, Secret], _Bounded] = {}
    commands: Commands = Field(default_factory=Commands)
    enforcement: Enforcement = Field(default_factory=Enforcement)


class Layer(Rules):
    """One file: the keys that it sets are laid over what it extends."""

    extends: _Entry = "baseline"
