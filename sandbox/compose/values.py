"""The forms in which a Compose file writes a value. Each raises UnreadableError or ValueError."""

import re
import shlex
from collections.abc import Collection

from fumehood.building.image_config import nanoseconds
from fumehood.policies.audit.tree import Node
from fumehood.policies.document import suggest
from fumehood.policies.units import parse_docker_size

_FLAGS = dict.fromkeys(("true", "yes", "on", "y"), True)
_FLAGS |= dict.fromkeys(("false", "no", "off", "n"), False)


def flag(node: Node, usual: bool = False) -> bool:
    """It may be text, since a variable gives nothing else."""
    if not node.is_set:
        return usual
    if (found := _FLAGS.get(node.scalar().lower())) is None:
        raise node.fault("must be true or false")
    return found


def whole(node: Node) -> int:
    if not re.fullmatch("-?[0-9]{1,18}", node.scalar()):
        raise node.fault("must be a whole number")
    return int(node.scalar())


def fraction(node: Node) -> float:
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]*)?|\.[0-9]+", node.scalar()):
        raise node.fault("must be a number, such as 1.5")
    return float(node.scalar())


def mode(text: str) -> int:
    if not re.fullmatch("(0o)?[0-7]{1,5}", text):
        raise ValueError("a mode must be octal, such as 0644")
    return int(text, 8) & 0o1777


def size(node: Node) -> int:
    return parse_docker_size(node.scalar())


def duration(node: Node) -> int:
    """In nanoseconds."""
    return nanoseconds(node.scalar())


def long_form(node: Node, key: str) -> Node:
    """A mapping as it is. Anything else is short for a mapping with that one key."""
    return node if isinstance(node.value, dict) else Node({key: node}, node.line, path=node.path)


def one_or_more(node: Node) -> list[Node]:
    return node.items() if isinstance(node.value, list) else [node] * node.is_set


def texts(node: Node) -> list[str]:
    return [each.scalar() for each in one_or_more(node)]


def words(node: Node) -> tuple[str, ...] | None:
    """A command. Text is split as a shell would, and no shell runs it."""
    if isinstance(node.value, list):
        return tuple(texts(node))
    try:
        return tuple(shlex.split(node.scalar())) if node.is_set else None
    except ValueError:
        raise node.fault("has a quote that is not closed; close it") from None


def pairs(node: Node) -> dict[str, str | None]:
    """A mapping, or a list of NAME=VALUE. A name alone has None."""
    if isinstance(node.value, list):
        parts = (text.partition("=") for text in texts(node))
        found = {name: value if equals else None for name, equals, value in parts}
    else:
        found = {key: v.scalar() if v.is_set else None for key, v in node.entries().items()}
    if not all(name and "=" not in name and name.isprintable() for name in found):
        raise node.fault("has a name that is empty, or holds = or an invisible character")
    return found


def only(node: Node, known: Collection[str]) -> Node:
    """Refuse any other key. Those that start with x- are the writer's own."""
    for key, each in node.entries().items():
        if key not in known and not key.startswith("x-"):
            raise each.fault(f"is not supported. {suggest(key, tuple(known))}")
    return node


def one_of(node: Node, known: Collection[str], usual: str) -> str:
    if (text := node.scalar() or usual) not in known:
        raise node.fault(f"cannot be {text!r:.60}. {suggest(text, tuple(known))}")
    return text
