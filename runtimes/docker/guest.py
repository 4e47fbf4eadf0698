"""Puts the guest into a container, leaving its image as it is."""

import io
import os
import tarfile
from typing import Any

from fumehood.policies.oci import GUEST_PATH
from fumehood.policies.spec import Bind
from fumehood.runtimes.adapter import Site
from fumehood.runtimes.docker import leftovers
from fumehood.runtimes.docker.engine import Engine, retrying
from fumehood.runtimes.docker.images import Image
from fumehood.runtimes.docker.request import Body, bind_mount
from fumehood.runtimes.guest.binaries import program_path

_FOLDER, _NAME = os.path.split(GUEST_PATH)


def from_our_files(site: Site, image: Image) -> Body:
    """A mount of a copy that only this start has, which proves that the engine sees our files."""
    copy = site.folder / _NAME
    copy.write_bytes(program_path("guest", image.machine).read_bytes())
    copy.chmod(0o755)
    return bind_mount(Bind(str(copy), GUEST_PATH))


def from_a_volume(site: Site, engine: Engine, image: Image) -> Body:
    """A volume is filled only through a container that may write to it. That one never starts."""
    api, name, labels = engine.api, leftovers.name_of(site), leftovers.labels_of(site)
    retrying(lambda: api.create_volume(name, labels=labels))
    mount: dict[str, Any] = {"Type": "volume", "Source": name, "Target": _FOLDER}
    settings = {"Mounts": [mount], "NetworkMode": "none"}
    body = {"Image": image.id, "Entrypoint": [GUEST_PATH], "HostConfig": settings}
    carrier = leftovers.create(engine, site, body, suffix="-carrier")
    retrying(lambda: api.put_archive(carrier, _FOLDER, _archive(image)))
    leftovers.remove_container(engine, carrier)
    return mount | {"ReadOnly": True}


def _archive(image: Image) -> bytes:
    program = program_path("guest", image.machine).read_bytes()
    entry, packed = tarfile.TarInfo(_NAME), io.BytesIO()
    entry.size, entry.mode = len(program), 0o755
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.addfile(entry, io.BytesIO(program))
    return packed.getvalue()
