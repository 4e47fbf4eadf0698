"""Tells the broker which names to ask about."""

from collections.abc import Iterable, Iterator

from fumehood.capabilities.workspace.protection import roles
from fumehood.policies import protected
from fumehood.runtimes.broker.questions import Rule
from fumehood.runtimes.hostfs.subtrees import add_parents

Rules = Iterator[tuple[Rule, str | int]]


def by_name() -> Rules:
    yield from ((Rule.NAME, name) for name in protected.NAMES)
    for folder, patterns in protected.PARTS.items():
        yield Rule.PART_FOLDER, folder
        yield from ((Rule.PART, f"{folder}/{pattern.partition('*')[0]}") for pattern in patterns)
    yield from ((Rule.PACKAGES, name) for name in protected.PACKAGE_FOLDERS)
    yield from ((Rule.GIT_CONFIG, name) for name in roles.GIT_CONFIG_NAMES)
    yield from ((Rule.GIT_PART, name) for name in roles.OTHER_GIT_NAMES)


def by_path(rule: Rule, paths: Iterable[str]) -> Rules:
    """A rule for each path, and for the folders above it, as moving one would move the path."""
    above: set[str] = set()
    for path in paths:
        yield rule, path
        add_parents(above, path)
    yield from ((Rule.PARENT_PATH, folder) for folder in above)
