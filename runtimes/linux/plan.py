"""Decides, from a spec and this host, who a local container is and what is mounted in it."""

import functools
import glob
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple, cast

from fumehood.policies.compile import THERMAL_COUNTERS
from fumehood.policies.disk import ROOT_VOLUME, Volume
from fumehood.policies.etc import SUDO_FILES
from fumehood.policies.mounts import (
    GUEST_PATH,
    Devices,
    HostBind,
    HostSysfs,
    IdMaps,
    KernelMount,
    Mount,
    MountPlan,
    Placement,
    plan_mounts,
)
from fumehood.policies.paths import within
from fumehood.policies.seccomp import for_diverting_guest
from fumehood.policies.spec import ContainerSpec, HostRoot
from fumehood.runtimes.adapter import Site
from fumehood.runtimes.guest.binaries import program_path
from fumehood.runtimes.host.copies import copy_paths, stand_in_paths
from fumehood.runtimes.ids import FIRST_FOREIGN_ID
from fumehood.runtimes.images.image import Image
from fumehood.runtimes.images.image_spec import adapt_to_image, keeping_changes
from fumehood.runtimes.launcher import VOLUMES_FOLDER, StepError
from fumehood.runtimes.layers.reader import StackReader
from fumehood.runtimes.layers.store import LayerStore, Lease
from fumehood.runtimes.linux import identity
from fumehood.runtimes.linux.generated import Files
from fumehood.runtimes.linux.identity import Identity
from fumehood.runtimes.linux.one_id import installer_settings, with_one_id
from fumehood.runtimes.linux.volumes import DiskPlan, VolumePlanner

_TMPFS_TAKES_USER_XATTRS = (6, 6)  # the kernel version that an upper folder in memory needs
_WAITS_KILLABLY = (5, 19)  # on older kernels, a signal could make the broker repeat a call


class Reserved(NamedTuple):
    """What a sandbox holds from before its start until it is destroyed."""

    image: Image | None
    first_id: int | None  # of its range of host ids, if the caller is the host's root
    store: LayerStore
    lease: Lease


class Fallbacks(NamedTuple):
    """What earlier tries at this start showed that the host cannot do."""

    unmappable: frozenset[str] = frozenset()  # paths that cannot be ID-mapped
    no_disk: bool = False  # the state folder's file system cannot hold an overlay's upper folder
    no_overlay: bool = False
    no_broker: bool = False

    def after(self, error: StepError) -> "Fallbacks":
        """The fallbacks for the next try. They are unchanged if none avoids this failure."""
        if error.verb == "idmap":
            return self._replace(unmappable=self.unmappable | {error.subject})
        if error.verb == "mount" and error.subject.startswith(VOLUMES_FOLDER):
            return self._replace(no_disk=True, no_overlay=self.no_disk)
        return self._replace(no_broker=True) if error.verb == "broker" else self


class Plan(NamedTuple):
    """All that is decided before the launcher runs."""

    spec: ContainerSpec
    site: Site
    identity: Identity
    mounts: MountPlan
    env: Mapping[str, str]  # what commands start with
    disk: DiskPlan
    id_mapped: Mapping[str, IdMaps]  # host path -> the ID maps of its mount
    disk_copies: dict[str, str]  # host path -> its copy on disk
    brokered: bool
    finishes_renames: bool  # overlayfs refuses to rename a folder that a lower layer has
    diverts: bool  # a seccomp listener is told of connects, for programs that use no proxy
    notes_owners: bool  # with one id, the guest notes each chown for when the files are saved

    @property
    def guest_command(self) -> tuple[str, ...]:
        watched = {"connects": self.diverts}
        if self.brokered:
            # Root's files have another owner inside, so git's index is translated before git runs.
            watched |= {"reads": self.spec.guards_reads, "execs": os.geteuid() == 0}
        else:
            watched |= {"renames": self.finishes_renames, "owners": self.notes_owners}
        calls = [calls for calls, wanted in watched.items() if wanted]
        if self.brokered:
            return (GUEST_PATH, "brokered", *calls)
        return (GUEST_PATH, "watch", *calls) if calls else (GUEST_PATH,)


@functools.cache
def _thermal_counters() -> list[str]:
    return glob.glob(THERMAL_COUNTERS.format("[0-9]*"))


def kernel_version() -> tuple[int, int]:
    major, minor = os.uname().release.replace("-", ".").split(".")[:2]
    return int(major), int(minor)


def make_plan(
    spec: ContainerSpec, site: Site, reserved: Reserved, fallbacks: Fallbacks, cgroups: Mount | None
) -> Plan:
    """`cgroups` is the mount that shows the sandbox its own cgroups, if there is one."""
    image, store = reserved.image, reserved.store
    spec, root, files = _adapt(spec, image, store)
    spec = replace(spec, masked_kernel_paths=(*spec.masked_kernel_paths, *_thermal_counters()))
    can_broker = not fallbacks.no_broker and kernel_version() >= _WAITS_KILLABLY
    brokered = can_broker and bool(spec.writable or spec.guards_reads)
    in_memory = fallbacks.no_disk or spec.scratch_is_in_memory
    maps_layers = str(store.folder) not in fallbacks.unmappable
    copied = [] if brokered else [path for path in spec.writable if not _is_special(path)]
    owned = [path for path in spec.writable if path not in copied]
    if (workspace := spec.workspace) and workspace.mode == "read-only":
        owned.append(workspace.path)
    elif workspace and workspace.mode == "overlay":
        has_marks = not in_memory or kernel_version() >= _TMPFS_TAKES_USER_XATTRS
        if workspace.copied or fallbacks.no_overlay or not maps_layers or not has_marks:
            copied.append(workspace.path)
    unmappable = next((path for path in owned if path in fallbacks.unmappable), None)
    who = identity.choose(spec, reserved.first_id if maps_layers else FIRST_FOREIGN_ID, unmappable)
    has_own_listener = can_broker and not brokered
    if who.has_one_id:
        spec = with_one_id(spec, has_own_listener)
        root = replace(root, files={**root.files, **installer_settings(spec, files)})
    elif spec.allows_set_id and image and spec.network == "none" and not spec.declared:
        root = replace(root, files={**root.files, **SUDO_FILES})
    on_disk = {} if brokered else copy_paths(spec, site, with_folders=True)
    root_folders = (*root.system, *root.toolchains)
    overlaid = [
        bind
        for bind in root_folders
        if bind.target in spec.disk.volumes or (spec.root_writable and os.path.isdir(bind.source))
    ]
    # /etc is not ID-mapped, so the host root's private files there stay unreadable.
    owned += [bind.source for bind in overlaid if not within(bind.source, "/etc")]
    guest = os.path.realpath(program_path("guest"))
    mapped = _id_mapped(spec, root, who, owned, guest) if who.privileged else {}
    mapped = {path: ids for path, ids in mapped.items() if path not in fallbacks.unmappable}
    if who.privileged and maps_layers and spec.declared:
        from_layers = who.owners.maps.reversed().then(who.maps)
        mapped |= {volume.source: from_layers for volume in spec.declared.volumes}
    placement = Placement(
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
    planner = VolumePlanner(spec, mounts, who, store, reserved.lease, fallbacks.unmappable)
    volumes = (planner.root(image, root, files), *planner.others())
    pinned = image.pinned if image else None
    disk = DiskPlan(pinned, volumes, store, in_memory, not fallbacks.no_overlay)
    renames = can_broker and any(volume.lowers for volume in volumes)
    diverts = can_broker and spec.network == "none"
    if diverts and not brokered:
        spec = replace(spec, seccomp=for_diverting_guest(spec.seccomp))
    watches = renames, diverts, has_own_listener and spec.ignores_owners
    return Plan(spec, site, who, mounts, env, disk, mapped, on_disk, brokered, *watches)


def _adapt(
    spec: ContainerSpec, image: Image | None, store: LayerStore
) -> tuple[ContainerSpec, HostRoot, Files]:
    """Return the spec, what is added to the root, and the files of the image and the snapshot."""
    changes = spec.disk.volumes.get(ROOT_VOLUME, Volume()).changes
    if image:
        files = image.files(changes)
        return *adapt_to_image(spec, image, files), files
    root, changed = cast(HostRoot, spec.root), StackReader(store, changes)
    if changes:
        added = keeping_changes(root.files, spec.user, changed, changed)
        links = {path: to for path, to in root.links.items() if not changed.lookup(path[1:])}
        root = replace(root, files=added, links=links)
    return spec, root, changed


def _kernel_mounts(spec: ContainerSpec, cgroups: Mount | None) -> Iterator[Mount]:
    yield KernelMount("/proc", "proc", read_only=False)
    yield Devices()
    yield KernelMount("/sys", "sysfs") if spec.network == "none" else HostSysfs()
    if cgroups:
        yield cgroups


def _is_special(path: str) -> bool:
    """Whether a path is a socket or a FIFO. Those work through a read-only mount."""
    return not os.path.isdir(path) and not os.path.isfile(path)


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
