"""Decides, from a spec and this host, how one container is laid out."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from fumehood.policies.oci import Config, IdMaps, Layout, to_config
from fumehood.policies.paths import within
from fumehood.policies.spec import ContainerSpec, HostRoot
from fumehood.runtimes.adapter import Site, WorkspaceAccess
from fumehood.runtimes.guest.binaries import program_path
from fumehood.runtimes.host.copies import copy_paths
from fumehood.runtimes.images.fitting import fit
from fumehood.runtimes.images.image import Image
from fumehood.runtimes.linux import identity
from fumehood.runtimes.linux.identity import Identity
from fumehood.runtimes.linux.launcher import StepError

_TMPFS_TAKES_USER_XATTRS = (6, 6)  # which an ordinary user's overlayfs needs
_WAITS_KILLABLY = (5, 19)  # before that, a signal could make the broker do a call twice


@dataclass(frozen=True)
class Concessions:
    """What earlier tries showed that the host cannot do."""

    unmappable: frozenset[str] = frozenset()
    no_overlay: bool = False
    no_broker: bool = False

    def after(self, error: StepError, spec: ContainerSpec) -> "Concessions":
        """Unchanged, if there is no way round this failure."""
        if error.verb == "bind" and error.subject.startswith("idmap:"):
            return replace(self, unmappable=self.unmappable | {error.subject[len("idmap:") :]})
        if error.verb == "mount" and spec.workspace and error.subject.endswith(spec.workspace.path):
            return replace(self, no_overlay=True)
        return replace(self, no_broker=True) if error.verb == "broker" else self


@dataclass(frozen=True)
class Plan:
    spec: ContainerSpec
    site: Site
    root: HostRoot
    identity: Identity
    config: Config
    workspace_access: WorkspaceAccess
    image: Image | None  # `root` is laid over it
    image_ids: IdMaps | None
    id_mapped: Mapping[str, IdMaps]  # by source
    disk_copies: dict[str, str]  # by source
    brokered: bool


def kernel_version() -> tuple[int, int]:
    major, minor = os.uname().release.replace("-", ".").split(".")[:2]
    return int(major), int(minor)


def make_plan(
    spec: ContainerSpec, site: Site, concessions: Concessions, image: Image | None
) -> Plan:
    spec, root = fit(spec, image) if image else (spec, cast(HostRoot, spec.root))
    can_broker = not concessions.no_broker and kernel_version() >= _WAITS_KILLABLY
    brokered = can_broker and bool(spec.writable or spec.guards_reads)
    copied = [] if brokered else [path for path in spec.writable if not _is_special(path)]
    if spec.workspace and spec.workspace.mode == "overlay" and not _can_overlay(spec, concessions):
        copied.append(spec.workspace.path)
    owned = [*([spec.workspace.path] if spec.workspace else []), *spec.writable]
    owned = [path for path in owned if path not in copied]
    stand_in_for = next((path for path in owned if path in concessions.unmappable), None)
    who = identity.choose(spec, site.sandbox_id, stand_in_for)
    # An ordinary user could not remove what another of the sandbox's ids had left on disk.
    on_disk = {} if brokered else copy_paths(spec, site, who.privileged or who.spare is None)
    folders = [b for b in (*root.system, *root.toolchains) if spec.root_writable]
    folders = [bind for bind in folders if os.path.isdir(bind.source)]
    # Root's own files under /etc stay closed, even to root inside.
    owned += [bind.source for bind in folders if not within(bind.source, "/etc")]
    guest = os.path.realpath(program_path("guest"))
    mapped = _id_mapped(spec, root, who, owned, guest) if who.privileged else {}
    layout = Layout(
        guest=guest,
        ids=who.maps(spec.user.uid, spec.user.gid),
        id_mapped={path: m for path, m in mapped.items() if path not in concessions.unmappable},
        overlaid=frozenset(bind.target for bind in folders),
        copies={path: on_disk.get(path) for path in copied},
        guest_arguments=_broker_arguments(spec) if brokered else (),
    )
    image_ids = None
    if image and image.root not in concessions.unmappable:
        image_ids = _image_ids(spec, who, os.stat(image.root))
    config, access = to_config(spec, root, layout), _workspace_access(spec, layout)
    return Plan(
        spec, site, root, who, config, access, image, image_ids, layout.id_mapped, on_disk, brokered
    )


def _broker_arguments(spec: ContainerSpec) -> tuple[str, ...]:
    """Root's files have another owner inside, so git's index is translated before git runs."""
    return ("brokered", *["reads"] * spec.guards_reads, *["execs"] * (os.geteuid() == 0))


def _is_special(path: str) -> bool:
    """A socket or a FIFO works through a read-only mount."""
    return not os.path.isdir(path) and not os.path.isfile(path)


def _image_ids(spec: ContainerSpec, who: Identity, owner: os.stat_result) -> IdMaps | None:
    """The image is the user's own. Root inside also gets a root folder's other owners."""
    if who.privileged and spec.user.uid == owner.st_uid == owner.st_gid == 0:
        return who.maps(0, 0)
    return who.map_from(owner)


def _workspace_access(spec: ContainerSpec, layout: Layout) -> WorkspaceAccess:
    if spec.workspace is None:
        return "none"
    if spec.workspace.path in layout.copies:
        return "disk copy" if layout.copies[spec.workspace.path] else "copy"
    return "overlayfs" if spec.workspace.mode == "overlay" else "bind"


def _can_overlay(spec: ContainerSpec, concessions: Concessions) -> bool:
    assert spec.workspace
    return (
        not spec.workspace.copied
        and not concessions.no_overlay
        and spec.workspace.path not in concessions.unmappable
        and (kernel_version() >= _TMPFS_TAKES_USER_XATTRS or identity.is_host_root())
    )


def _id_mapped(
    spec: ContainerSpec, root: HostRoot, who: Identity, owned: list[str], guest: str
) -> dict[str, IdMaps]:
    """A public folder of root's is shown as any user sees it: reading /etc opens no shadow file."""
    shown = [bind.source for bind in (*root.toolchains, *spec.binds)]
    private = [path for path in shown if os.stat(path).st_uid or not identity.is_public(path)]
    if not Path(guest).stat().st_mode & 0o001:
        private.append(guest)
    maps = {path: who.map_from(os.stat(path)) for path in (*owned, *private)}
    return {path: mapping for path, mapping in maps.items() if mapping}
