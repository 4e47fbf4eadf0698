"""Images on disk: an OCI layout, a `docker save` archive, or a root's files, tarred or not."""

import contextlib
import errno
import functools
import hashlib
import json
import lzma
import os
import re
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, cast

from pydantic import BaseModel, Field, RootModel

from fumehood.runtimes.images import manifests, oci_terms
from fumehood.runtimes.images.errors import PACK_FIX, ImageError
from fumehood.runtimes.images.files import FolderFiles
from fumehood.runtimes.images.manifests import Blob, Chunks, ImageParts, document, parse
from fumehood.runtimes.images.oci_terms import digest_of
from fumehood.runtimes.images.tar_layers import CHUNK_BYTES, MAX_BYTES, too_large, xattr_headers

_MARKS_OF_A_ROOT = ("bin", "etc", "usr")
_DAMAGE = (tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, RecursionError)

# Opens a file of a layout or an archive. None if there is none.
Opener = Callable[[str], IO[bytes] | None]


class _Saved(BaseModel):
    config: str = Field(alias="Config")
    names: list[str] | None = Field(None, alias="RepoTags")
    layers: list[str] = Field(alias="Layers", max_length=oci_terms.MAX_LAYERS)


@contextlib.contextmanager
def open_packed(path: str) -> Iterator[ImageParts]:
    """Open a layout or an archive. No name in it is ever used as a path to write to."""
    if os.path.isdir(path):
        yield _parts(functools.partial(_open_in_folder, path))
        return
    try:
        with tarfile.open(path) as archive:
            tops = {os.path.normpath(name).partition("/")[0] for name in archive.getnames()}
            if tops.isdisjoint(_MARKS_OF_A_ROOT):
                yield _parts(functools.partial(_open_in_archive, archive))
            else:
                yield _of_one_layer(cast(IO[bytes], archive.fileobj))
    except _DAMAGE as error:
        reason = str(error).partition(":\n")[0]
        raise ImageError(
            f"it is not a whole tar archive ({reason}). Fix: make it again with `docker save`, "
            "and compress it only with gzip, bzip2 or xz"
        ) from None


@contextlib.contextmanager
def open_root(path: str, temp_folder: Path, keeps_owners: bool = True) -> Iterator[ImageParts]:
    """A root folder, as an image of one layer. The caller's own files become root's."""
    with tempfile.TemporaryFile(dir=temp_folder) as layer:

        def completed(member: tarfile.TarInfo) -> tarfile.TarInfo:
            if layer.tell() + member.size > MAX_BYTES:
                raise too_large(f"{MAX_BYTES} bytes")
            if not keeps_owners or member.uid == os.geteuid():
                member.uid = 0
            if not keeps_owners or member.gid == os.getegid():
                member.gid = 0
            member.pax_headers = xattr_headers(_xattrs(os.path.join(path, member.name)))
            return member

        with tarfile.open(fileobj=layer, mode="w") as archive:
            try:
                archive.add(path, ".", filter=completed)
            except PermissionError as error:
                raise ImageError(f"you may not read {error.filename!r:.200}. {PACK_FIX}") from None
        yield _of_one_layer(layer)


def _of_one_layer(layer: IO[bytes]) -> ImageParts:
    digest, size = hashlib.sha256(), 0
    layer.seek(0)
    while chunk := layer.read(CHUNK_BYTES):
        digest.update(chunk)
        if (size := size + len(chunk)) > MAX_BYTES:
            raise too_large(f"{MAX_BYTES} bytes")
    layer.seek(0)
    config = json.dumps({"rootfs": {"diff_ids": [f"sha256:{digest.hexdigest()}"]}}).encode()
    return ImageParts(digest_of(config), config, [Blob(lambda: _chunks(layer), size)])


def _xattrs(path: str) -> dict[str, bytes]:
    try:
        names = os.listxattr(path, follow_symlinks=False)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return {}
    return {name: os.getxattr(path, name, follow_symlinks=False) for name in names}


def _open_in_folder(folder: str, name: str) -> IO[bytes] | None:
    files = FolderFiles(folder)
    entry = files.lookup(real := files.resolve(name))
    return files.open(real) if entry and entry.kind == "file" else None


def _open_in_archive(archive: tarfile.TarFile, name: str) -> IO[bytes] | None:
    for spelling in (name, f"./{name}"):
        with contextlib.suppress(KeyError):
            return archive.extractfile(spelling)
    return None


def _chunks(file: IO[bytes]) -> Chunks:
    with file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk


def _needed(opener: Opener, name: str) -> IO[bytes]:
    if file := opener(name):
        return file
    raise ImageError(f"it lacks {name!r:.200}. Fix: save it again, for this machine's platform")


def _parts(opener: Opener) -> ImageParts:
    if index := opener("index.json"):
        return _of_layout(opener, document(_chunks(index)))
    if listing := opener("manifest.json"):
        return _of_saved(opener, document(_chunks(listing)))
    raise ImageError(
        "it is neither an OCI layout, nor from `docker save`, nor a root's files with bin, etc or "
        "usr at the top. Fix: pack a root with `tar -C ROOT -cf root.tar .`"
    )


def _not_one(count: int) -> ImageError:
    return ImageError(f"it holds {count} images. Fix: save one image by itself")


def _of_layout(opener: Opener, index: bytes) -> ImageParts:
    def read(digest: str) -> Chunks:
        return _chunks(_needed(opener, "blobs/" + digest.replace(":", "/")))

    entries = manifests.for_this_machine(parse(manifests.Manifest, index).manifests or ())
    first = entries[0]
    if (count := len({e.digest for e in entries if e.platform == first.platform})) > 1:
        raise _not_one(count)
    top = document(manifests.verified(Blob(lambda: read(first.digest), first.size, first.digest)))
    names = [name for e in entries if (name := (e.annotations or {}).get(manifests.FULL_NAME))]
    return replace(manifests.follow(top, first.digest, read, read), names=names)


def _of_saved(opener: Opener, listing: bytes) -> ImageParts:
    def blob(name: str, digest: str | None = None) -> Blob:
        with _needed(opener, name) as file:
            return Blob(lambda: _chunks(_needed(opener, name)), file.seek(0, os.SEEK_END), digest)

    images = parse(RootModel[list[_Saved]], listing).root
    if len(images) != 1:
        raise _not_one(len(images))
    saved = images[0]
    named = re.search("[0-9a-f]{64}", saved.config)
    config = document(manifests.verified(blob(saved.config, named and f"sha256:{named[0]}")))
    return ImageParts(digest_of(config), config, list(map(blob, saved.layers)), saved.names or ())
