"""Gives the sandbox's user a name, which whoami, ssh and git need, beside the image's own users."""

import functools
import io
import os
import tarfile

from docker.errors import NotFound

from fumehood.policies.spec import ContainerSpec
from fumehood.policies.users import with_image_user
from fumehood.runtimes.adapter import Site
from fumehood.runtimes.docker import leftovers
from fumehood.runtimes.docker.engine import Engine, retrying
from fumehood.runtimes.docker.images import Image
from fumehood.runtimes.docker.layout import Layout

MAX_ARCHIVE_BYTES = 1 << 20
_FILES = ("/etc/passwd", "/etc/group")
_by_image: dict[str, dict[str, bytes]] = {}


def account_files(
    spec: ContainerSpec, site: Site, engine: Engine, image: Image, layout: Layout
) -> dict[str, bytes]:
    if spec.takes_image_user or (spec.user.uid == 0 and spec.root_writable):
        return {}  # leave the files unmounted, so that useradd can replace them
    if engine.is_podman and not engine.sees_our_files:
        return {}  # Podman adds an account itself
    own = _files_of(site, engine, image)
    name, home = spec.user.name, spec.user.home
    passwd = f"{name}:x:{layout.uid}:{layout.gid}:{name}:{home}:/bin/sh\n"
    lines = dict(zip(_FILES, (passwd, f"{name}:x:{layout.gid}:\n"), strict=True))
    # Our line goes first, because a look-up takes the first match.
    return {path: lines[path].encode() + theirs for path, theirs in own.items()}


def with_own_user(spec: ContainerSpec, site: Site, engine: Engine, image: Image) -> ContainerSpec:
    """Return the spec with the image's user, if the policy asks for it."""
    if not (spec.takes_image_user and image.user):
        return spec
    own = _files_of(site, engine, image)
    passwd, group = (os.fsdecode(own.get(path, b"")) for path in _FILES)
    return with_image_user(spec, image.user, passwd, group)


def _files_of(site: Site, engine: Engine, image: Image) -> dict[str, bytes]:
    if image.id not in _by_image:
        with leftovers.never_started(engine, site, image.id) as reader:
            found = {
                path: retrying(functools.partial(_read, engine, reader, path)) for path in _FILES
            }
        _by_image[image.id] = {path: text for path, text in found.items() if text is not None}
    return _by_image[image.id]


def _read(engine: Engine, container: str, path: str) -> bytes | None:
    """Read a file of the image. Return None for a link or a huge file, which we leave alone."""
    packed = bytearray()
    try:
        for piece in engine.api.get_archive(container, path, chunk_size=1 << 16)[0]:
            packed += piece
            if len(packed) > MAX_ARCHIVE_BYTES:
                return None
        with tarfile.open(fileobj=io.BytesIO(packed), mode="r:") as archive:
            entry = archive.next()
            is_plain = entry and entry.isreg() and entry.size <= MAX_ARCHIVE_BYTES
            file = archive.extractfile(entry) if entry and is_plain else None
            return file.read() if file else None
    except NotFound:
        return b""
    except tarfile.TarError:
        return None
