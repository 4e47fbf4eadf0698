"""The groups of tools. A group's module lists its `TOOLS`, and is imported when first used."""

import importlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from fumehood.policies.errors import UsageError

if TYPE_CHECKING:
    from fumehood.agents.tools.definition import Tool


class Group(NamedTuple):
    modules: tuple[str, ...]
    needs_sandbox: bool
    is_default: bool


GROUPS = {
    "processes": Group(("processes",), needs_sandbox=False, is_default=True),
    "commands": Group(("commands", "terminal"), needs_sandbox=True, is_default=True),
    "shell": Group(("shells", "automation"), needs_sandbox=True, is_default=False),
    "files": Group(("files",), needs_sandbox=True, is_default=False),
    "handles": Group(("handles",), needs_sandbox=False, is_default=False),
}


def choose(added: str | Iterable[str], has_sandbox: bool) -> list[str]:
    """The default groups and those `added`. A string holds names between commas."""
    names = added.replace(",", " ").split() if isinstance(added, str) else added
    if not isinstance(names, Iterable):
        raise UsageError(f"groups must be a list of names, not {added!r}")
    names = list(names)
    for name in names:
        if not isinstance(name, str) or name not in GROUPS:
            raise UsageError(f"{name!r} is not a group of tools; choose from {', '.join(GROUPS)}")
        if GROUPS[name].needs_sandbox and not has_sandbox:
            raise UsageError(f"the {name!r} tools need a sandbox; use ProcessPlugin.with_context")
    return [
        name
        for name, group in GROUPS.items()
        if name in names or (group.is_default and (has_sandbox or not group.needs_sandbox))
    ]


def load(names: Iterable[str]) -> "dict[str, Tool]":
    modules = (module for name in names for module in GROUPS[name].modules)
    tools = (t for m in modules for t in importlib.import_module(f"{__package__}.{m}").TOOLS)
    return {tool.name: tool for tool in sorted(tools, key=lambda tool: tool.name)}
