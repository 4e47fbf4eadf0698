"""Writes a stored image in OCI's form, for an archive or a registry.

A stored layer is a tree, and no longer the tar that it came from. So its digests are computed here,
and may differ from those that it was pulled with.
"""

import contextlib
import gzip
import hashlib
import io
import json
import tarfile
import tempfile
from collections.abc import Generator
from typing import IO, Any, NamedTuple, cast

from fumehood.runtimes.images import manifests, oci_terms, tar_layers
from fumehood.runtimes.images.store import ImageStore
from fumehood.runtimes.images.stored import StoredImage

MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
_CONFIG_TYPE = "application/vnd.oci.image.config.v1+json"
_LAYER_TYPE = "application/vnd.oci.image.layer.v1.tar"
_QUICK_GZIP = 3


class Part(NamedTuple):
    """A layer, the config or the manifest. Its file is open until the next is asked for."""

    media_type: str
    digest: str
    size: int
    file: IO[bytes]

    def descriptor(self) -> dict[str, Any]:
        return {"mediaType": self.media_type, "digest": self.digest, "size": self.size}


class Hasher:
    """A file that keeps the hash of what is written to it, and may pass that on."""

    def __init__(self, sink: IO[bytes] | gzip.GzipFile | None = None) -> None:
        self._hash, self._size, self._sink = hashlib.sha256(), 0, sink

    @property
    def digest(self) -> str:
        return f"sha256:{self._hash.hexdigest()}"

    def write(self, data: bytes) -> None:
        self._hash.update(data)
        self._size += len(data)
        if self._sink:
            self._sink.write(data)

    def tell(self) -> int:
        return self._size


def parts_of(
    store: ImageStore, entry: StoredImage, compresses: bool
) -> Generator[Part, None, None]:
    """Its layers, then its config, and last its manifest."""
    layers, diff_ids = [], []
    with store.layers.lease() as lease:
        lease.add(entry.layers)
        for layer in entry.layers:
            with tempfile.TemporaryFile(dir=store.layers.folder) as file:
                stored = Hasher(file)
                with contextlib.ExitStack() as stack:
                    plain = stored
                    if compresses:
                        packed = gzip.GzipFile("", "wb", _QUICK_GZIP, cast(IO[bytes], stored), 0)
                        plain = Hasher(stack.enter_context(packed))
                    tar_layers.write_layer(store.layers.read(layer), cast(IO[bytes], plain))
                file.seek(0)
                part = Part(_LAYER_TYPE + "+gzip" * compresses, stored.digest, stored.tell(), file)
                layers.append(part.descriptor())
                diff_ids.append(plain.digest)
                yield part
    config = {"architecture": oci_terms.architecture(), "os": "linux", **entry.config}
    config["rootfs"] = {"type": "layers", "diff_ids": diff_ids}
    if sum(not step.get("empty_layer") for step in config.get("history") or ()) != len(layers):
        config.pop("history", None)  # engines refuse one that does not match the layers
    yield (described := _document(_CONFIG_TYPE, config))
    manifest = {"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": described.descriptor()}
    yield _document(MANIFEST_TYPE, manifest | {"layers": layers})


def write_archive(store: ImageStore, entry: StoredImage, name: str | None, out: IO[bytes]) -> None:
    """Write a tar that is both an OCI layout and what `docker load` reads."""
    with tarfile.open(fileobj=out, mode="w|") as archive:

        def add(path: str, part: Part) -> None:
            member = tarfile.TarInfo(path)
            member.size = part.size
            archive.addfile(member, part.file)

        paths = []
        for part in parts_of(store, entry, compresses=False):
            paths.append("blobs/" + part.digest.replace(":", "/"))
            if paths[-1] not in paths[:-1]:
                add(paths[-1], part)
        top = part.descriptor()
        if name:
            tag = name.rpartition(":")[2]
            top["annotations"] = {
                manifests.FULL_NAME: name,
                "org.opencontainers.image.ref.name": tag,
            }
        saved = {"Config": paths[-2], "RepoTags": [name] if name else [], "Layers": paths[:-2]}
        add("index.json", _document("", {"schemaVersion": 2, "manifests": [top]}))
        add("manifest.json", _document("", [saved]))
        add("oci-layout", _document("", {"imageLayoutVersion": "1.0.0"}))


def _document(media_type: str, content: object) -> Part:
    data = json.dumps(content, sort_keys=True).encode()
    return Part(media_type, oci_terms.digest_of(data), len(data), io.BytesIO(data))
