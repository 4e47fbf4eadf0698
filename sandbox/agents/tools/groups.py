"""The groups of tools that need no session."""

from collections.abc import Iterable
from typing import NamedTuple

from fumehood.agents.tools import automation, commands, files, processes, shells, terminal
from fumehood.agents.tools.definition import CallableTool


class Group(NamedTuple):
    tools: tuple[CallableTool, ...]
    needs_sandbox: bool
    is_default: bool


CORE_GROUPS = {
    "processes": Group(processes.TOOLS, needs_sandbox=False, is_default=True),
    "commands": Group((*commands.TOOLS, *terminal.TOOLS), needs_sandbox=True, is_default=True),
    "shell": Group((*shells.TOOLS, *automation.TOOLS), needs_sandbox=True, is_default=False),
    "files": Group(files.TOOLS, needs_sandbox=True, is_default=False),
}


def tools_in(groups: Iterable[Group]) -> dict[str, CallableTool]:
    """Map the names of the groups' tools to the tools, in sorted order."""
    tools = (tool for group in groups for tool in group.tools)
    return {tool.name: tool for tool in sorted(tools, key=lambda tool: tool.name)}
