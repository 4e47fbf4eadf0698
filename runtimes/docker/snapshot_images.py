"""Puts a snapshot's root into an image, for a sandbox whose own guest may not write it.

That is so with a read-only root, or with no root user. The guest fills a container of its own, as
root, and the engine commits that. No program of the image runs. Later starts find the image.
"""

import contextlib
import fcntl
import hashlib
import os
from dataclasses import replace

from docker.errors import NotFound

from fumehood.policies.disk import ROOT_VOLUME, Stack, Volume
from fumehood.policies.errors import StartError
from fumehood.policies.mounts import GUEST_PATH
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.adapter import Site
from fumehood.runtimes.docker import extra_files, leftovers
from fumehood.runtimes.docker.engine import Engine, retrying
from fumehood.runtimes.docker.images import Image
from fumehood.runtimes.docker.layout import Layout
from fumehood.runtimes.docker.relay import attach
from fumehood.runtimes.guest.binaries import program_path
from fumehood.runtimes.guest_disk.filling import Filling, Mounts
from fumehood.runtimes.guest_disk.owner_map import OwnerMap
from fumehood.runtimes.layers.entries import LayerEntry
from fumehood.runtimes.layers.store import LayerStore

_REPOSITORY = "localhost/fumehood-snapshot"
_ENGINES_MOUNTS = (
    *("/proc", "/sys", "/dev", "/etc/hosts", "/etc/hostname", "/etc/resolv.conf"),
    *("/run/.containerenv", "/run/secrets", os.path.dirname(GUEST_PATH)),
)
_COMMIT_SECONDS = 3600


def with_root_changes(
    spec: ContainerSpec, site: Site, engine: Engine, image: Image, layout: Layout
) -> Image:
    """Return `image`, or one with the snapshot's root if the guest could not fill that in."""
    changes = spec.disk.volumes.get(ROOT_VOLUME, Volume()).changes
    store = LayerStore(site.state_dir)
    if not changes or _guest_can_fill(spec, layout, store, changes):
        return image
    owners = OwnerMap.of_root((spec.user.uid, spec.user.gid), (layout.uid, layout.gid))
    key = repr((leftovers.owner_of(site.state_dir), image.id, changes, owners))
    tag = hashlib.sha256(key.encode()).hexdigest()[:32]
    with open(leftovers.note_images(site), "rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # of many forks at once, one makes the image
        try:
            made = retrying(lambda: engine.api.inspect_image(f"{_REPOSITORY}:{tag}"))["Id"]
        except NotFound:
            container = _filled_container(site, engine, image, store, changes, owners)
            made = _commit(engine, container, tag, changes[-1])
            leftovers.remove_container(engine, container)
    return replace(image, id=made)


def _guest_can_fill(spec: ContainerSpec, layout: Layout, store: LayerStore, changes: Stack) -> bool:
    if spec.can_switch_users and spec.root_writable:
        return True
    mounts = Mounts(path[1:] for path in layout.mount_points)
    owner = spec.user.uid, spec.user.gid

    def can_write(entry: LayerEntry) -> bool:
        if entry.path in mounts.made:
            return True
        is_own = entry.kind == "whiteout" or (entry.uid, entry.gid) == owner
        return bool(mounts.holding(entry.path)) and (is_own or spec.can_switch_users)

    return all(can_write(entry) for layer in changes for entry in store.entries(layer))


def _filled_container(
    site: Site, engine: Engine, image: Image, store: LayerStore, changes: Stack, owners: OwnerMap
) -> str:
    body = {
        "Image": image.id,
        "Entrypoint": [GUEST_PATH, "fill", "/", "0", "0"],
        "Cmd": [],
        "User": "0:0",
        "WorkingDir": "/",
        "Healthcheck": {"Test": ["NONE"]},
        **dict.fromkeys(("AttachStdin", "AttachStdout", "AttachStderr", "OpenStdin"), True),
        "StdinOnce": True,
        "HostConfig": {
            "Init": False,
            "NetworkMode": "none",
            "LogConfig": {"Type": "none"},
            "CapDrop": ["ALL"],
            "CapAdd": ["CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID"],
            "SecurityOpt": ["no-new-privileges"],
        },
    }
    container = leftovers.create(engine, site, body, suffix="-snapshot")
    guest = program_path("guest", image.machine).read_bytes()
    archive = extra_files.archive_of(GUEST_PATH[1:], guest, 0o755)
    retrying(lambda: engine.api.put_archive(container, "/", archive))
    mounts = Mounts(path[1:] for path in (*_ENGINES_MOUNTS, *image.volumes))
    filling = Filling(store, mounts)

    def translate(entry: LayerEntry) -> LayerEntry | None:
        return None if mounts.holding(entry.path) else owners.apply(entry)

    relay = attach(engine, container)
    with relay.stream:
        retrying(lambda: engine.api.start(container))
        # If the guest gives up, its exit code and its last words say why.
        with contextlib.suppress(ConnectionError), relay.stream.makefile("wb", 1 << 18) as stream:
            for pieces in (filling.begin(), filling.layers(changes, translate), filling.end()):
                stream.writelines(pieces)
        if retrying(lambda: engine.api.wait(container))["StatusCode"]:
            with contextlib.suppress(ConnectionError):
                relay.stream.recv(1)
            number, _, path = relay.stderr_tail().partition(" ")
            why = os.strerror(int(number)) if number.isdigit() else number
            raise StartError(
                f"the snapshot's files could not be put in an image: {why} ({path}). "
                "Fix: check that the engine's disk has room"
            )
    return container


def _commit(engine: Engine, container: str, tag: str, layer: str) -> str:
    with engine.patient_client(_COMMIT_SECONDS) as api:
        label = f"LABEL {leftovers.LAYER_LABEL}={layer}"
        return str(api.commit(container, _REPOSITORY, tag, changes=label)["Id"])
