"""Scratch folders on the engine's disk: anonymous volumes, which go with their container."""

import functools
import io
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor

from docker.errors import APIError

from fumehood.runtimes.adapter import Site
from fumehood.runtimes.docker import leftovers
from fumehood.runtimes.docker.engine import Engine, retrying
from fumehood.runtimes.docker.layout import DiskFolder, Layout
from fumehood.runtimes.docker.request import Body


def volume_mounts(site: Site, layout: Layout) -> list[Body]:
    """The engine fills each with what the image has there."""
    options = {"Labels": leftovers.labels_of(site)}
    return [
        {"Type": "volume", "Target": volume.target, "VolumeOptions": options}
        for volume in layout.volumes
    ]


def start_with_owners(
    engine: Engine, site: Site, image: str, container: str, layout: Layout
) -> None:
    """Start the container, and give its volumes their owners and modes, as the guest may not."""
    chosen = [volume for volume in layout.volumes if volume.owner]
    start = functools.partial(retrying, lambda: engine.api.start(container))
    if engine.is_podman or not chosen:
        start()  # only now does Podman fill the volumes
        for volume in chosen:
            _put_folders(engine, container, volume.target, {".": volume})
        return
    # Docker is slow to take an archive, and locks a container while it starts. So one archive for
    # all of the volumes goes to a second container, in the meantime.
    found = retrying(lambda: engine.api.inspect_container(container))
    names = {mount["Destination"]: mount.get("Name") for mount in found["Mounts"]}
    folders = {f".fumehood-{number}": volume for number, volume in enumerate(chosen)}
    mounts = [
        {"Type": "volume", "Source": names[volume.target], "Target": f"/{name}"}
        for name, volume in folders.items()
    ]
    with ThreadPoolExecutor(1) as beside:
        starting = beside.submit(start)
        with leftovers.never_started(engine, site, image, Mounts=mounts) as helper:
            _put_folders(engine, helper, "/", folders)
        starting.result()


def _put_folders(engine: Engine, container: str, path: str, folders: dict[str, DiskFolder]) -> None:
    packed, api = io.BytesIO(), engine.api
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, (_, mode, owner) in folders.items():
            entry = tarfile.TarInfo(name)
            entry.type, entry.mode, entry.mtime = tarfile.DIRTYPE, mode, int(time.time())
            entry.uid, entry.gid = owner or (0, 0)
            archive.addfile(entry)

    def put() -> None:
        # The SDK cannot say copyUIDGID, without which Podman may give all to the container's user.
        url = f"{api.base_url}/v{api.api_version}/containers/{container}/archive"
        options = {"path": path, "copyUIDGID": "false"}
        answer = api.put(url, params=options, data=packed.getvalue(), timeout=api.timeout)
        if not answer.ok:
            raise APIError("", answer, answer.text)

    retrying(put)
