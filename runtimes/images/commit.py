"""Makes an image of a snapshot's root. The two share their layers."""

import json
import time
from typing import IO, Any, cast

from fumehood.policies.disk import Stack
from fumehood.runtimes.images import archives, fetch, oci_terms, tar_layers
from fumehood.runtimes.images.export import Hasher
from fumehood.runtimes.images.image import Image
from fumehood.runtimes.images.store import ImageStore
from fumehood.runtimes.images.stored import StoredImage
from fumehood.runtimes.layers.store import LayerStore


def from_snapshot(store: ImageStore, image: Image, changes: Stack, name: str) -> StoredImage:
    """Store `image` with a snapshot's `changes` on top, as `name`."""
    config: dict[str, Any] = dict(image.pinned.config)
    base = image.layers
    with store.layers.lease() as lease:
        lease.add(changes)
        if image.pinned.folder:
            with archives.open_root(image.pinned.folder, store.folder) as parts:
                config, base = fetch.unpack(store, lease, parts, name)
        layers = (*base, *changes)
        if len(layers) > oci_terms.MAX_LAYERS:
            raise tar_layers.too_large(f"{oci_terms.MAX_LAYERS} layers")
        diff_ids = [*(config.get("rootfs", {}).get("diff_ids") or ())]
        is_built = bool(base) and not diff_ids  # so its config alone does not tell its files
        diff_ids += [_diff_id(store.layers, layer) for layer in changes]
        config |= {"os": "linux", "architecture": oci_terms.architecture()}
        config["rootfs"] = {"type": "layers", "diff_ids": diff_ids}
        if isinstance(history := config.get("history"), list):  # one entry a layer, or none at all
            config["history"] = [
                *history,
                *[{"created_by": "fumehood image commit"}] * len(changes),
            ]
        digest = oci_terms.digest_of(
            json.dumps([config, base] if is_built else config, sort_keys=True).encode()
        )
        entry = StoredImage(name, digest, time.time(), config, layers, store.layers.size(layers))
        store.add(entry := entry._replace(is_made_here=True))
    return entry


def _diff_id(store: LayerStore, layer: str) -> str:
    hasher = Hasher()
    tar_layers.write_layer(store.read(layer), cast(IO[bytes], hasher))
    return hasher.digest
