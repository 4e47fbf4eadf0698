"""Translates a container spec into an OCI config.json. Relative paths are in the bundle."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fumehood.policies.spec import Bind, ContainerSpec, HostRoot

GUEST_PATH = "/.fumehood/guest"
ROOT_FOLDER = "root"
SCRATCH_FOLDER = "scratch"  # one file system, so that one size covers all that is kept in it
CPU_PERIOD_MICROSECONDS = 100_000
MAX_TERMINALS = 512  # the host's terminals are few, and shared

Config = dict[str, Any]
Mount = dict[str, Any]


class IdRange(NamedTuple):
    inside: int
    outside: int
    size: int = 1


class IdMaps(NamedTuple):
    uids: tuple[IdRange, ...]
    gids: tuple[IdRange, ...]

    def to_oci(self) -> dict[str, Any]:
        return {
            key: [{"containerID": r.inside, "hostID": r.outside, "size": r.size} for r in ranges]
            for key, ranges in (("uidMappings", self.uids), ("gidMappings", self.gids))
        }


@dataclass(frozen=True)
class Layout:
    """What the translation needs to know of the host, beyond the spec."""

    guest: str
    ids: IdMaps
    id_mapped: Mapping[str, IdMaps] = field(default_factory=dict)  # by source
    overlaid: frozenset[str] = frozenset()  # the targets of the root's folders that take writes
    # What is mounted in place of a host path, by source: a copy on disk, or None for scratch.
    copies: Mapping[str, str | None] = field(default_factory=dict)
    guest_arguments: tuple[str, ...] = ()


def to_config(spec: ContainerSpec, root: HostRoot, layout: Layout) -> Config:
    """The commands' variables are left out: the guest gets them with each command."""
    namespaces = ["user", "mount", "pid", "ipc", "uts", "cgroup"]
    if spec.network == "none":
        namespaces.append("network")
    return {
        "ociVersion": "1.0.2",
        "hostname": spec.hostname,
        "root": {"path": ROOT_FOLDER, "readonly": not spec.root_writable},
        "process": {
            "terminal": False,
            "args": [GUEST_PATH, *layout.guest_arguments],
            "env": [],
            "cwd": "/",
            "user": {"uid": spec.user.uid, "gid": spec.user.gid},
            "capabilities": capability_sets(spec.capabilities),
            "noNewPrivileges": True,
        },
        "mounts": sorted(_mounts(spec, root, layout), key=_depth),
        "linux": {
            "namespaces": [{"type": name} for name in namespaces],
            **layout.ids.to_oci(),
            "resources": _resources(spec),
            "seccomp": dict(spec.seccomp),
            "maskedPaths": [*spec.masked_kernel_paths, *spec.hidden],
            "readonlyPaths": list(spec.read_only_kernel_paths),
        },
    }


def capability_sets(names: tuple[str, ...]) -> dict[str, list[str]]:
    return {key: list(names) for key in ("bounding", "effective", "permitted")}


def _depth(mount: Mount) -> int:
    return int(mount["destination"].count("/"))


def _mount(kind: str, source: str, target: str, *options: str) -> Mount:
    return {"destination": target, "type": kind, "source": source, "options": list(options)}


def _mounts(spec: ContainerSpec, root: HostRoot, layout: Layout) -> Iterator[Mount]:
    """Of two mounts at one path, the later covers the earlier."""
    yield from _kernel_mounts(spec)
    yield _shown(Bind(layout.guest, GUEST_PATH), layout)
    for index, target in enumerate(spec.scratch):
        yield _scratch(str(index), target)
    for index, bind in enumerate((*root.system, *root.toolchains)):
        yield _shown(bind, layout, f"root-{index}" if bind.target in layout.overlaid else None)
    for bind in spec.shown:
        is_copied = bind.writable and bind.source in layout.copies
        yield _copied(bind, layout) if is_copied else _shown(bind, layout)
    if (workspace := spec.workspace) and workspace.mode == "overlay":
        bind = Bind(workspace.path, workspace.path)
        is_copied = bind.source in layout.copies
        yield _copied(bind, layout) if is_copied else _shown(bind, layout, "workspace")


def _kernel_mounts(spec: ContainerSpec) -> Iterator[Mount]:
    inert = ("nosuid", "nodev", "noexec")
    yield _mount("proc", "proc", "/proc", *inert)
    yield _mount("tmpfs", "tmpfs", "/dev", "nosuid", "noexec", "ro", "mode=755", "size=64k")
    terminals = ("newinstance", "ptmxmode=0666", "mode=0620", f"max={MAX_TERMINALS}")
    yield _mount("devpts", "devpts", "/dev/pts", "nosuid", "noexec", *terminals)
    if spec.network == "none":
        yield _mount("sysfs", "sysfs", "/sys", *inert, "ro")
    else:  # only the owner of a network namespace may mount sysfs
        yield _mount("bind", "/sys", "/sys", "rbind", *inert, "ro")
        yield _mount("tmpfs", "tmpfs", "/sys/fs/cgroup", *inert, "ro", "mode=555")


def _scratch(name: str, target: str) -> Mount:
    return _mount("bind", f"{SCRATCH_FOLDER}/{name}", target, "rbind", "nosuid", "nodev")


def _copied(bind: Bind, layout: Layout) -> Mount:
    if copy := layout.copies[bind.source]:
        return _mount("bind", copy, bind.target, "rbind", "nosuid", "nodev", "rw")
    return _scratch(f"copy-{list(layout.copies).index(bind.source)}", bind.target)


def _shown(bind: Bind, layout: Layout, overlay: str | None = None) -> Mount:
    """A host path: bound read-only, or under an overlay whose writes go to scratch."""
    if overlay:
        aside = f"{SCRATCH_FOLDER}/{overlay}"
        layers = (f"lowerdir=lower/{overlay}", f"upperdir={aside}/upper", f"workdir={aside}/work")
        mount = _mount("overlay", bind.source, bind.target, "nosuid", "nodev", *layers)
    else:
        mount = _mount("bind", bind.source, bind.target, "rbind", "nosuid", "nodev", "ro")
    if maps := layout.id_mapped.get(bind.source):
        mount["options"].append("ridmap")
        mount.update(maps.to_oci())
    return mount


def cpu_quota(cpus: float) -> int:
    """Microseconds of each period. The kernel takes no less than a millisecond."""
    return max(1000, round(cpus * CPU_PERIOD_MICROSECONDS))


def _resources(spec: ContainerSpec) -> dict[str, Any]:
    limits, resources = spec.limits, {}
    if limits.memory is not None:
        resources["memory"] = {"limit": limits.memory, "swap": limits.memory}
    if limits.cpus is not None:
        resources["cpu"] = {"quota": cpu_quota(limits.cpus), "period": CPU_PERIOD_MICROSECONDS}
    if limits.processes is not None:
        resources["pids"] = {"limit": limits.processes}
    return resources
