"""Parsed values that carry their line number and check their type on access."""

from dataclasses import dataclass, replace
from typing import Any

from fumehood.policies.errors import PolicyError

_TYPES = {
    dict: "a mapping",
    list: "a list",
    str: "text",
    bool: "true or false",
    int: "a whole number",
    float: "a fraction",
}


class UnreadableError(PolicyError):
    """A problem at one line of a file. The caller adds the file's name."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


@dataclass(frozen=True, slots=True)
class Node:
    """A parsed value. A missing key reads as null, and null reads as an empty value of any type."""

    value: Any  # dict[str, Node], list[Node] or a scalar
    line: int
    written: str = ""  # a scalar's original text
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
