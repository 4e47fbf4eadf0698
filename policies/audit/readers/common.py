"""Helpers for the values that several formats write in the same way."""

import posixpath
import re

from fumehood.policies import units
from fumehood.policies.audit import risks
from fumehood.policies.audit.model import Grant, Place, Subject
from fumehood.policies.audit.tree import Node

_PORTS = re.compile(r"[0-9]{1,5}(-[0-9]{1,5})?")


def mount(subject: Subject, at: int | Place, path: str, *, writable: bool) -> None:
    path = re.sub("^//", "/", path.replace("\\", "/"))
    # normpath would reduce "~/.." to ".", so the "~" is kept out of it.
    home = re.match(r"~/(?=\.\.)", path)
    normal = "~/" + posixpath.normpath(path[2:]) if home else posixpath.normpath(path)
    subject.add(Grant.WRITES if writable else Grant.READS, at, normal)


def variable(subject: Subject, at: int | Place, name: str, value: str) -> None:
    if risks.is_secret(name, value):
        subject.add(Grant.SECRET_VALUE, at, name)


def variables(subject: Subject, entries: Node) -> None:
    for entry in entries.items():
        name, _, value = entry.text().partition("=")
        variable(subject, entry.line, name, value)


def capability(node: Node) -> str:
    return node.required().text().upper().removeprefix("CAP_")


def port(subject: Subject, node: Node, address: str, ports: str) -> None:
    if ports and not _PORTS.fullmatch(ports):
        raise node.fault("must name a port or a range, such as 8080 or 8000-8010")
    subject.add(Grant.PORT, node.line, f"{address or '0.0.0.0'}:{ports or 0}")


def amount(node: Node) -> float | None:
    """A count or a size, with or without a unit."""
    text = node.scalar().strip()
    if re.fullmatch(r"-1|0+(\.0*)?[a-zA-Z]{0,3}", text) or not node.is_set:
        return None
    try:
        if re.fullmatch(r"[\d.]+([eE][+-]?\d+)?", text):
            return units.parse_number(float(text))
        return units.parse_size(text)
    except ValueError:
        raise node.fault("must be a number, or a size such as 512M") from None
