"""Parsed values that carry their line number and check their type on access."""

from dataclasses import dataclass, replace
from typing import Any, Self

from fumehood.policies.errors import PolicyError

# Compose's tags for a value that replaces the one below it. The second also empties it.
OVERRIDE, RESET = "!override", "!reset"

_TYPES = {
    dict: "a mapping",
    list: "a list",
    str: "text",
    bool: "true or false",
    int: "a whole number",
    float: "a fraction",
}


class ForeignLine(int):
    """A line's number in another file than the audited one, such as an included file."""

    file: str
    folder: str  # what a relative path on this line starts from, seen from the project

    def __new__(cls, number: int, file: str, folder: str) -> Self:
        line = super().__new__(cls, number)
        line.file, line.folder = file, folder
        return line


class UnreadableError(PolicyError):
    """A problem at one line of a file. The caller adds the file's name."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")
        self.line, self.problem = line, problem


@dataclass(frozen=True, slots=True)
class Node:
    """A parsed value. A missing key reads as null, and null reads as an empty value of any type."""

    value: Any  # dict[str, Node], list[Node] or a scalar
    line: int
    written: str = ""  # a scalar's original text, or else a custom tag
    path: str = ""

    @property
    def is_set(self) -> bool:
        return self.value is not None

    def __getitem__(self, key: str) -> "Node":
        entries = self._as(dict) or {}
        # Refuse a key that differs only in case: some engines would accept it and others not.
        folded = key.casefold()
        for other, node in entries.items():
            if other != key and other.casefold() == folded:
                raise self._child(other, node).fault(f'is misspelt; write "{key}"')
        return self._child(key, entries.get(key) or Node(None, self.line))

    def entries(self) -> dict[str, "Node"]:
        return {key: self._child(key, node) for key, node in (self._as(dict) or {}).items()}

    def items(self) -> list["Node"]:
        nodes = enumerate(self._as(list) or ())
        return [replace(node, path=f"{self.path}[{index}]") for index, node in nodes]

    def text(self) -> str:
        return str(self._as(str) or "")

    def scalar(self) -> str:
        """Text, or a number or boolean as it was written."""
        return self.written if isinstance(self.value, int | float) else self.text()

    def one_or_more(self) -> list["Node"]:
        """The items of a list, or a single value as if it were a list of one."""
        return self.items() if isinstance(self.value, list) or not self.is_set else [self]

    def choice(self, *choices: str) -> str:
        """One of these words, or "" if it is not set."""
        if self.is_set and self.text() not in choices:
            raise self.fault(f"must be one of {', '.join(choices)}")
        return self.text()

    def flag(self) -> bool | None:
        return bool(self._as(bool)) if self.is_set else None

    def integer(self) -> int | None:
        return int(self._as(int)) if self.is_set else None

    def required(self) -> "Node":
        if self.value in (None, "", [], {}):
            raise self.fault("is missing or empty; add it")
        return self

    def fault(self, problem: str) -> UnreadableError:
        return UnreadableError(self.line, f"{self.path[-120:] or 'the document'} {problem}")

    def _child(self, key: str, node: "Node") -> "Node":
        path = f"{self.path}.{key:.120}".removeprefix(".")
        return Node(node.value, node.line, node.written, path)

    def _as(self, kind: type) -> Any:
        if self.is_set and type(self.value) is not kind:
            # The message leaves out the value, which may be a secret.
            raise self.fault(f"must be {_TYPES[kind]}, not {_TYPES[type(self.value)]}")
        return self.value


def merged(base: Node, over: Node, *, join_lists: bool) -> Node:
    """Lay one value over another. Mappings are merged key by key, at every depth."""
    if over.written in (OVERRIDE, RESET):
        return over
    if isinstance(base.value, dict) and isinstance(over.value, dict):
        shared = {
            key: merged(base.value[key], node, join_lists=join_lists)
            for key, node in over.value.items()
            if key in base.value
        }
        return replace(over, value=base.value | over.value | shared)
    if join_lists and isinstance(base.value, list) and isinstance(over.value, list):
        return replace(over, value=base.value + over.value)
    return over if over.is_set else base
