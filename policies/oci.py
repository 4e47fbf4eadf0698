"""Renders a container spec and its mount plan as an OCI config.json. No I/O."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from fumehood.policies.mounts import IdMaps, KernelMount, MountPlan
from fumehood.policies.spec import ContainerSpec

CPU_PERIOD_MICROSECONDS = 100_000

Json = dict[str, Any]


@dataclass(frozen=True)
class FirstProcess:
    """How the runtime starts the container's PID 1."""

    args: tuple[str, ...]
    uid: int
    gid: int
    capabilities: tuple[str, ...]
    ids: IdMaps | None  # None if the runtime is started in the container's user namespace
    seccomp: Mapping[str, Any] | None  # None if the process loads the filter itself
    process_limit: int | None = None  # RLIMIT_NPROC


def to_config(
    spec: ContainerSpec, plan: MountPlan, first: FirstProcess, root: str, more: Iterable[Json] = ()
) -> Json:
    """Return the config for the file tree at `root`, which lacks only the kernel's mounts.

    `more` are further mounts for the runtime to make. The config has no resources, because the
    runtime is started inside the sandbox's cgroups. It has no variables, because the guest gets
    them with each command.
    """
    process: Json = {
        "terminal": False,
        "args": list(first.args),
        "env": [],
        "cwd": "/",
        "user": {"uid": first.uid, "gid": first.gid},
        "capabilities": {
            key: list(first.capabilities) for key in ("bounding", "effective", "permitted")
        },
        "noNewPrivileges": not spec.allows_set_id,
    }
    if limit := first.process_limit:
        process["rlimits"] = [{"type": "RLIMIT_NPROC", "soft": limit, "hard": limit}]
    linux: Json = {
        "namespaces": [{"type": name} for name in spec.namespaces if first.ids or name != "user"],
        "maskedPaths": list(plan.masked_kernel_paths),
        "readonlyPaths": list(plan.read_only_kernel_paths),
    }
    if first.ids:
        for key, ranges in (("uidMappings", first.ids.uids), ("gidMappings", first.ids.gids)):
            linux[key] = [
                {"containerID": r.inside, "hostID": r.outside, "size": r.size} for r in ranges
            ]
    if settings := kernel_settings(spec):
        linux["sysctl"] = settings
    if first.seccomp:
        linux["seccomp"] = dict(first.seccomp)
    kernel = (_kernel_mount(mount) for mount in plan.mounts if isinstance(mount, KernelMount))
    return {
        "ociVersion": "1.0.2",
        "hostname": spec.hostname,
        "root": {"path": root},
        "process": process,
        "mounts": [*kernel, *more],
        "linux": linux,
    }


def kernel_settings(spec: ContainerSpec) -> dict[str, str]:
    """Any user may listen on a private network's low ports, as in Docker. The guest needs 53."""
    return {"net.ipv4.ip_unprivileged_port_start": "0"} if "network" in spec.namespaces else {}


def mount_entry(kind: str, source: str, target: str, *options: str) -> Json:
    return {"destination": target, "type": kind, "source": source, "options": list(options)}


def _kernel_mount(mount: KernelMount) -> Json:
    access = "ro" if mount.read_only else "rw"
    return mount_entry(mount.kind, mount.kind, mount.target, "nosuid", "nodev", "noexec", access)


def cpu_quota(cpus: float) -> int:
    """Microseconds of CPU time in each period. The kernel takes no less than a millisecond."""
    return max(1000, round(cpus * CPU_PERIOD_MICROSECONDS))
