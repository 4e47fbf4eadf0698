"""What an engine says of a started container, and what its cgroup shows, for `controls.judge`."""

from collections.abc import Iterator
from typing import Any

from fumehood.policies.mounts import in_memory_bytes
from fumehood.policies.oci import CPU_PERIOD_MICROSECONDS
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.adapter import Cause
from fumehood.runtimes.controls import Evidence, HostUser, Reading
from fumehood.runtimes.docker.cgroup import Cgroup
from fumehood.runtimes.docker.engine import Engine
from fumehood.runtimes.docker.layout import Layout
from fumehood.runtimes.docker.request import takes_our_profile

Settings = dict[str, Any]  # the HostConfig that the engine gives back

_CHECK_THE_ENGINE = "check the engine's own settings"
_USE_A_USER_NAMESPACE = "use a rootless engine, or builtin"
_GIVE_A_CONTROLLER = (
    "give the engine that cgroup controller; a rootless one needs cgroup v2 and Delegate="
)
# For each limit: its key in HostConfig, the key of `info` that says if it works, and its unit.
_LIMITS = {
    "memory": ("Memory", "MemoryLimit", 1),
    "cpus": ("CpuQuota", "CpuCfsQuota", CPU_PERIOD_MICROSECONDS),
    "processes": ("PidsLimit", "PidsLimit", 1),
}


def engine_evidence(
    runtime: str,
    spec: ContainerSpec,
    engine: Engine,
    layout: Layout,
    settings: Settings,
    cgroup: Cgroup | None,
) -> Evidence:
    unconfined = "; its SELinux confinement is off, so that no host file is relabelled"
    labels = unconfined if engine.has_selinux else ""
    return Evidence(
        runtime=runtime,
        namespaces=f"mount, pid, ipc and uts namespaces, by {engine.title}{labels}",
        user=_user(spec, engine, layout.uid),
        workspace_access=layout.workspace_access,
        limits=dict(_limits(engine, settings, cgroup)) | {"limits.scratch": _scratch(spec, layout)},
        root_writes_go_to="the engine's disk",
        needs_image=True,
        faults=dict(_faults(spec, engine, layout, settings)),
        notes={} if cgroup else {"limits.memory": "kills at the limit are counted by the guest"},
    )


def _user(spec: ContainerSpec, engine: Engine, uid: int) -> HostUser:
    why_root = Cause(
        "root owns a folder that is shown, and an engine cannot map its ids",
        "give the folder to an ordinary user, or let every user read it",
    )
    if spec.can_switch_users:
        uid, why_root = 0, Cause("the policy allows root", _USE_A_USER_NAMESPACE)
    if engine.is_rootless or engine.remaps_users:
        return HostUser(uid, "in the engine's user namespace", why_root, is_remapped=True)
    return HostUser(uid, "on the engine's host", why_root)


def _faults(
    spec: ContainerSpec, engine: Engine, layout: Layout, settings: Settings
) -> Iterator[tuple[str, Cause]]:
    if shared := [key for key in ("PidMode", "IpcMode", "UTSMode") if settings.get(key) == "host"]:
        yield "namespaces", Cause(f"{', '.join(shared)} is the host's", _CHECK_THE_ENGINE)
    is_sealed = any(o.startswith("no-new-privileges") for o in settings.get("SecurityOpt") or ())
    if not is_sealed and not spec.allows_set_id:
        yield "capabilities", Cause("no_new_privs is not set", _CHECK_THE_ENGINE)
    is_host_root = spec.can_switch_users and not (engine.is_rootless or engine.remaps_users)
    if is_host_root and layout.disk_copies:
        why = "root can leave such a file in the sandbox's copy, which lies in the state folder"
        yield "filesystem.setuid", Cause(why, _USE_A_USER_NAMESPACE)
    if not takes_our_profile(engine):
        why = "a remote Podman takes no profile" if engine.has_seccomp else "the engine lacks it"
        yield "seccomp", Cause(why, "use Docker with seccomp, or a local Podman")
    if settings.get("NetworkMode") != "none":
        yield "network", Cause("the engine gave it a network", _CHECK_THE_ENGINE)
    if not spec.root_writable and not settings.get("ReadonlyRootfs"):
        yield "filesystem.root", Cause("the engine left it writable", _CHECK_THE_ENGINE)


def _limits(
    engine: Engine, settings: Settings, cgroup: Cgroup | None
) -> Iterator[tuple[str, Reading | Cause]]:
    for name, (key, ability, unit) in _LIMITS.items():
        if cgroup:
            found, source = cgroup.limit(name), "its cgroup"
        else:
            found, source = settings.get(key) if engine.info.get(ability) else None, "the engine"
        if found is None:
            yield f"limits.{name}", Cause(f"{source} shows no such limit", _GIVE_A_CONTROLLER)
        else:
            how = f"{key} = {found}, read back from {source}"
            yield f"limits.{name}", Reading(found / unit, how, _GIVE_A_CONTROLLER)


def _scratch(spec: ContainerSpec, layout: Layout) -> Reading:
    if not spec.scratch_is_in_memory:
        return Reading(spec.limits.scratch or 0, "on the engine's disk, and watched by the guest")
    cut = "" if in_memory_bytes(spec.limits) == spec.limits.scratch else ", cut to half the memory"
    sizes = ", ".join(f"{tmpfs.target} {tmpfs.size}" for tmpfs in layout.scratch)
    total = sum(tmpfs.size or 0 for tmpfs in layout.scratch)
    return Reading(max(total, 1), f"a tmpfs for each folder{cut}, in bytes: {sizes}")
