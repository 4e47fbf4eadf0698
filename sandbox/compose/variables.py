"""A Compose file's variables: `.env` files, and `${NAME}` in its values. No I/O."""

import io
import re
from collections.abc import Callable, Mapping
from dataclasses import replace

from dotenv.parser import parse_stream

from fumehood.building.words import WordError, interpolate
from fumehood.policies.audit.tree import Node

MAX_CHARACTERS = 16 << 20  # of one file's values, once their variables are filled in

_LITERAL = re.compile(r"[^=]*=\s*'")
_NAME = re.compile(r"[!-~]+")


def parse_env(name: str, text: str, known: Mapping[str, str]) -> dict[str, str]:
    """The variables that an env file sets. `known` ones win where a value uses one."""
    found: dict[str, str] = {}
    size = 0
    for key, value, original, is_wrong in parse_stream(io.StringIO(text)):
        written = original.string.lstrip()
        line = original.line + original.string.count("\n", 0, -len(written))
        if is_wrong or (key is not None and not _NAME.fullmatch(key)):
            raise ValueError(f"{name}, line {line}: write NAME=VALUE in ASCII, and close any quote")
        if key is None or (value is None and key not in known):
            continue
        try:
            if value is not None and not _LITERAL.match(written):
                value = interpolate(value, {**found, **known}, lambda _: None)
        except WordError as error:
            raise ValueError(f"{name}, line {line}: {error}") from None
        found[key] = known[key] if value is None else value
        if (size := size + len(found[key])) > MAX_CHARACTERS:
            raise ValueError(f"{name} has over {MAX_CHARACTERS} characters; shorten it")
    return found


def filled_in(
    document: Node, variables: Mapping[str, str], on_unset: Callable[[str], None]
) -> Node:
    size = 0

    def fill(node: Node) -> Node:
        nonlocal size
        if isinstance(node.value, dict):
            return replace(node, value={key: fill(each) for key, each in node.entries().items()})
        if isinstance(node.value, list):
            return replace(node, value=list(map(fill, node.items())))
        if not isinstance(node.value, str):
            return node
        try:
            text = interpolate(node.value, variables, on_unset) if "$" in node.value else node.value
        except WordError as error:
            raise node.fault(f"cannot be filled in: {error}") from None
        if "\0" in text or (size := size + len(text)) > MAX_CHARACTERS:
            raise node.fault(f"has a NUL, or makes the file over {MAX_CHARACTERS} characters long")
        return replace(node, value=text, written=text)

    return fill(document)
