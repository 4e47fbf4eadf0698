"""What a person can do about a host that a command was refused."""

import shlex

from fumehood.policies.host_changes import allow_command
from fumehood.state.folder import default_store
from fumehood.state.registry import processes, sandboxes


def advice_on_host(pid: int, target: str, setting: str) -> str:
    """The fix that works for the sandbox in which the process `pid` ran."""
    database = default_store().db
    process = processes.find(database, None, pid)
    rows = sandboxes.select(database, "id = ?", process.sandbox_id) if process else []
    if rows and rows[0].details.get("expect_policy"):
        return f"See {setting}; the policy is pinned"
    if rows and rows[0].name:
        return f"See {setting}, or run `{allow_command(rows[0].name, target)}`"
    return f"See {setting}, or add `--allow-host {shlex.quote(target)}`"
