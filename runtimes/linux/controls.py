"""What a container started from a plan enforces, apart from its cgroups' limits."""

import os
import stat
from collections.abc import Iterator, Mapping
from typing import Any

from fumehood.policies.report import Control
from fumehood.runtimes.linux.plan import Plan, writable_sources

# Where each call that sets a file's mode has that argument.
MODE_ARGUMENTS = {
    "chmod": 1,
    "fchmod": 1,
    "fchmodat": 2,
    "fchmodat2": 2,
    "creat": 1,
    "open": 2,
    "openat": 3,
    "mknod": 1,
    "mknodat": 2,
}
_PASSING = ("SCMP_ACT_ALLOW", "SCMP_ACT_LOG")
SET_ID_BITS = stat.S_ISUID | stat.S_ISGID


def container_controls(plan: Plan) -> Iterator[Control]:
    spec = plan.spec
    yield Control("namespaces", True, "user, mount, pid, ipc, uts and cgroup namespaces")
    yield _user(plan)
    held = ", ".join(spec.capabilities) + " inside only" if spec.capabilities else "none"
    yield Control("capabilities", True, f"{held}; no_new_privs")
    if spec.seccomp["defaultAction"] in _PASSING:
        yield Control("seccomp", False, "the profile allows unlisted calls. Fix: use the default")
    else:
        yield Control("seccomp", True, "a seccomp allowlist")
    if spec.network == "none":
        yield Control("network", True, "a network namespace with only loopback")
    root = "writes go to scratch, and are thrown away" if spec.root_writable else "read-only mounts"
    yield Control("filesystem.root", True, root)
    if spec.workspace:
        how = {"bind": "a bind mount", "overlayfs": "overlayfs", "copy": "a copy in scratch"}
        detail = f"{spec.workspace.mode}, by {how[plan.workspace_access]}"
        yield Control("filesystem.workspace", True, detail)
    copied = "; the workspace itself is not mounted" if plan.workspace_access == "copy" else ""
    if count := len(spec.read_only) + len(spec.workspace.protected if spec.workspace else ()):
        detail = f"read-only mounts over the paths that exist at the start ({count})"
        yield Control("filesystem.protected", True, detail + copied)
    if spec.hidden:
        detail = f"empty mounts over the paths that exist at the start ({len(spec.hidden)})"
        yield Control("filesystem.hide", True, detail + copied)
    yield _setuid(plan)
    if spec.limits.scratch is not None:
        detail = f"one tmpfs of {spec.limits.scratch} bytes"
        yield Control("limits.scratch", True, detail)


def _user(plan: Plan) -> Control:
    who = plan.identity
    if who.host_uid != 0:
        return Control("user", True, f"uid {who.host_uid} on the host")
    why = (
        "a folder that root owns cannot be ID-mapped on its file system"
        if who.privileged
        else "the caller is root, but lacks CAP_SYS_ADMIN or other ids"
    )
    fix = "run as an ordinary user, or give the workspace to one"
    return Control("user", False, f"commands are uid 0 on the host: {why}. Fix: {fix}")


def _setuid(plan: Plan) -> Control:
    spec, name = plan.spec, "filesystem.setuid"
    writable = writable_sources(spec)
    if not writable:
        return Control(name, True, "no folder of the host is writable")
    if not refuses_set_id_modes(spec.seccomp):
        return Control(name, False, "the seccomp profile allows these modes. Fix: use the default")
    if "CAP_SETFCAP" in spec.capabilities and any(os.stat(p).st_uid == 0 for p in writable):
        detail = "CAP_SETFCAP can give a file of root's capabilities on the host"
        return Control(name, False, f"{detail}. Fix: give the workspace to an ordinary user")
    return Control(name, True, "seccomp refuses setuid and setgid modes")


def refuses_set_id_modes(profile: Mapping[str, Any]) -> bool:
    """Whether no rule lets a call through with these bits; openat2 hides its mode."""
    if profile["defaultAction"] in _PASSING:
        return False
    return all(
        name != "openat2" and _excludes_set_id(name, rule.get("args", ()))
        for rule in profile.get("syscalls", ())
        if rule["action"] in _PASSING
        for name in {*MODE_ARGUMENTS, "openat2"}.intersection(rule["names"])
    )


def _excludes_set_id(call: str, conditions: list[Mapping[str, Any]]) -> bool:
    needed = {MODE_ARGUMENTS[call]: SET_ID_BITS}
    if call in ("open", "openat"):  # the mode counts only when a file is made
        needed[MODE_ARGUMENTS[call] - 1] = os.O_CREAT | (os.O_TMPFILE & ~os.O_DIRECTORY)
    return any(
        arg["op"] == "SCMP_CMP_MASKED_EQ"
        and (bits := needed.get(arg["index"], 0))
        and arg["value"] & bits == bits
        and not arg.get("valueTwo", 0) & bits
        for arg in conditions
    )
