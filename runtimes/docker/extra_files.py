"""Adds read-only files to a container without changing its image."""

import functools
import io
import os
import tarfile
from collections.abc import Iterator

from fumehood.policies.mounts import GUEST_PATH
from fumehood.policies.spec import Bind
from fumehood.runtimes.adapter import Site
from fumehood.runtimes.docker import leftovers
from fumehood.runtimes.docker.engine import Engine, retrying
from fumehood.runtimes.docker.images import Image
from fumehood.runtimes.docker.request import Body, bind_mount


def as_binds(site: Site, files: dict[str, bytes]) -> Iterator[Body]:
    """Copy the files to the site's folder, and yield bind mounts of the copies.

    These work only if the engine sees this machine's files.
    """
    for path, content in files.items():
        copy = site.folder / os.path.basename(path)
        copy.write_bytes(content)
        copy.chmod(_mode_of(path))
        yield bind_mount(Bind(str(copy), path))


def as_volumes(site: Site, engine: Engine, image: Image, files: dict[str, bytes]) -> list[Body]:
    """A volume for each folder. It starts as a copy of the image's, and the files are added."""
    api, labels = engine.api, leftovers.labels_of(site)
    folders = dict.fromkeys(map(os.path.dirname, files))
    names = {folder: f"{leftovers.name_of(site)}-{index}" for index, folder in enumerate(folders)}
    for name in names.values():
        retrying(functools.partial(api.create_volume, name, labels=labels))
    mounts: list[Body] = [{"Type": "volume", "Source": n, "Target": f} for f, n in names.items()]
    with leftovers.never_started(engine, site, image.id, Mounts=mounts) as carrier:
        for path, content in files.items():
            archive = archive_of(os.path.basename(path), content, _mode_of(path))
            retrying(functools.partial(api.put_archive, carrier, os.path.dirname(path), archive))
    return [mount | {"ReadOnly": True} for mount in mounts]


def archive_of(name: str, content: bytes, mode: int) -> bytes:
    entry, packed = tarfile.TarInfo(name), io.BytesIO()
    entry.size, entry.mode = len(content), mode
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.addfile(entry, io.BytesIO(content))
        end = packed.tell() + 2 * tarfile.BLOCKSIZE
    # Podman stops reading at the two blocks that end an archive, and may then fail on its padding.
    return packed.getvalue()[:end]


def _mode_of(path: str) -> int:
    return 0o755 if path == GUEST_PATH else 0o644
