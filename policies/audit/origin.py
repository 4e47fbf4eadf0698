"""The file that a reader is given, and its way to the other files that this one names."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from fumehood.policies.audit.files import Files
from fumehood.policies.audit.model import Subject, place_of
from fumehood.policies.audit.parse import MAX_VALUES, Parsed
from fumehood.policies.audit.tree import ForeignLine, Node, UnreadableError

MAX_FOLLOWED = 1024  # times that one file, with all that it leads to, names another


@dataclass
class Origin:
    name: str
    files: Files
    followed: list[str] = field(default_factory=list)
    _read: dict[tuple[str, str], Node] = field(default_factory=dict)
    _values: int = 0

    def subject(self, name: str, node: Node, part: str = "") -> Subject:
        return Subject(name, place_of(self.name, node.line), part, self.name)

    def follow(
        self, by: Node, path: str, parse: Callable[[str], Parsed], folder: str = "."
    ) -> Node | None:
        """Read the file that the node `by` names. Return None if there is no such file.

        `folder` is what the file's own relative paths start from, seen from the project.
        """
        path = os.path.normpath(path)
        if "\0" in path or not self.files.is_file(path):
            return None
        self.followed.append(path)
        if len(self.followed) > MAX_FOLLOWED:
            raise by.fault(f"leads to over {MAX_FOLLOWED} files. Do they form a circle?")
        if (path, folder) not in self._read:
            self._read[path, folder] = self._parsed(by, path, parse, folder)
        return self._read[path, folder]

    def _parsed(self, by: Node, path: str, parse: Callable[[str], Parsed], folder: str) -> Node:
        try:
            documents = parse(self.files.text(path)).documents
        except UnreadableError as error:
            raise UnreadableError(ForeignLine(error.line, path, folder), error.problem) from None
        if len(documents) > 1:
            raise by.fault("names a file with several documents; keep one")
        root = documents[0] if documents else Node(None, 1)
        self.count(by, root)
        return _moved(root, path, folder)

    def count(self, by: Node, copied: Node) -> None:
        """Charge for values that are used a second time, so that reuse cannot multiply them."""
        pending = [copied]
        while pending:
            value = pending.pop().value
            if isinstance(value, dict | list):
                pending += value.values() if isinstance(value, dict) else value
            self._values += 1
            if self._values > MAX_VALUES:
                raise by.fault(f"brings in over {MAX_VALUES:,} values in all; split the file")


def _moved(node: Node, file: str, folder: str) -> Node:
    value = node.value
    if isinstance(value, dict):
        value = {key: _moved(child, file, folder) for key, child in value.items()}
    elif isinstance(value, list):
        value = [_moved(child, file, folder) for child in value]
    return replace(node, value=value, line=ForeignLine(node.line, file, folder))
