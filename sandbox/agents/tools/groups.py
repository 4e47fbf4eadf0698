"""The groups of tools that need no session."""

from collections.abc import Iterable
from typing import NamedTuple

from fumehood.agents.tools import automation, commands, files, output, processes, shells, terminal
from fumehood.agents.tools.definition import CallableTool
from fumehood.agents.tools.editing import edit_file
from fumehood.agents.tools.reading import read_file
from fumehood.agents.tools.search.tool import search_files


class Group(NamedTuple):
    tools: tuple[CallableTool, ...]
    needs_sandbox: bool
    is_default: bool


_FILE_TOOLS = (read_file, files.write_file, files.list_files, edit_file, search_files)

CORE_GROUPS = {
    "processes": Group((*processes.TOOLS, *output.TOOLS), needs_sandbox=False, is_default=True),
    "commands": Group((*commands.TOOLS, *terminal.TOOLS), needs_sandbox=True, is_default=True),
    "shell": Group((*shells.TOOLS, *automation.TOOLS), needs_sandbox=True, is_default=False),
    "files": Group(_FILE_TOOLS, needs_sandbox=True, is_default=False),
}


def tools_in(groups: Iterable[Group]) -> dict[str, CallableTool]:
    """Map the names of the groups' tools to the tools, in sorted order. A later one wins."""
    tools = (tool for group in groups for tool in group.tools)
    return {tool.name: tool for tool in sorted(tools, key=lambda tool: tool.name)}
