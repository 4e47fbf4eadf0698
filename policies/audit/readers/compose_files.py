"""Merges Compose files with all that they include and extend, and keeps each value's place."""

import os
from collections.abc import Iterable
from dataclasses import replace

from fumehood.policies.audit.model import Grant, Subject
from fumehood.policies.audit.origin import Origin
from fumehood.policies.audit.parse import Parsed, parse_yaml
from fumehood.policies.audit.readers import common
from fumehood.policies.audit.tree import OVERRIDE, RESET, Node, merged

MAX_DEPTH = 16  # of `include` and `extends` together
TAGS = (OVERRIDE, RESET)

_PAIRS = ("environment", "sysctls", "networks")  # each may be a list or a mapping
_SECTIONS = ("services", "networks", "volumes", "secrets", "configs")


def parse(text: str) -> Parsed:
    return parse_yaml(text, TAGS)


class Project:
    """What cannot be followed is undecided, and is recorded on `subject`."""

    def __init__(self, origin: Origin, subject: Subject) -> None:
        self._origin, self._subject = origin, subject

    def whole(self, root: Node, folder: str, depth: int = 0) -> Node:
        """One file with its includes, and with each service's `extends` written out.

        `folder` is the real folder that its relative paths start from.
        """
        if depth > MAX_DEPTH:
            raise root["include"].fault(f"goes over {MAX_DEPTH} deep. Does it form a circle?")
        services = {
            name: self._extended(root, service, folder, depth)
            for name, service in root["services"].entries().items()
        }
        own = replace(root, value=root.entries() | {"services": Node(services, root.line)})
        included = (self._included(entry, folder, depth + 1) for entry in root["include"].items())
        return overlaid([*included, own])

    def _included(self, entry: Node, folder: str, depth: int) -> Node:
        is_long = isinstance(entry.value, dict)
        paths = (entry["path"] if is_long else entry).required().one_or_more()
        start = entry["project_directory"].text() if is_long else ""
        start = start or os.path.dirname(paths[0].text())
        if "$" in start:
            self._undecided(entry, "includes a project whose folder depends on a variable")
        shown = common.located(start or ".", entry.line)
        parts = []
        for path in paths:
            root = self._origin.follow(path, os.path.join(folder, path.text()), parse, shown)
            if root is None:
                self._undecided(path, f"includes {path.text()}, which is no file here")
            else:
                self._origin.count(path, root)
                parts.append(self.whole(root, os.path.join(folder, start), depth))
        return overlaid(parts)

    def _extended(self, root: Node, service: Node, folder: str, depth: int) -> Node:
        extends = service["extends"]
        if not extends.is_set:
            return service
        if depth > MAX_DEPTH:
            raise extends.fault(f"goes over {MAX_DEPTH} deep. Does it form a circle?")
        is_long = isinstance(extends.value, dict)
        name = (extends["service"] if is_long else extends).text()
        file = extends["file"].text() if is_long else ""
        other: Node | None = root
        if file:
            shown = common.located(os.path.dirname(file) or ".", extends.line)
            path = os.path.join(folder, file)
            other = self._origin.follow(extends, path, parse, shown)
            folder = os.path.dirname(path)
        if other is None or not (base := other["services"][name]).is_set:
            return service  # it keeps its `extends`, which the reader reports as undecided
        base = self._extended(other, base, folder, depth + 1)
        self._origin.count(extends, base)
        own = {key: node for key, node in service.entries().items() if key != "extends"}
        return laid_over(base, replace(service, value=own))

    def _undecided(self, node: Node, what: str) -> None:
        self._subject.add(Grant.UNDECIDED, node.line, what)


def overlaid(roots: Iterable[Node]) -> Node:
    """Merge whole files, each over those before it."""
    sections: dict[str, dict[str, Node]] = {key: {} for key in _SECTIONS}
    for root in roots:
        for key, section in sections.items():
            for name, node in root[key].entries().items():
                if node.written == RESET:
                    section.pop(name, None)
                elif name not in section:
                    section[name] = node
                elif key == "services":
                    section[name] = laid_over(section[name], node)
                else:
                    section[name] = merged(section[name], node, join_lists=False)
    return Node({key: Node(section, 1) for key, section in sections.items()}, 1)


def laid_over(base: Node, service: Node) -> Node:
    """Merge two versions of a service. Lists are joined, so nothing that either allows is lost."""
    result = merged(_with_mappings(base), _with_mappings(service), join_lists=True)
    commands = {key: service[key] for key in ("command", "entrypoint") if service[key].is_set}
    if service["healthcheck"]["test"].is_set:
        check = merged(base["healthcheck"], service["healthcheck"], join_lists=False)
        commands["healthcheck"] = check
    return replace(result, value=result.entries() | commands)


def _with_mappings(service: Node) -> Node:
    entries = service.entries()
    for key in _PAIRS:
        if isinstance(service[key].value, list):
            pairs = common.pairs(service[key])
            mapping = {name: replace(node, value=value) for name, node, value in pairs}
            entries[key] = replace(service[key], value=mapping)
    return replace(service, value=entries)
