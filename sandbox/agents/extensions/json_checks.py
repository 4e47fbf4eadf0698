"""Bounds and checks for JSON that an extension's author wrote."""

import json
import math
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError

from fumehood.agents.extensions.errors import ExtensionError
from fumehood.base.text import clean
from fumehood.policies.errors import UsageError
from fumehood.policies.escaping import printable

MAX_DEPTH = 64
MAX_SHOWN = 500  # characters of an extension's own words in an error

JsonObject = dict[str, Any]
"""A dict that is made of JSON's types."""


class Shape(BaseModel):
    """Unknown fields are ignored, as the protocol asks."""

    model_config = ConfigDict(strict=True, frozen=True, protected_namespaces=(), defer_build=True)


S = TypeVar("S", bound=Shape)


def canonical(value: object) -> str:
    """Serialise a value for comparison. Unlike Python's `==`, this distinguishes true from 1."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def size_of(value: object) -> int:
    return len((value if isinstance(value, str) else canonical(value)).encode(errors="replace"))


def at_most(limit: int) -> AfterValidator:
    def check(value: Any) -> Any:
        if size_of(value) > limit:
            raise ValueError(f"is over {limit} bytes")
        return value

    return AfterValidator(check)


def _name(text: str) -> str:
    if not text or not text.isprintable() or set(text) & set(" :"):
        raise ValueError("must be printable, not empty, and without spaces or colons")
    return text


def _filled(text: str) -> str:
    if not text.strip():
        raise ValueError("is empty")
    return text


Name = Annotated[str, at_most(64), AfterValidator(_name)]
Filled = Annotated[str, AfterValidator(_filled)]


def check_plain(value: object) -> None:
    """Raise ValueError if a value is nested too deeply, or has a number that JSON lacks."""
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH + 1):
        if any(isinstance(item, float) and not math.isfinite(item) for item in level):
            raise ValueError("a number is out of range")
        nests = (v.values() if isinstance(v, dict) else v for v in level if type(v) in (dict, list))
        if not (level := [item for nest in nests for item in nest]):
            return
    raise ValueError(f"values are nested over {MAX_DEPTH} deep")


def cleaned(value: Any) -> Any:
    """Return a JSON value with the escape codes removed from all its strings."""
    if isinstance(value, dict):
        return {clean(key): cleaned(item) for key, item in value.items()}
    if isinstance(value, list):
        return [cleaned(item) for item in value]
    return clean(value) if isinstance(value, str) else value


def quoted(text: object) -> str:
    return printable(str(text)[:MAX_SHOWN])


def checked(shape: type[S], value: object, what: str) -> S:
    try:
        return shape.model_validate(value)
    except ValidationError as invalid:
        fault = invalid.errors(include_url=False)[0]
        problem = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "model_type":
            problem = "must be an object"
        place = ".".join(map(str, fault["loc"]))
        raise ExtensionError(f"{what}: {quoted(f'{place}: {problem}'.lstrip(': '))}") from None


def json_copy(value: object) -> Any:
    """Deep-copy a value for an extension, so that the host's later changes do not affect it."""
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"an extension takes only JSON's types: {error}") from None
