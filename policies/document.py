"""Unchecked settings from a TOML file or a mapping, and errors that name the key and line."""

import difflib
import re
import reprlib
import tomllib
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, get_args

from fumehood.policies.errors import FumehoodError
from fumehood.policies.escaping import printable
from fumehood.policies.reading import (
    MAX_FILE_BYTES,
    TooLargeError,
    decode,
    read_bounded,
    undecodable,
)

if TYPE_CHECKING:  # this module is used to find the state folder, which must not load pydantic
    from pydantic import BaseModel, ValidationError

MAX_FAULTS_SHOWN = 10
MAX_KEY_DEPTH = 64  # tomllib's work grows with the square of a dotted key's depth

Location = Sequence[str | int]


class _NotGiven:
    def __repr__(self) -> str:
        return "..."


NOT_GIVEN: Any = _NotGiven()  # the default of an argument for which None is a value

_EXPECTED = {
    "tuple_type": 'a list, such as ["a", "b"]',
    "string_type": "text in quotes",
    "model_type": "a table",
    "dict_type": "a table",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
    "path_type": "a path",
}


@dataclass(frozen=True)
class Document:
    """Settings that are not checked yet, with all that an error message needs to place a fault."""

    data: Mapping[str, Any]
    name: str  # what error messages call this document
    error: type[FumehoodError]  # the class of its errors
    text: str = ""  # the file's text; empty for a mapping
    table: tuple[str, ...] = ()  # the keys that lead to `data`, if it is only part of the file

    @classmethod
    def read(cls, path: str, error: type[FumehoodError]) -> "Document":
        """Parse a TOML file. Every failure is raised as `error`."""
        try:
            raw = read_bounded(path, MAX_FILE_BYTES)
        except TooLargeError:
            size = f"{MAX_FILE_BYTES // 1024} KiB"
            raise error(f"{path} is over {size}. Is it the right file?") from None
        except OSError as cause:
            fix = "Give the path of a TOML file."
            raise error(f"cannot read {path}: {cause.strerror}. {fix}") from None
        try:
            text = decode(raw)
            return cls(parse(text), path, error, text)
        except UnicodeDecodeError as cause:
            raise error(undecodable(path, cause)) from None
        except RecursionError:
            raise error(f"{path} is nested too deeply. Is it the right file?") from None
        except ValueError as cause:
            raise error(
                f"{path} is not valid TOML: {cause}{_lookalike(text, cause)}. "
                'Write each setting once, as key = "value", with straight quotes around text.'
            ) from None

    def fault(self, location: Location, problem: str) -> FumehoodError:
        """The error for a problem with the key at `location`."""
        return self.error(self._describe(location, problem))

    def explain(
        self, invalid: "ValidationError", model: "type[BaseModel]", only: str | None = None
    ) -> FumehoodError:
        """Turn pydantic's complaints about this document, or `only` one key, into one error."""
        faults = [f for f in invalid.errors() if only in (None, *f["loc"][:1])][:MAX_FAULTS_SHOWN]
        return self.error("\n".join(self._describe(f["loc"], _problem(f, model)) for f in faults))

    def _describe(self, location: Location, problem: str) -> str:
        keys = [*self.table, *(key for key in location if isinstance(key, str) and key != "[key]")]
        line = _line_of(self.text, keys)
        place = f"{self.name}, line {line}" if line else self.name
        return printable(f"{place}: {'.'.join(keys):.100}: {problem}")


def suggest(word: object, choices: Sequence[str]) -> str:
    """Advice for a misspelt word: the nearest of the choices, or else a list of all of them."""
    nearest = _nearest(word, choices)
    return f'Did you mean "{nearest}"?' if nearest else f"Use one of: {', '.join(choices)}."


def _nearest(word: object, choices: Sequence[str]) -> str | None:
    text = str(word)[:100].strip().lower()
    close = difflib.get_close_matches(text, choices, n=1)
    return next(iter(close or [c for c in choices if text and c.startswith(text)]), None)


def parse(text: str) -> dict[str, Any]:
    """Parse TOML. Raises ValueError, or RecursionError if it is nested too deeply."""
    part = r"""\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
    if text.count(".") >= MAX_KEY_DEPTH and re.search(f"(?:{part}){{{MAX_KEY_DEPTH}}}", text):
        raise RecursionError
    return tomllib.loads(text)


def _lookalike(text: str, cause: ValueError) -> str:
    """Name the non-ASCII character at the error, such as a curly quote, which is hard to spot."""
    if place := re.search(r"at line (\d+), column (\d+)", str(cause)):
        found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
        if not found.isascii():
            return f": found {unicodedata.name(found, ascii(found))}"
    return ""


def _problem(fault: Mapping[str, Any], model: "type[BaseModel]") -> str:
    kind = fault["type"]
    if kind == "extra_forbidden":
        return f"unknown key. {_right_key(fault['loc'], model)}"
    if kind == "value_error":
        return str(fault["ctx"]["error"])
    if kind == "missing":
        return "is missing; add it"
    if kind == "too_long":
        return f"has over {fault['ctx']['max_length']} entries; shorten it"
    given = reprlib.repr(fault["input"])
    if kind == "literal_error":
        choices = fault["ctx"]["expected"].split("'")[1::2]
        return f"{given} is not known. {suggest(fault['input'], choices)}"
    return f"must be {_EXPECTED[kind]}, not {given}" if kind in _EXPECTED else str(fault["msg"])


def _right_key(location: Location, model: "type[BaseModel]") -> str:
    *tables, key = location
    here = model
    for table in tables:
        here = _keys(here).get(str(table)) or here
    owning_tables = [name for name, inner in _keys(model).items() if inner and key in _keys(inner)]
    if owning_tables:
        return f"It belongs under [{owning_tables[0]}]."
    if key in _keys(model):
        return "It belongs at the top, above every [table]."
    return suggest(key, list(_keys(here)))


def _keys(model: "type[BaseModel]") -> dict[str, Any]:
    """Map each key's written name to its table's model, or to None for a plain value."""

    def table(annotation: object) -> object:
        kinds = (annotation, *get_args(annotation))
        return next((kind for kind in kinds if hasattr(kind, "model_fields")), None)

    return {f.alias or name: table(f.annotation) for name, f in model.model_fields.items()}


def _line_of(text: str, keys: Sequence[str]) -> int | None:
    """The line of the first statement that matches the longest prefix of the key path `keys`."""
    best, best_depth = None, 0
    for line, node in statements(text):
        depth = 0
        while depth < len(keys) and isinstance(node, dict) and keys[depth] in node:
            node, depth = node[keys[depth]], depth + 1
        if depth > best_depth:
            best, best_depth = line, depth
    return best


def statements(text: str) -> Iterator[tuple[int, Any]]:
    """Yield `(line, parsed_statement)` for valid TOML, because tomllib reports no positions."""
    header, pending, start = "", "", 1
    # Bound the work: a long value is parsed again at each line that might end it.
    budget = 4 * MAX_FILE_BYTES
    for number, line in enumerate(text.split("\n"), 1):
        continued = bool(pending)
        pending += line + "\n"
        if continued and not any(end in line for end in ("]", '"""', "'''")):
            continue
        if (budget := budget - len(header) - len(pending)) < 0:
            return
        is_header = pending.lstrip().startswith("[")
        try:
            yield start, tomllib.loads(pending if is_header else header + pending)
        except tomllib.TOMLDecodeError:
            continue
        header, pending, start = pending if is_header else header, "", number + 1
