"""Decides, from a spec and this host, who a local container is and what is mounted in it."""

import os
from collections.abc import Iterator, Mapping
from typing import NamedTuple, cast

from fumehood.policies.mounts import (
    GUEST_PATH,
    Devices,
    EmptyRoot,
    HostBind,
    HostSysfs,
    IdMaps,
    ImageRoot,
    KernelMount,
    Mount,
    MountPlan,
    Placement,
    Root,
    plan_mounts,
)
from fumehood.policies.paths import within
from fumehood.policies.spec import ContainerSpec, HostRoot
from fumehood.runtimes.adapter import Site
from fumehood.runtimes.guest.binaries import program_path
from fumehood.runtimes.host.copies import copy_paths, stand_in_paths
from fumehood.runtimes.ids import is_host_root
from fumehood.runtimes.images.image import Image
from fumehood.runtimes.images.image_spec import adapt_to_image
from fumehood.runtimes.launcher import ROOT_FOLDER, StepError
from fumehood.runtimes.linux import identity
from fumehood.runtimes.linux.identity import Identity

_TMPFS_TAKES_USER_XATTRS = (6, 6)  # the kernel version that an ordinary user's overlayfs needs
_WAITS_KILLABLY = (5, 19)  # on older kernels, a signal could make the broker repeat a call


class Reserved(NamedTuple):
    """What a sandbox holds from before its start until it is destroyed."""

    image: Image | None
    first_id: int | None  # of its range of host ids, if the caller is the host's root


class Fallbacks(NamedTuple):
    """What earlier tries at this start showed that the host cannot do."""

    unmappable: frozenset[str] = frozenset()  # paths that cannot be ID-mapped
    no_overlay: bool = False
    no_broker: bool = False

    def after(self, error: StepError, spec: ContainerSpec) -> "Fallbacks":
        """The fallbacks for the next try. They are unchanged if none avoids this failure."""
        if error.verb == "idmap":
            return self._replace(unmappable=self.unmappable | {error.subject})
        workspace = ROOT_FOLDER + spec.workspace.path if spec.workspace else None
        if (error.verb, error.subject) == ("mount", workspace):
            return self._replace(no_overlay=True)
        return self._replace(no_broker=True) if error.verb == "broker" else self


class Plan(NamedTuple):
    """All that is decided before the launcher runs."""

    spec: ContainerSpec
    site: Site
    identity: Identity
    mounts: MountPlan
    env: Mapping[str, str]  # what commands start with
    image: Image | None
    id_mapped: Mapping[str, IdMaps]  # host path -> the ID maps of its mount
    disk_copies: dict[str, str]  # host path -> its copy on disk
    brokered: bool

    @property
    def ids(self) -> IdMaps:
        """The maps of the container's user namespace."""
        return self.identity.maps(self.spec.user.uid, self.spec.user.gid)

    @property
    def guest_command(self) -> tuple[str, ...]:
        if not self.brokered:
            return (GUEST_PATH,)
        # Root's files have another owner inside, so git's index is translated before git runs.
        watched = {"reads": self.spec.guards_reads, "execs": os.geteuid() == 0}
        return (GUEST_PATH, "brokered", *(calls for calls, wanted in watched.items() if wanted))


def kernel_version() -> tuple[int, int]:
    major, minor = os.uname().release.replace("-", ".").split(".")[:2]
    return int(major), int(minor)


def make_plan(
    spec: ContainerSpec, site: Site, reserved: Reserved, fallbacks: Fallbacks, cgroups: Mount | None
) -> Plan:
    """`cgroups` is the mount that shows the sandbox its own cgroups, if there is one."""
    image = reserved.image
    spec, root = adapt_to_image(spec, image) if image else (spec, cast(HostRoot, spec.root))
    can_broker = not fallbacks.no_broker and kernel_version() >= _WAITS_KILLABLY
    brokered = can_broker and bool(spec.writable or spec.guards_reads)
    copied = [] if brokered else [path for path in spec.writable if not _is_special(path)]
    if spec.workspace and spec.workspace.mode == "overlay" and not _can_overlay(spec, fallbacks):
        copied.append(spec.workspace.path)
    owned = [*([spec.workspace.path] if spec.workspace else []), *spec.writable]
    owned = [path for path in owned if path not in copied]
    unmappable = next((path for path in owned if path in fallbacks.unmappable), None)
    who = identity.choose(spec, reserved.first_id, unmappable)
    # An ordinary user could not remove what another of the sandbox's ids had left on disk.
    on_disk = {} if brokered else copy_paths(spec, site, who.privileged or who.spare is None)
    root_folders = (*root.system, *root.toolchains)
    overlaid = [b for b in root_folders if spec.root_writable and os.path.isdir(b.source)]
    # /etc is not ID-mapped, so the host root's private files there stay unreadable.
    owned += [bind.source for bind in overlaid if not within(bind.source, "/etc")]
    guest = os.path.realpath(program_path("guest"))
    mapped = _id_mapped(spec, root, who, owned, guest) if who.privileged else {}
    mapped = {path: ids for path, ids in mapped.items() if path not in fallbacks.unmappable}
    placement = Placement(
        root=_root(spec, root, who, image, fallbacks),
        system_mounts=(
            *_kernel_mounts(spec, cgroups),
            HostBind(GUEST_PATH, guest, mapped.get(guest)),
        ),
        root_folders=root_folders,
        overlaid=frozenset(bind.target for bind in overlaid),
        copies={path: on_disk.get(path) for path in copied},
        id_mapped=mapped,
        stand_ins=stand_in_paths(spec, site),
    )
    mounts, env = plan_mounts(spec, placement), {**root.env, **spec.env}
    return Plan(spec, site, who, mounts, env, image, mapped, on_disk, brokered)


def _kernel_mounts(spec: ContainerSpec, cgroups: Mount | None) -> Iterator[Mount]:
    yield KernelMount("/proc", "proc", read_only=False)
    yield Devices()
    yield KernelMount("/sys", "sysfs") if spec.network == "none" else HostSysfs()
    if cgroups:
        yield cgroups


def _is_special(path: str) -> bool:
    """Whether a path is a socket or a FIFO. Those work through a read-only mount."""
    return not os.path.isdir(path) and not os.path.isfile(path)


def _root(
    spec: ContainerSpec, root: HostRoot, who: Identity, image: Image | None, fallbacks: Fallbacks
) -> Root:
    if image is None:
        return EmptyRoot(root.files, root.links)
    if image.root in fallbacks.unmappable:
        return ImageRoot(image.root, root.files)
    # The image is mapped to the sandbox's user. Root inside also gets the image's other owners.
    owner = os.stat(image.root)
    keeps_owners = who.privileged and spec.user.uid == owner.st_uid == owner.st_gid == 0
    return ImageRoot(
        image.root, root.files, who.maps(0, 0) if keeps_owners else who.map_from(owner)
    )


def _can_overlay(spec: ContainerSpec, fallbacks: Fallbacks) -> bool:
    assert spec.workspace
    return (
        not spec.workspace.copied
        and not fallbacks.no_overlay
        and spec.workspace.path not in fallbacks.unmappable
        and (kernel_version() >= _TMPFS_TAKES_USER_XATTRS or is_host_root())
    )


def _id_mapped(
    spec: ContainerSpec, root: HostRoot, who: Identity, owned: list[str], guest: str
) -> dict[str, IdMaps]:
    """The ID mapping of each host path that needs one.

    A public folder of root's gets none, so that showing /etc does not open /etc/shadow.
    """
    shown = [bind.source for bind in (*root.toolchains, *spec.binds)]
    private = [path for path in shown if os.stat(path).st_uid or not identity.is_public(path)]
    if not os.stat(guest).st_mode & 0o001:
        private.append(guest)
    maps = {path: who.map_from(os.stat(path)) for path in (*owned, *private)}
    return {path: mapping for path, mapping in maps.items() if mapping}
