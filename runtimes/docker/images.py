"""Finds an image in the engine, and has the engine pull one that it lacks."""

import contextlib
import logging
import os
import re
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from docker.errors import APIError, DockerException, NotFound

from fumehood.policies.disk import PinnedImage
from fumehood.policies.errors import StartError
from fumehood.runtimes.docker.causes import cannot_start, quoted
from fumehood.runtimes.docker.engine import Engine, retrying, said_by
from fumehood.runtimes.images.errors import ImageError
from fumehood.runtimes.images.image import diff_ids_of, variables
from fumehood.runtimes.images.image_spec import DEFAULT_PATH
from fumehood.runtimes.images.reference import stored_name
from fumehood.runtimes.images.store import ImageStore
from fumehood.runtimes.images.stored import StoredImage

_REFERENCE = re.compile(r"[A-Za-z0-9\[][\w.:/@\[\]-]{0,511}", re.ASCII)
_OWN_REPOSITORY = "localhost/fumehood-image"
_LOAD_SECONDS = 3600


@dataclass(frozen=True)
class Image:
    id: str
    digest: str  # the registry's digest, or else the image id
    machine: str
    env: dict[str, str]
    working_dir: str
    user: str
    volumes: tuple[str, ...]
    pinned: PinnedImage


def obtain(runtime: str, engine: Engine, name: str, state_dir: Path) -> Image:
    if own := _made_here(engine, name, state_dir):
        return own
    if not _REFERENCE.fullmatch(name) or ".." in name:
        fix = "give a name such as debian:12"
        if os.path.exists(name):
            fix = "load it with `docker load` or `docker import` and give its name, or use builtin"
        raise StartError(f"an engine takes an image by name, and {name!r:.200} is none. Fix: {fix}")
    try:
        found = retrying(lambda: engine.api.inspect_image(name))
    except NotFound:
        _pull(runtime, engine, name)
        found = retrying(lambda: engine.api.inspect_image(name))
    return _image(engine, name, found)


def obtain_pinned(runtime: str, engine: Engine, pinned: PinnedImage, state_dir: Path) -> Image:
    """The very image that a snapshot was made on, whatever its name stands for now."""
    if own := _made_here(engine, pinned.name, state_dir, pinned.digest):
        return own
    own_id, diff_ids = pinned.config.get("id"), diff_ids_of(pinned)
    for name in (own_id, pinned.name, pinned.by_digest):
        if not name or not _REFERENCE.fullmatch(name) or ".." in name:
            continue
        with contextlib.suppress(NotFound, StartError):
            if name == pinned.by_digest:
                return replace(obtain(runtime, engine, name, state_dir), pinned=pinned)
            image = _image(engine, name, retrying(partial(engine.api.inspect_image, name)))
            if pinned.digest == image.digest or (
                diff_ids and diff_ids == diff_ids_of(image.pinned)
            ):
                return replace(image, pinned=pinned)
    raise StartError(
        f"the snapshot was made on the image {pinned.name!r:.200} ({pinned.digest or 'a folder'}), "
        f"which {engine.title} does not have and cannot pull. Fix: load that image into the "
        "engine, or use the snapshot on the runtime that made it"
    )


def _made_here(
    engine: Engine, name: str, state_dir: Path, digest: str | None = None
) -> Image | None:
    """An image that fumehood built or committed. The engine is given it if need be."""
    store, entry = ImageStore(state_dir), None
    with contextlib.suppress(ImageError):  # not every name that an engine takes is a reference
        entry = store.find(stored_name(name))
    if not entry or not entry.is_made_here or digest not in (None, entry.digest):
        return None
    tag = f"{_OWN_REPOSITORY}:{entry.digest.partition(':')[2]}"
    with store.lock("engine"):
        try:
            found = retrying(lambda: engine.api.inspect_image(tag))
        except NotFound:
            _load(engine, store, entry, tag)
            found = retrying(lambda: engine.api.inspect_image(tag))
    pinned = PinnedImage(name, entry.digest, entry.config)
    return replace(_image(engine, name, found), digest=entry.digest, pinned=pinned)


def _load(engine: Engine, store: ImageStore, entry: StoredImage, tag: str) -> None:
    # Imported late: it is slow to load, and only an image's first use needs it.
    from fumehood.runtimes.images import export  # noqa: PLC0415

    with tempfile.TemporaryFile(dir=store.folder) as archive:
        export.write_archive(store, entry, tag, archive)
        archive.seek(0)
        with engine.patient_client(_LOAD_SECONDS) as api:
            for event in api.load_image(archive) or ():
                if "error" in event:
                    raise APIError("", explanation=event["error"])


def _image(engine: Engine, name: str, found: dict[str, Any]) -> Image:
    config = found.get("Config") or {}
    digests = [entry.rpartition("@")[2] for entry in found.get("RepoDigests") or ()]
    asked = name.partition("@")[2]
    digest = asked or next(iter(digests), found["Id"])
    machine = found.get("Architecture") or engine.info["Architecture"]
    layers = {"type": "layers", "diff_ids": (found.get("RootFS") or {}).get("Layers") or []}
    whole = {"architecture": machine, "os": "linux", "config": config, "rootfs": layers}
    return Image(
        id=found["Id"],
        digest=digest,
        pinned=PinnedImage(name, digest, whole | {"id": found["Id"]}),
        machine=machine,
        env={"PATH": DEFAULT_PATH, **variables(config.get("Env"))},
        working_dir=config.get("WorkingDir") or "",
        user=config.get("User") or "",
        volumes=tuple(os.path.normpath(f"/{v.lstrip('/')}") for v in config.get("Volumes") or ()),
    )


def _pull(runtime: str, engine: Engine, name: str) -> None:
    def pull() -> None:
        for event in engine.api.pull(name, stream=True, decode=True):
            if "error" in event:
                raise APIError("", explanation=event["error"])

    logging.getLogger("fumehood").warning("%s is pulling %s", engine.title, name)
    try:
        retrying(pull)
    except DockerException as error:
        raise cannot_start(
            runtime,
            f"{engine.title} has no image {quoted(name)}, and cannot pull it: {said_by(error)}",
            "check the name and the engine's network, or log in to its registry",
        ) from None
