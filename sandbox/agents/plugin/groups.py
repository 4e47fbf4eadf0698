"""Every group of tools, and the choice among them."""

from collections.abc import Iterable

from fumehood.agents.sessions.handle_tools import HANDLES_GROUP
from fumehood.agents.tools.groups import CORE_GROUPS, Group
from fumehood.api import arguments
from fumehood.policies.errors import UsageError

GROUPS = {**CORE_GROUPS, "handles": HANDLES_GROUP}


def choose(added: str | Iterable[str], has_sandbox: bool) -> dict[str, Group]:
    """The default groups and those `added`. A string holds names between commas."""
    words = added.replace(",", " ").split() if isinstance(added, str) else added
    names = arguments.items("groups", words)
    for name in names:
        if not isinstance(name, str) or name not in GROUPS:
            raise UsageError(f"{name!r} is not a group of tools; choose from {', '.join(GROUPS)}")
        if GROUPS[name].needs_sandbox and not has_sandbox:
            raise UsageError(f"the {name!r} tools need a sandbox; use ProcessPlugin.with_context")
    return {
        name: group
        for name, group in GROUPS.items()
        if name in names or (group.is_default and (has_sandbox or not group.needs_sandbox))
    }
