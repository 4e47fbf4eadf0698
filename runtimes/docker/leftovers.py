"""Labels what a start makes in an engine, and removes it by those labels."""

import contextlib
import functools
import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import tenacity
from docker.errors import APIError, NotFound

from fumehood.policies.errors import StateError
from fumehood.runtimes.adapter import Site
from fumehood.runtimes.docker.endpoint import Endpoint
from fumehood.runtimes.docker.engine import (
    ENGINE_ERRORS,
    Engine,
    Result,
    connect,
    retrying,
    said_by,
)
from fumehood.runtimes.host.copies import remove_copies
from fumehood.runtimes.layers.store import LayerStore

OWNER_LABEL, SANDBOX_LABEL = "fumehood.owner", "fumehood.sandbox"
LAYER_LABEL = "fumehood.layer"  # of an image that holds a snapshot: its last layer
RECORD, RECORD_VERSION = "engine.json", 1
UNSWEPT = "unswept-engines"  # in the state folder: the engines that were down during a removal
WITH_IMAGES = "engines-with-images"  # likewise: those that have images of snapshots
END_SECONDS = 30
_KEEP_RECORD_SECONDS = 7 * 24 * 3600
_OWNER_FILE = "engine-owner"
_CONFLICT = 409


def name_of(site: Site) -> str:
    return f"fumehood-{site.sandbox_id}"


def labels_of(site: Site) -> dict[str, str]:
    return {OWNER_LABEL: owner_of(site.state_dir), SANDBOX_LABEL: site.sandbox_id}


def write_record(site: Site, endpoint: Endpoint) -> None:
    site.make_folder()
    record = {"version": RECORD_VERSION, "endpoint": vars(endpoint)}
    (site.folder / RECORD).write_text(json.dumps(record))


def create(engine: Engine, site: Site, body: dict[str, Any], suffix: str = "") -> str:
    """Create a container. It has a name, so a retry after a lost answer makes no second one."""
    name, labelled = name_of(site) + suffix, body | {"Labels": labels_of(site)}
    try:
        return str(retrying(lambda: engine.api.create_container_from_config(labelled, name))["Id"])
    except APIError as error:
        # Docker answers 409 for a name that is taken, perhaps before it can be inspected.
        # Podman answers 500, as for any failure, so only a look for the container tells.
        is_taken = error.status_code == _CONFLICT
        with contextlib.suppress(NotFound):
            found = _retry_while(
                lambda: engine.api.inspect_container(name),
                lambda refusal: is_taken and isinstance(refusal, NotFound),
            )
            return str(found["Id"])
        raise


@contextlib.contextmanager
def never_started(engine: Engine, site: Site, image: str, **settings: Any) -> Iterator[str]:
    """A container that only serves to read and write files. `settings` go in its HostConfig."""
    body = {
        "Image": image,
        "Entrypoint": ["/none"],
        "HostConfig": {"NetworkMode": "none", **settings},
    }
    container = create(engine, site, body, suffix="-files")
    yield container  # if the caller fails, the container is later removed by its labels
    remove_container(engine, container)


def remove_container(engine: Engine, container: str) -> None:
    _until_gone(lambda: engine.api.remove_container(container, v=True, force=True))


def remove(engine: Engine, site: Site) -> None:
    """Remove a sandbox from the engine: its containers, and the volumes that can outlast them.

    If the engine is down, the first start or `gc` after its return removes what is left in it.
    """
    try:
        # Match the random sandbox id alone: the owner label is lost with the state folder.
        _remove_labelled(engine, f"{SANDBOX_LABEL}={site.sandbox_id}", lambda _: True)
    except ENGINE_ERRORS as error:
        _swept.discard((engine.endpoint, site.state_dir))
        if engine.answers():
            raise StateError(
                f"cannot remove the container {name_of(site)}: {said_by(error)}. "
                "Fix: mend that in the engine, and a later start tries again"
            ) from None
        _defer_removal(site)
    remove_copies(site)
    shutil.rmtree(site.folder, ignore_errors=True)


def clear(site: Site) -> None:
    """Remove a sandbox from the engine that its site records, whatever DOCKER_HOST says now."""
    try:
        engine = engine_of(site.folder / RECORD)
    except (OSError, ValueError, *ENGINE_ERRORS):  # nothing was made, or a sweep will find it
        _defer_removal(site)
        remove_copies(site)
        shutil.rmtree(site.folder, ignore_errors=True)
    else:
        remove(engine, site)


def engine_of(record: Path) -> Engine:
    return connect(Endpoint(**json.loads(record.read_text())["endpoint"]))


def _defer_removal(site: Site) -> None:
    """Save the engine's address for `gc`, in one record for each engine."""
    record, folder = site.folder / RECORD, site.state_dir / UNSWEPT
    with contextlib.suppress(OSError):  # without the record, the next start on that engine sweeps
        record.replace(_place_in(folder, record)).touch()


def note_images(site: Site) -> Path:
    """Have `gc` look for images of snapshots in this site's engine. Return the record."""
    record = site.folder / RECORD
    return Path(shutil.copyfile(record, _place_in(site.state_dir / WITH_IMAGES, record)))


def _place_in(folder: Path, record: Path) -> Path:
    name = hashlib.sha256(record.read_bytes()).hexdigest()[:16]
    folder.mkdir(exist_ok=True)
    return folder / f"{name}.json"


def sweep_images(state_dir: Path) -> None:
    for record in (state_dir / WITH_IMAGES).glob("*.json"):
        with contextlib.suppress(OSError, ValueError, *ENGINE_ERRORS):
            _remove_unused_images(engine_of(record), state_dir)


def _remove_unused_images(engine: Engine, state_dir: Path) -> None:
    """Remove the images of snapshots whose layers are gone. One that is in use stays."""
    store, ours = LayerStore(state_dir), {"label": f"{OWNER_LABEL}={owner_of(state_dir)}"}
    for image in retrying(lambda: engine.api.images(filters=ours)):
        if (layer := image["Labels"].get(LAYER_LABEL)) and not store.has(layer):
            with contextlib.suppress(APIError):
                engine.api.remove_image(image["Id"], noprune=True)


def sweep_returned(state_dir: Path) -> list[str]:
    """Sweep the engines that were down and are back. Return the removed sandboxes' ids."""
    removed = []
    for record in (state_dir / UNSWEPT).glob("*.json"):
        try:
            removed += _remove_unrecorded(engine_of(record), state_dir)
        except (OSError, ValueError, *ENGINE_ERRORS):
            with contextlib.suppress(FileNotFoundError):
                if time.time() - record.stat().st_mtime < _KEEP_RECORD_SECONDS:
                    continue
        record.unlink(missing_ok=True)
    return removed


_swept: set[tuple[Endpoint, Path]] = set()


def sweep_once(engine: Engine, state_dir: Path) -> None:
    if (engine.endpoint, state_dir) not in _swept:
        _swept.add((engine.endpoint, state_dir))
        with contextlib.suppress(APIError):  # a stuck container must not block new starts
            _remove_unrecorded(engine, state_dir)
        if (state_dir / WITH_IMAGES).is_dir():
            _remove_unused_images(engine, state_dir)


def _remove_unrecorded(engine: Engine, state_dir: Path) -> list[str]:
    """Remove this state folder's containers and volumes whose sandbox folder is gone.

    A start makes that folder first, so a starting sandbox is never removed.
    """
    ours = f"{OWNER_LABEL}={owner_of(state_dir)}"
    return _remove_labelled(engine, ours, lambda id_: not Site(state_dir, id_).folder.exists())


def _remove_labelled(engine: Engine, label: str, chosen: Callable[[str], bool]) -> list[str]:
    removed = set()
    api, ours = engine.api, {"label": label}
    for container in retrying(lambda: api.containers(all=True, filters=ours)):
        if chosen(sandbox := container["Labels"].get(SANDBOX_LABEL, "")):
            remove_container(engine, container["Id"])
            removed.add(sandbox)
    for volume in retrying(lambda: api.volumes(filters=ours)).get("Volumes") or ():
        if chosen(sandbox := volume["Labels"].get(SANDBOX_LABEL, "")):
            _until_gone(functools.partial(api.remove_volume, volume["Name"]))
            removed.add(sandbox)
    return sorted(removed)


def _until_gone(removal: Callable[[], object]) -> None:
    """Retry a removal: the engine refuses it while its own removal is under way."""

    def is_busy(error: APIError) -> bool:
        return error.status_code == _CONFLICT or error.is_server_error()

    with contextlib.suppress(NotFound):
        _retry_while(removal, is_busy)


def _retry_while(call: Callable[[], Result], should_retry: Callable[[APIError], bool]) -> Result:
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda e: isinstance(e, APIError) and should_retry(e)),
        stop=tenacity.stop_after_delay(END_SECONDS),
        wait=tenacity.wait_exponential(multiplier=0.005, max=0.1),
        reraise=True,
    )(lambda: retrying(call))


def owner_of(state_dir: Path) -> str:
    """The state folder's label. It is random, since two machines may have the same name."""
    link = state_dir / _OWNER_FILE
    with contextlib.suppress(FileExistsError):
        link.symlink_to(os.urandom(12).hex())  # a symlink is created atomically
    return os.readlink(link)
