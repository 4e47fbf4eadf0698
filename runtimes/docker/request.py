"""Translates a spec and its layout into the body of a request to create a container."""

import json
from collections.abc import Iterator
from typing import Any

from fumehood.policies.compile import THERMAL_COUNTERS
from fumehood.policies.errors import StartError
from fumehood.policies.etc import NAME_SERVER, named_hosts
from fumehood.policies.mounts import GUEST_PATH, max_scratch_files
from fumehood.policies.oci import CPU_PERIOD_MICROSECONDS, cpu_quota, kernel_settings
from fumehood.policies.seccomp import for_diverting_guest
from fumehood.policies.spec import Bind, ContainerSpec, Limits
from fumehood.policies.users import usual_user
from fumehood.runtimes.adapter import Site
from fumehood.runtimes.docker.engine import Engine
from fumehood.runtimes.docker.images import Image
from fumehood.runtimes.docker.layout import Layout

Body = dict[str, Any]

_PROFILE_FILE = "seccomp.json"
_ARCHITECTURES = {"amd64": "SCMP_ARCH_X86_64", "arm64": "SCMP_ARCH_AARCH64"}
_SPLIT_BY_PODMAN = ',:"\n\r'


def container_body(
    spec: ContainerSpec, site: Site, engine: Engine, image: Image, layout: Layout
) -> Body:
    """The body, without the labels and the guest's mount. It has no variables."""
    if engine.is_podman:
        _refuse_separators(layout)
    hosts = named_hosts(spec.declared)  # sudo looks its own host up
    return {
        "Image": image.id,
        "Entrypoint": [GUEST_PATH],
        "Cmd": _guest_arguments(spec, engine, layout),
        "WorkingDir": "/",
        "Hostname": spec.hostname,
        "User": "0:0" if spec.can_switch_users else f"{layout.uid}:{layout.gid}",
        "Healthcheck": {"Test": ["NONE"]},  # it would run outside the guest's control
        "StopSignal": "SIGKILL",  # the guest ignores other signals
        "Tty": False,
        **dict.fromkeys(("AttachStdin", "AttachStdout", "AttachStderr", "OpenStdin"), True),
        "StdinOnce": True,  # if the holder disconnects, the guest sees EOF
        "HostConfig": {
            "AutoRemove": not outlives_holder(spec),
            "Init": False,
            "LogConfig": {"Type": "none"},
            "NetworkMode": "none" if spec.network == "none" else "host",
            "ExtraHosts": [f"{name}:{address}" for name, address in hosts.items()],
            **_name_server(spec, engine),
            "Sysctls": kernel_settings(spec),
            "IpcMode": "private",
            "ReadonlyRootfs": not spec.root_writable,
            "CapDrop": ["ALL"],
            "CapAdd": list(spec.capabilities),
            "SecurityOpt": list(_security_options(spec, site, engine, image)),
            "MaskedPaths": _masked_paths(spec, engine),
            "ReadonlyPaths": list(spec.read_only_kernel_paths),
            "Mounts": [bind_mount(bind) for bind in layout.binds],
            "Tmpfs": dict(_tmpfs_mounts(engine, layout)),
            **_resources(spec.limits, engine),
        },
    }


def outlives_holder(spec: ContainerSpec) -> bool:
    """Whether the container stays when its guest ends, so that its files can be rescued."""
    return spec.is_detached and not spec.scratch_is_in_memory


def _guest_arguments(spec: ContainerSpec, engine: Engine, layout: Layout) -> list[str]:
    watched = ["watch", "connects"] if _diverts(spec) else []
    if not (engine.is_podman and usual_user(spec)):
        return watched
    # Podman gives each tmpfs to the guest's user, who must pass it on to the sandbox's.
    folders = (tmpfs.target for tmpfs in layout.scratch if not tmpfs.mode & 0o002)
    return [*watched, "give", str(layout.uid), str(layout.gid), *folders]


def _diverts(spec: ContainerSpec) -> bool:
    """Whether the guest is to watch connects. Its filter needs no_new_privs."""
    return spec.network == "none" and not spec.allows_set_id


def _masked_paths(spec: ContainerSpec, engine: Engine) -> list[str]:
    """Ours replace the engine's own, so they must have all of those. It skips what is absent."""
    counters = map(THERMAL_COUNTERS.format, range(engine.info.get("NCPU") or 0))
    return [*spec.masked_kernel_paths, *counters]


def _name_server(spec: ContainerSpec, engine: Engine) -> Body:
    """Podman takes no such setting without a network, and gets a file instead."""
    if spec.network != "none" or engine.is_podman:
        return {}
    return {"Dns": [NAME_SERVER], "DnsSearch": ["."]}


def bind_mount(bind: Bind) -> Body:
    return {
        "Type": "bind",
        "Source": bind.source,
        "Target": bind.target,
        "ReadOnly": not bind.writable,
        # In a recursive read-only bind, an engine would leave the submounts writable.
        "BindOptions": {"NonRecursive": not bind.writable},
    }


def takes_our_profile(engine: Engine) -> bool:
    """Whether we can set the seccomp profile. Podman reads it from a file on its own machine."""
    return engine.has_seccomp and (engine.sees_our_files or not engine.is_podman)


def _security_options(
    spec: ContainerSpec, site: Site, engine: Engine, image: Image
) -> Iterator[str]:
    if not spec.allows_set_id:
        yield "no-new-privileges"
    if engine.has_selinux:  # or the guest and every bind would need their labels changed
        yield "label=disable"
    if engine.is_podman:  # Podman ignores MaskedPaths
        yield "mask=" + ":".join(_masked_paths(spec, engine))
    if takes_our_profile(engine):
        profile = json.dumps(_profile(spec, image))
        if engine.is_podman:
            (site.folder / _PROFILE_FILE).write_text(profile)
            profile = str(site.folder / _PROFILE_FILE)
        yield f"seccomp={profile}"


def _profile(spec: ContainerSpec, image: Image) -> Body:
    profile = dict(for_diverting_guest(spec.seccomp) if _diverts(spec) else spec.seccomp)
    if image.machine in _ARCHITECTURES:
        profile["architectures"] = [_ARCHITECTURES[image.machine]]
    # Docker 20.10 ignores defaultErrnoRet, and a libc falls back from clone3 only on ENOSYS.
    rules = list(profile.get("syscalls", ()))
    unlisted = {"clone3"}.difference(*(rule["names"] for rule in rules))
    if unlisted and "defaultErrnoRet" in profile:
        denial = {"action": profile["defaultAction"], "errnoRet": profile["defaultErrnoRet"]}
        rules.append({"names": sorted(unlisted), **denial})
    return profile | {"syscalls": rules}


def _tmpfs_mounts(engine: Engine, layout: Layout) -> Iterator[tuple[str, str]]:
    empty = ["notmpcopyup"] if engine.is_podman else []
    owner = ["U"] if engine.is_podman else [f"uid={layout.uid}", f"gid={layout.gid}"]
    for folder, mode, size in layout.scratch:
        options = ["rw", "exec", "nosuid", "nodev", f"mode={mode:o}", *owner, *empty]
        if size is not None:
            options.append(f"size={size}")
            if not engine.is_podman:
                options.append(f"nr_inodes={max_scratch_files(size)}")
        yield folder, ",".join(options)
    for folder in layout.covered:
        yield folder, ",".join(["ro", "mode=555", *owner, *empty])


def _resources(limits: Limits, engine: Engine) -> Body:
    """The limits to request.

    One that the engine lacks is left out, and reported as not enforced.
    """
    resources: Body = {"PidsLimit": limits.processes or -1}
    if limits.memory is not None:
        resources |= {"Memory": limits.memory, "MemorySwap": limits.memory}
    if limits.cpus is not None and (engine.is_podman or engine.info.get("CpuCfsQuota")):
        resources |= {"CpuQuota": cpu_quota(limits.cpus), "CpuPeriod": CPU_PERIOD_MICROSECONDS}
    return resources


def _refuse_separators(layout: Layout) -> None:
    """Refuse paths that would inject mount options, as Podman joins the fields into one string."""
    ends = (path for bind in layout.binds for path in (bind.source, bind.target))
    for path in (*ends, *layout.mount_points):
        if any(character in path for character in _SPLIT_BY_PODMAN):
            raise StartError(
                f"Podman cannot mount {path!r}, which has a comma, colon, quote or line break. "
                "Fix: rename it, or use another runtime"
            )
