"""The kinds of value that a policy's keys take, and how each is checked.

Each public alias is `Annotated[what a user may write, the pydantic type that checks it]`.
"""

import os
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator

from fumehood.policies import units
from fumehood.policies.commands.matching import parse_rule
from fumehood.policies.document import suggest
from fumehood.policies.hosts import HostRule
from fumehood.policies.mounts import is_reserved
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


def _inner_path(value: str) -> str:
    path = posixpath.normpath("/" + value.lstrip("/"))
    if not value.startswith("/") or is_reserved(path):
        raise ValueError(f"nothing can be shown at {value!r:.60}; give a full path such as /app")
    return path


def _pattern(value: str) -> str:
    # Imported late: pathspec is slow to load, and few policies need it.
    from pathspec import GitIgnoreSpec  # noqa: PLC0415

    try:
        (pattern,) = GitIgnoreSpec.from_lines([value]).patterns
        if pattern.include is not None:
            return value
    except (ValueError, re.error):
        pass
    raise ValueError(f"{value!r:.60} is not a gitignore pattern that matches anything; mend it")


def _host(entry: str) -> str:
    HostRule.parse(entry)
    return entry.lower()


def _command(entry: str) -> str:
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


def _limit(parse: Callable[[object], float | None], least: str, most: str | None = None) -> object:
    low, high = parse(least) or 0, parse(most) or units.MAX_NUMBER

    def check(value: object) -> float | None:
        number = parse(value)
        if number is not None and number < low:
            raise ValueError(f"{value!r:.60} is too small; the least is {least}")
        if number is not None and number > high:
            raise ValueError(f'is too large; the most is {most}, or write "{units.UNLIMITED}"')
        return number

    return Annotated[Any, PlainValidator(check)]


def _path_as_text(value: Any) -> Any:
    return value.__fspath__() if hasattr(value, "__fspath__") else value


def _whole_number_as_text(value: object) -> object:
    return str(value) if type(value) is int else value


def _sorted(entries: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted(set(entries)))


def _last_of_each(patterns: tuple[str, ...]) -> tuple[str, ...]:
    """Of equal gitignore patterns, only the last one counts."""
    return tuple(dict.fromkeys(patterns[::-1]))[::-1]


def _list_of(
    entry: Any,
    *checks: Callable[[str], str],
    order: Callable[[tuple[str, ...]], tuple[str, ...]] = _sorted,
) -> object:
    for check in checks:
        entry = Annotated[entry, AfterValidator(check)]
    return Annotated[tuple[entry, ...], Field(max_length=MAX_ENTRIES), AfterValidator(order)]


def table_of(value: Any) -> object:
    """The pydantic type of a table whose keys are the names of variables."""
    return Annotated[dict[_Variable, value], Field(max_length=MAX_ENTRIES)]


_Entry = Annotated[str, BeforeValidator(_path_as_text), AfterValidator(_entry)]
_Variable = Annotated[str, AfterValidator(_variable)]
_InnerPath = Annotated[_Entry, AfterValidator(_inner_path)]
_Value = Annotated[str, BeforeValidator(_whole_number_as_text), AfterValidator(_text)]

Version = Annotated[int, Annotated[int, BeforeValidator(_version)]]
Workspace = WorkspaceMode
Path = Annotated[str | os.PathLike[str], _Entry]
Paths = Annotated[Sequence[str | os.PathLike[str]], _list_of(_Entry)]
Aliases = Annotated[
    Mapping[str, str | os.PathLike[str]],
    Annotated[dict[_InnerPath, _Entry], Field(max_length=MAX_ENTRIES)],
]
Patterns = Annotated[Sequence[str], _list_of(_Entry, _pattern, order=_last_of_each)]
Hosts = Annotated[Sequence[str], _list_of(_Entry, _host)]
CommandRules = Annotated[Sequence[str], _list_of(_Entry, _command)]
Controls = Annotated[Sequence[str], _list_of(str, _control)]
Variable = Annotated[str, _Variable]
Variables = Annotated[Sequence[str], _list_of(_Variable)]
Assignments = Annotated[Mapping[str, str | int], table_of(_Value)]
Size = Annotated[int | str | None, _limit(units.parse_size, "1B")]
Memory = Annotated[int | str | None, _limit(units.parse_size, "4MiB")]
Scratch = Annotated[int | str | None, _limit(units.parse_size, "64KiB")]
Cpus = Annotated[float | str | None, _limit(units.parse_number, "0.01", "65536")]
Processes = Annotated[int | str | None, _limit(units.parse_count, "4", "4194304")]
Duration = Annotated[float | str | None, _limit(units.parse_duration, "1ms", "365d")]
