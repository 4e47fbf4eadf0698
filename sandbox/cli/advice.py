"""What a person can do about something that a command was refused."""

import os
import shlex

from fumehood.base.results import Blocked, Unapproved
from fumehood.cli.flag_advice import read_only_volume_at
from fumehood.cli.printing import STDERR
from fumehood.policies.host_changes import allow_command
from fumehood.runtimes.host import homes, presence, sensitive
from fumehood.state.folder import default_store
from fumehood.state.registry import processes, sandboxes

_BY_KIND = {
    "protected": "Review what is held with `fumehood held --diff`",
    "conflict": "The host changed it too; `fumehood held --diff` shows any version that is held",
}
_BY_SETTING = {
    "seccomp": "The system call filter (seccomp) refuses it under every policy",
    "filesystem.hide": "The policy hides it; see filesystem.hide",
}


def advice_on(pid: int, blocked: Blocked) -> str | None:
    """A sentence for the process `pid`'s caller. None if the refusal made no difference."""
    if blocked.kind == "host":
        return _on_host(pid, blocked.target, blocked.setting)
    if blocked.kind == "port":
        return _on_port(pid, blocked.target, blocked.setting)
    if isinstance(blocked, Unapproved):
        return blocked.setting[0].upper() + blocked.setting[1:]
    is_write = blocked.setting in ("filesystem.write", "filesystem.workspace")
    if blocked.kind == "path" and is_write and (volume := read_only_volume_at(blocked.target)):
        return f"`-v {volume}` is read-only; to write there, leave out `:ro`"
    is_unshown = blocked.kind == "path" and blocked.target.startswith(("/", "~"))
    if is_unshown and blocked.setting in ("filesystem.read", "filesystem.write"):
        return _on_path(blocked.target, blocked.setting)
    usual = f"{'To allow it,' if blocked.kind == 'command' else 'See'} {blocked.setting}"
    return _BY_KIND.get(blocked.kind) or _BY_SETTING.get(blocked.setting, usual)


def _on_host(pid: int, target: str, setting: str) -> str:
    database = default_store().db
    process = processes.find(database, None, pid)
    rows = sandboxes.select(database, "id = ?", process.sandbox_id) if process else []
    if rows and rows[0].details.get("expect_policy"):
        return f"See {setting}; the policy is pinned"
    if rows and rows[0].name:
        return f"See {setting}, or run `{allow_command(rows[0].name, target)}`"
    return f"See {setting}, or add `--allow-host {shlex.quote(target)}`"


def _on_port(pid: int, target: str, setting: str) -> str | None:
    """Only a terminal is told whether the host listens there."""
    if not os.isatty(STDERR):
        fact = "The sandbox has a localhost of its own, and does not reach the host's"
    elif presence.listens_on(int(target.rpartition(":")[2])):
        fact = "The host listens there, but the sandbox has a localhost of its own"
    else:
        return None
    return f"{fact}. {_on_host(pid, target, setting)}"


def _on_path(target: str, setting: str) -> str | None:
    """Only a terminal is told whether the host has the path: a model may be reading a pipe."""
    path = os.path.normpath(homes.caller_home() + target[1:] if target[0] == "~" else target)
    if setting == "filesystem.write":
        fix = "The sandbox cannot write that part of the host"
    elif not os.isatty(STDERR):
        fix = "The sandbox is not shown that part of the host"
    elif presence.real_path(path):
        fix = "The host has it, but the sandbox is not shown it"
    else:
        return None
    if sensitive.may_hold_credentials(path):
        return f"{fix}. It may hold credentials, so think twice before you list it in {setting}"
    return f"{fix}; list it in {setting}, in a file that you give as --policy"
