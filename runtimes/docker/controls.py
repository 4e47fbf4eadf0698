"""What a started container enforces, by the engine's account of it and by its cgroup."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fumehood.policies.oci import cpu_quota
from fumehood.policies.report import Control
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.adapter import DEFAULT_IMAGE, FIX_MARK
from fumehood.runtimes.docker.cgroup import Cgroup
from fumehood.runtimes.docker.engine import Engine
from fumehood.runtimes.docker.layout import Layout
from fumehood.runtimes.docker.request import takes_our_profile
from fumehood.runtimes.host.controls import file_controls

_IN_THE_ENGINE = "check the engine's own settings"


@dataclass(frozen=True)
class Evidence:
    spec: ContainerSpec
    engine: Engine
    layout: Layout
    settings: dict[str, Any]  # the HostConfig that the engine gives back
    cgroup: Cgroup | None


def controls_of(seen: Evidence) -> Iterator[Control]:
    spec, settings = seen.spec, seen.settings
    shared = [key for key in ("PidMode", "IpcMode", "UTSMode") if settings.get(key) == "host"]
    own = f"mount, pid, ipc and uts namespaces, by {seen.engine.title}"
    yield _judged("namespaces", not shared, own, f"{', '.join(shared)} is the host's")
    yield _user(seen)
    held = ", ".join(spec.capabilities) or "none"
    sealed = any(o.startswith("no-new-privileges") for o in settings.get("SecurityOpt") or ())
    yield _judged("capabilities", sealed, f"{held}; no_new_privs", "no_new_privs is not set")
    yield _seccomp(seen)
    if spec.network == "none":
        alone, how = settings.get("NetworkMode") == "none", "a network namespace with only loopback"
        yield _judged("network", alone, how, "the engine gave it a network")
    yield from _filesystem(seen)
    yield from _limits(seen)


def _judged(name: str, holds: bool, how: str, why_not: str, fix: str = _IN_THE_ENGINE) -> Control:
    return Control(name, holds, how if holds else f"{why_not}{FIX_MARK}{fix}")


def _user(seen: Evidence) -> Control:
    uid, engine = seen.layout.uid, seen.engine
    if engine.is_rootless or engine.remaps_users:
        return Control("user", True, f"uid {uid}, in the engine's user namespace")
    why = "root owns a folder that is shown, and an engine cannot map its ids"
    fix = "give the folder to an ordinary user, or let every user read it"
    if seen.spec.user.uid == 0:
        why, fix = "the policy asks for root", "use a rootless engine, or builtin"
    where = f"uid {uid} on the engine's host"
    return _judged("user", uid != 0, where, f"commands are {where}: {why}", fix)


def _seccomp(seen: Evidence) -> Control:
    if not takes_our_profile(seen.engine):
        why = (
            "a remote Podman takes no profile" if seen.engine.has_seccomp else "the engine lacks it"
        )
        return _judged("seccomp", False, "", why, "use Docker with seccomp, or a local Podman")
    denies = seen.spec.seccomp["defaultAction"] not in ("SCMP_ACT_ALLOW", "SCMP_ACT_LOG")
    why = "the profile allows unlisted calls"
    return _judged("seccomp", denies, "a seccomp allowlist", why, "use the default")


def _filesystem(seen: Evidence) -> Iterator[Control]:
    spec, layout = seen.spec, seen.layout
    how = "writes go to the container's layer, and are thrown away"
    how = how if spec.root_writable else "a read-only mount"
    if not isinstance(spec.root, str):
        how += f"; no image was given, so it is {DEFAULT_IMAGE}"
    holds = spec.root_writable or bool(seen.settings.get("ReadonlyRootfs"))
    yield _judged("filesystem.root", holds, how, "the engine left it writable")
    yield from file_controls(spec, layout.access, is_brokered=False)


def _limits(seen: Evidence) -> Iterator[Control]:
    limits = seen.spec.limits
    asked = (
        ("memory", "Memory", "MemoryLimit", limits.memory),
        ("cpus", "CpuQuota", "CpuCfsQuota", limits.cpus and cpu_quota(limits.cpus)),
        ("processes", "PidsLimit", "PidsLimit", limits.processes),
    )
    for name, key, ability, wanted in asked:
        if not wanted:
            continue
        if seen.cgroup:
            found, source = seen.cgroup.limit(name), "its cgroup"
        else:
            found = seen.settings.get(key) if seen.engine.info.get(ability) else None
            source = "the engine"
        how = f"{key} = {found}, read back from {source}"
        if name == "memory" and not seen.cgroup:
            how += "; kills at the limit are counted by the guest"
        fix = "give the engine that cgroup controller; a rootless one needs cgroup v2 and Delegate="
        holds = found is not None and 0 < found <= wanted
        yield _judged(f"limits.{name}", holds, how, f"{source} shows no such limit", fix)
    if limits.scratch is not None:
        sizes = ", ".join(f"{folder} {size}" for folder, size in seen.layout.scratch.items())
        why = "writes to the root go to the engine's disk"
        fix = 'set filesystem.root = "read-only", or use builtin'
        how = f"a tmpfs for each folder, in bytes: {sizes}"
        yield _judged("limits.scratch", not seen.spec.root_writable, how, why, fix)
