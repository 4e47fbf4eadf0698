"""Starts a container in an engine: create, attach, start, and read back."""

import contextlib
import logging
import os
from dataclasses import replace
from typing import Any

from docker.errors import APIError, NotFound

from fumehood.policies.errors import FumehoodError
from fumehood.policies.etc import RESOLV_CONF
from fumehood.policies.mounts import GUEST_PATH
from fumehood.policies.spec import Bind, ContainerSpec
from fumehood.runtimes.adapter import DEFAULT_IMAGE, EngineDisk, Site
from fumehood.runtimes.docker import extra_files, images, leftovers, volumes
from fumehood.runtimes.docker.accounts import account_files, with_own_user
from fumehood.runtimes.docker.causes import cannot_start
from fumehood.runtimes.docker.cgroup import Cgroup
from fumehood.runtimes.docker.container import EngineContainer, engine_disk
from fumehood.runtimes.docker.endpoint import Endpoint, how_to_start
from fumehood.runtimes.docker.engine import Engine, connect, explained, retrying
from fumehood.runtimes.docker.evidence import engine_evidence
from fumehood.runtimes.docker.layout import EMPTY_FILE, Layout, lay_out, refuse_moved
from fumehood.runtimes.docker.relay import attach
from fumehood.runtimes.docker.request import bind_mount, container_body
from fumehood.runtimes.guest.binaries import program_path
from fumehood.runtimes.host import copies
from fumehood.runtimes.images.image_spec import below_image, starting_in


def start(runtime: str, endpoint: Endpoint, spec: ContainerSpec, site: Site) -> EngineContainer:
    with explained(runtime, endpoint), contextlib.ExitStack() as on_failure:
        engine = connect(endpoint)
        if runtime == "podman" and not engine.is_podman:
            raise cannot_start(runtime, f"{endpoint} is {engine.title}", how_to_start(runtime))
        if spec.disk.image:
            image = images.obtain_pinned(runtime, engine, spec.disk.image, site.state_dir)
        else:
            image = images.obtain(runtime, engine, _image_name(runtime, spec), site.state_dir)
        if declared := spec.declared:
            user, folder = declared.user or image.user, declared.working_dir or image.working_dir
            image = replace(image, user=user, working_dir=folder)
        spec = starting_in(spec, image.working_dir)
        leftovers.write_record(site, endpoint)
        on_failure.callback(_undo, engine, site)
        leftovers.sweep_once(engine, site.state_dir)
        spec = with_own_user(spec, site, engine, image)
        image = replace(image, env=below_image(spec) | image.env)
        container, layout, disk = _create(spec, site, engine, image)
        relay = attach(engine, container)
        on_failure.enter_context(relay.stream)
        # The guest runs nothing until it is asked.
        volumes.start_with_owners(engine, site, image.id, container, layout)
        refuse_moved(layout)
        try:
            found = retrying(lambda: engine.api.inspect_container(container))
        except NotFound:
            detail = f"its container ended at once: {relay.stderr_tail() or 'it said nothing'}"
            fix = "check that the image is for the engine's architecture, and raise the limits"
            raise cannot_start(runtime, detail, fix) from None
        cgroup = Cgroup.find(found["State"]["Pid"], container) if endpoint.socket_path else None
        evidence = engine_evidence(runtime, spec, engine, layout, found["HostConfig"], cgroup)
        started = EngineContainer(runtime, spec, site, engine, image, relay, cgroup, evidence, disk)
        on_failure.pop_all()
        return started


def _image_name(runtime: str, spec: ContainerSpec) -> str:
    if isinstance(spec.root, str):
        return spec.root
    message = "no image was given, so %s runs %s"
    logging.getLogger("fumehood").warning(message, runtime, DEFAULT_IMAGE)
    return DEFAULT_IMAGE


def _create(
    spec: ContainerSpec, site: Site, engine: Engine, image: images.Image
) -> tuple[str, Layout, EngineDisk]:
    is_local = engine.sees_our_files
    layout = lay_out(spec, site, engine, image)
    running = _with_root_changes(spec, site, engine, image, layout)
    body = container_body(spec, site, engine, running, layout)
    body["HostConfig"]["Mounts"] += volumes.volume_mounts(site, layout)
    files = {GUEST_PATH: program_path("guest", image.machine).read_bytes()}
    files |= account_files(spec, site, engine, running, layout)
    if engine.is_podman and is_local and spec.network == "none":
        files["/etc/resolv.conf"] = RESOLV_CONF.encode()
    if is_local:
        (site.folder / EMPTY_FILE).touch()
        owner = (layout.uid, layout.gid) if os.geteuid() == 0 and not engine.is_rootless else None
        copies.make_copies(spec, layout.disk_copies, owner)
        copies.make_stand_ins(spec, site)
        added = list(extra_files.as_binds(site, files))
    else:
        added = extra_files.as_volumes(site, engine, running, files)
    taken = {bind.target for bind in layout.binds}
    body["HostConfig"]["Mounts"][:0] = (mount for mount in added if mount["Target"] not in taken)
    refuse_moved(layout)
    try:
        container = leftovers.create(engine, site, body)
        return (
            container,
            layout,
            engine_disk(spec, site, engine, image, layout, running is not image),
        )
    except APIError:
        if not (is_local and _fails_only_with_our_file(site, engine, image)):
            raise
    engine.sees_our_files = False
    return _create(spec, site, engine, image)


def _with_root_changes(
    spec: ContainerSpec, site: Site, engine: Engine, image: images.Image, layout: Layout
) -> images.Image:
    if not spec.disk.volumes:
        return image
    # Imported late: only a start from a snapshot needs it.
    from fumehood.runtimes.docker.snapshot_images import with_root_changes  # noqa: PLC0415

    return with_root_changes(spec, site, engine, image, layout)


def _fails_only_with_our_file(site: Site, engine: Engine, image: images.Image) -> bool:
    """Whether the engine is on another machine, as behind a forwarded socket."""

    def can_create(**settings: Any) -> bool:
        try:
            with leftovers.never_started(engine, site, image.id, **settings):
                return True
        except APIError:
            return False

    # When it creates a container, Docker checks a bind's source and Podman opens the profile.
    probe = (site.folder / "probe.json").resolve()
    probe.write_text('{"defaultAction": "SCMP_ACT_ERRNO"}')
    profile = [f"seccomp={probe}"] if engine.is_podman else []
    sees_probe = can_create(Mounts=[bind_mount(Bind(str(probe), GUEST_PATH))], SecurityOpt=profile)
    return not sees_probe and can_create()


def _undo(engine: Engine, site: Site) -> None:
    with contextlib.suppress(FumehoodError):  # do not mask the original error
        leftovers.remove(engine, site)
