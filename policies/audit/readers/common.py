"""Helpers for the values that several formats write in the same way."""

import itertools
import posixpath
import re
from collections.abc import Iterator

from fumehood.policies import units
from fumehood.policies.audit import secrets
from fumehood.policies.audit.model import Grant, Subject, fingerprint
from fumehood.policies.audit.tree import ForeignLine, Node, UnreadableError
from fumehood.policies.places import Place
from fumehood.policies.values import MAX_PATH

MAX_SECRETS = 100  # that are reported for one command

_DIGEST = re.compile(r"(^|@)sha(256|512):[0-9a-f]{64,128}\s*$")
# Where such a path leads depends on how deep the project lies.
_MAY_REACH_ROOT = re.compile(
    r"(\.\./){4,}\.\.|(\.\./){4,}(boot|dev|etc|home|proc|root|run|sys|usr|var)(/.*)?"
)
_PORTS = re.compile(r"[0-9]{1,5}(-[0-9]{1,5})?")


def normal_path(path: str) -> str:
    path = re.sub("^//+", "/", path.strip().replace("\\", "/"))
    # normpath would reduce "~/.." to ".", so the "~" is kept out of it.
    if path.startswith("~/") and (inside := posixpath.normpath(path[2:])).startswith(".."):
        return f"~/{inside}"
    return posixpath.normpath(path)


def located(path: str, line: int) -> str:
    """A path that is written on this line, as it is seen from the project's folder."""
    if isinstance(line, ForeignLine) and not re.match(r"[/~\\]|[A-Za-z]:", path):
        return normal_path(f"{line.folder}/{path}")
    return path


def mount(subject: Subject, at: int | Place, path: str, *, writable: bool) -> None:
    if len(path) > MAX_PATH and isinstance(at, int):  # a policy's paths are checked already
        raise UnreadableError(at, f"has a path of over {MAX_PATH} characters; shorten it")
    path = normal_path(path)
    subject.add(Grant.WRITES if writable else Grant.READS, at, path)
    if _MAY_REACH_ROOT.fullmatch(path):
        subject.add(Grant.UNDECIDED, at, f"mounts {path}, which may lead to the host's root")


def variable(subject: Subject, at: int | Place, name: str, value: str) -> None:
    # A value may be options for a program, as that of JAVA_OPTS is.
    options = value.lstrip().startswith("-") and any(secrets.in_command([value]))
    if options or secrets.is_secret(name.strip(), value):
        subject.add(Grant.SECRET_VALUE, at, name.strip())


def command(subject: Subject, *parts: Node) -> bool:
    """Record the secrets in a command, whose parts are text or lists. Return whether it has any."""
    words = [word for part in parts for word in part.one_or_more()]
    found = dict.fromkeys(secrets.in_command([word.scalar() for word in words]))
    for option in itertools.islice(found, MAX_SECRETS):
        holders = (word for word in words if option.split()[-1] in word.scalar())
        subject.add(Grant.SECRET_ARGUMENT, next(holders, words[0]).line, option)
    return bool(found)


def shown(subject: Subject, *parts: Node) -> str:
    """Record a command's secrets, and return a text for it that has none."""
    text = " ".join(word.scalar() for part in parts for word in part.one_or_more())
    # The digest lets a comparison see that the command has changed.
    return f"a command with a secret ({fingerprint(text)})" if command(subject, *parts) else text


def hook(subject: Subject, program: Node, *arguments: Node) -> None:
    if text := shown(subject, program, *arguments):
        subject.add(Grant.HOOK, program.line, text)


def image(subject: Subject, node: Node) -> None:
    if node.scalar() and not _DIGEST.search(node.scalar()):
        subject.add(Grant.UNPINNED_IMAGE, node.line)


def pairs(node: Node) -> Iterator[tuple[str, Node, str | None]]:
    """Read names and values from a mapping, or from a list of NAME=VALUE."""
    if isinstance(node.value, list):
        for item in node.items():
            name, equals, value = item.text().partition("=")
            yield name, item, value if equals else None
    else:
        for name, item in node.entries().items():
            yield name, item, item.scalar() if item.is_set else None


def variables(subject: Subject, entries: Node) -> None:
    for entry in entries.items():
        name, _, value = entry.text().partition("=")
        variable(subject, entry.line, name, value)


def capability(node: Node) -> str:
    return node.required().text().strip().upper().removeprefix("CAP_")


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
