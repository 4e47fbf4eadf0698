"""What a container started from a plan enforces, apart from its cgroups' limits."""

from collections.abc import Iterator

from fumehood.policies.report import Control
from fumehood.runtimes.host.controls import file_controls
from fumehood.runtimes.linux.plan import Plan

_PASSING = ("SCMP_ACT_ALLOW", "SCMP_ACT_LOG")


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
    yield from file_controls(spec, plan.workspace_access, plan.brokered)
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
