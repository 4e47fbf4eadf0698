"""Compose's ${VARIABLES}. The auditor's own environment is never consulted."""

import re
from dataclasses import replace

from fumehood.policies.audit.model import Grant, Subject
from fumehood.policies.audit.tree import Node

_VARIABLE = re.compile(r"\$(?:\$|(\w++)|\{(\w++)(?::?-([^{}$]*+)\}|\}|))")
_KNOWN = {"HOME": "~", "PWD": "."}


def resolved(subject: Subject, node: Node, key: str = "") -> Node:
    """Report each variable and put in its default. Leave out a value that has no default."""
    key = key or node.path.rpartition(".")[2]
    if isinstance(node.value, dict):
        return replace(node, value={k: resolved(subject, v, key) for k, v in node.value.items()})
    if isinstance(node.value, list):
        pairs = [(item, resolved(subject, item, key)) for item in node.value]
        return replace(node, value=[new for old, new in pairs if new.is_set or not old.is_set])
    if not isinstance(node.value, str):
        return node
    names, unknown = [], []

    def substitute(match: re.Match[str]) -> str:
        name, default = match[1] or match[2], match[3]
        if not name:
            return "$"
        if name in _KNOWN and (match[1] or match[0].endswith("}")):
            return _KNOWN[name]
        names.append(name)
        if not default:
            unknown.append(name)
        return default or ""

    text = _VARIABLE.sub(substitute, node.value)
    if names:  # with the whole text, so that accepting this accepts no other use of the variable
        subject.add(Grant.UNDECIDED, node.line, f"depends on a variable in {key}: {node.value}")
    return replace(node, value=None if unknown else text)
