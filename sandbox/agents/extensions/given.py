"""Checks of the arguments that a host gives."""

import json
import os
from collections.abc import Iterable
from typing import Any

from fumehood.api import arguments
from fumehood.policies.errors import UsageError


def plain(value: object) -> Any:
    """A copy that the caller cannot change under us."""
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"an extension takes only JSON's types: {error}") from None


def listed(what: str, given: object) -> list[Any]:
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise UsageError(f"{what} must be a list, not {given!r:.80}")
    return list(given)


def folder_path(what: str, given: object) -> str:
    path = arguments.text(what, given)
    try:
        if b"\0" not in os.fsencode(path):
            return path
    except UnicodeEncodeError:
        pass
    raise UsageError(f"{path!r:.80} is not a path; give {what}")
