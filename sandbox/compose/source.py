"""The Compose file that is being read, and what its keys are judged by."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from fumehood.compose.bounds import Bounds
from fumehood.policies.audit.tree import Node
from fumehood.policies.resolved import ResolvedPolicy

Fields = dict[str, Any]
"""A part of a Service. Across files, dicts merge, lists add up and the rest is replaced."""


class Source(NamedTuple):
    name: str  # as it is shown
    folder: str  # where its relative paths start
    variables: Mapping[str, str]
    bounds: Bounds
    policy: ResolvedPolicy

    def path(self, node: Node) -> str:
        return self.path_of(node.required().scalar())

    def path_of(self, text: str) -> str:
        return os.path.join(self.folder, os.path.expanduser(text))

    def at(self, node: Node, problem: str) -> str:
        return f"{self.name}, {node.fault(problem)}"

    def notice(self, node: Node, effect: str) -> Fields:
        return {"notices": [self.at(node, effect)]}


def merged(*parts: Mapping[str, Any]) -> Fields:
    whole: Fields = {}
    for key, new in (item for part in parts for item in part.items()):
        old = whole.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            new = merged(old, new)
        elif isinstance(old, list) and isinstance(new, list):
            new = list(dict.fromkeys(old + new))
        whole[key] = new
    return whole
