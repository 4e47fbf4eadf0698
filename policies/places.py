"""Finds the file and line that set each key of a policy."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from fumehood.policies.document import Document, statements

Keys = tuple[str, ...]  # the tables that lead to a key, the key, and perhaps an entry of its list


class Place(NamedTuple):
    file: str
    line: int


class Places:
    """The places in an `extends` chain, whose `documents` come base first.

    A key that no file states gets the line of `extends` in the file `name`.
    """

    def __init__(self, name: str, documents: Sequence[Document]) -> None:
        self._known: dict[Keys, Place] = {("extends",): Place(name, 1)}
        for document in documents:
            lines = document.text.split("\n")
            for line, statement in statements(document.text):
                for keys, is_entry in _leaves(statement):
                    own = _entry_line(lines, line, keys[-1]) if is_entry else line
                    if keys != ("extends",) or document.name == name:
                        self._known[keys] = Place(document.name, own)
                        if is_entry:  # the resolved policy has hosts in lower case
                            self._known.setdefault(
                                (*keys[:-1], keys[-1].lower()), self._known[keys]
                            )

    def __call__(self, *keys: str) -> Place:
        return self.stated(keys) or self._known["extends",]

    def stated(self, *choices: Keys) -> Place | None:
        """The place of the first of these that a file states."""
        return next(filter(None, map(self._known.get, choices)), None)


def _leaves(table: Mapping[str, Any], *above: str) -> Iterator[tuple[Keys, bool]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _leaves(value, *above, key)
        else:
            yield (*above, key), False
        if isinstance(value, list):
            yield from (((*above, key, str(entry)), True) for entry in value)


def _entry_line(lines: Sequence[str], start: int, entry: str) -> int:
    forms = (f'"{entry}"', f"'{entry}'")
    for number in range(start, len(lines) + 1):
        line = lines[number - 1]
        if any(form in line for form in forms) and not line.lstrip().startswith("#"):
            return number
        if line.rstrip().endswith("]"):
            break
    return start
