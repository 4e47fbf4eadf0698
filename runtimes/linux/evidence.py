"""What a local runtime set up, for `controls.judge`."""

from collections.abc import Mapping

from fumehood.policies.mounts import in_memory_bytes
from fumehood.runtimes.adapter import Cause
from fumehood.runtimes.controls import WATCHED_SCRATCH, Evidence, HostUser, Reading
from fumehood.runtimes.linux.plan import Plan


def local_evidence(runtime: str, plan: Plan, limits: Mapping[str, Reading | Cause]) -> Evidence:
    """`limits` are those read back from the sandbox's cgroups."""
    why_root = (
        "a folder that root owns cannot be ID-mapped on its file system"
        if plan.identity.privileged
        else "the caller is root, but lacks CAP_SYS_ADMIN or other ids"
    )
    fix = "run as an ordinary user, or give the workspace to one"
    limits = {**limits, "limits.scratch": _scratch(plan)}
    spec, notes = plan.spec, {}
    if spec.capabilities:
        notes["capabilities"] = "they hold only inside"
    if spec.root_writable and not isinstance(spec.root, str) and not plan.identity.privileged:
        notes["filesystem.root"] = (
            "with no image, an ordinary user can add to the system folders but not change their "
            "files. Fix: use an image"
        )
    return Evidence(
        runtime=runtime,
        namespaces="user, mount, pid, ipc, uts and cgroup namespaces",
        user=HostUser(plan.identity.host_uid, "on the host", Cause(why_root, fix)),
        workspace_access=plan.mounts.workspace_access,
        limits=limits,
        is_brokered=plan.brokered,
        notes=notes,
    )


def _scratch(plan: Plan) -> Reading:
    limits = plan.spec.limits
    if not plan.disk.is_in_memory:
        return Reading(limits.scratch or 0, WATCHED_SCRATCH)
    size = in_memory_bytes(limits) or 0
    cut = "" if size == limits.scratch else ", cut to half of limits.memory"
    return Reading(max(size, 1), f"one tmpfs of {size} bytes{cut}")
