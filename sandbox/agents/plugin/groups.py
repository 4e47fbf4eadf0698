"""Every group of tools, and the choice among them."""

from collections.abc import Callable, Iterable

from fumehood.agents.sessions.handle_tools import HANDLES_GROUP
from fumehood.agents.tools import coding, undo
from fumehood.agents.tools.groups import CORE_GROUPS, Group
from fumehood.api import arguments
from fumehood.api.client import resolved_settings
from fumehood.base.settings.config import SandboxConfig
from fumehood.policies.errors import UsageError

# `coding` comes first, so that another group's full definition of a tool replaces its short one.
GROUPS = {
    "coding": Group(coding.TOOLS, needs_sandbox=True, is_default=False),
    **CORE_GROUPS,
    "handles": HANDLES_GROUP,
}


def choose(
    added: str | Iterable[str], has_sandbox: bool, config: Callable[[], SandboxConfig] | None = None
) -> dict[str, Group]:
    """The groups `added`, as a list or between commas, and the default ones unless `coding` is.

    With the sandbox's `config`, tools that could not work there are left out.
    """
    words = added.replace(",", " ").split() if isinstance(added, str) else added
    names = arguments.items("groups", words)
    for name in names:
        if not isinstance(name, str) or name not in GROUPS:
            raise UsageError(f"{name!r} is not a group of tools; choose from {', '.join(GROUPS)}")
        if GROUPS[name].needs_sandbox and not has_sandbox:
            raise UsageError(f"the {name!r} tools need a sandbox; use ProcessPlugin.with_context")
    if "coding" not in names:
        usable = {name: g for name, g in GROUPS.items() if has_sandbox or not g.needs_sandbox}
        return {name: group for name, group in usable.items() if name in names or group.is_default}
    chosen = {name: group for name, group in GROUPS.items() if name in names}
    if "shell" in names:  # its tools need a session_id, which only open_shell gives
        chosen["commands"] = GROUPS["commands"]
    if config and not _has_overlay(config()):
        tools = tuple(tool for tool in coding.TOOLS if tool not in undo.TOOLS)
        chosen["coding"] = chosen["coding"]._replace(tools=tools)
    return chosen


def _has_overlay(config: SandboxConfig) -> bool:
    """Whether a restore can undo changes to the workspace. A snapshot's is always an overlay."""
    mode = resolved_settings(config, None).policy.filesystem.workspace
    is_overlay = mode == "overlay" or bool(config.snapshot and not config.workspace)
    return is_overlay and not config.fresh_per_command
