"""Starts a container in an engine: create, attach, start, and read back."""

import contextlib
import logging
import os
import socket
from typing import Any

from docker.errors import APIError, NotFound

from fumehood.policies.errors import FumehoodError
from fumehood.policies.mounts import GUEST_PATH
from fumehood.policies.spec import Bind, ContainerSpec
from fumehood.runtimes.adapter import DEFAULT_IMAGE, Site
from fumehood.runtimes.docker import extra_files, images, leftovers
from fumehood.runtimes.docker.accounts import account_files, with_own_user
from fumehood.runtimes.docker.causes import cannot_start
from fumehood.runtimes.docker.cgroup import Cgroup
from fumehood.runtimes.docker.container import EngineContainer
from fumehood.runtimes.docker.endpoint import Endpoint, how_to_start
from fumehood.runtimes.docker.engine import Engine, connect, explained, retrying
from fumehood.runtimes.docker.evidence import engine_evidence
from fumehood.runtimes.docker.layout import EMPTY_FILE, Layout, lay_out, refuse_moved
from fumehood.runtimes.docker.relay import Relay
from fumehood.runtimes.docker.request import bind_mount, container_body
from fumehood.runtimes.guest.binaries import program_path
from fumehood.runtimes.host import copies
from fumehood.runtimes.images.image_spec import starting_in

_SILENCE_MILLISECONDS = 30_000  # after this, a silent remote engine's sandboxes count as lost
# Empty detachKeys stop Podman from detaching when Ctrl-P Ctrl-Q occurs in the stream.
_ATTACH = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1, "detachKeys": ""}


def start(runtime: str, endpoint: Endpoint, spec: ContainerSpec, site: Site) -> EngineContainer:
    with explained(runtime, endpoint), contextlib.ExitStack() as on_failure:
        engine = connect(endpoint)
        if runtime == "podman" and not engine.is_podman:
            raise cannot_start(runtime, f"{endpoint} is {engine.title}", how_to_start(runtime))
        image = images.obtain(runtime, engine, _image_name(runtime, spec))
        spec = starting_in(spec, image.working_dir)
        leftovers.write_record(site, endpoint)
        on_failure.callback(_undo, engine, site)
        leftovers.sweep_once(engine, site.state_dir)
        spec = with_own_user(spec, site, engine, image)
        container, layout = _create(spec, site, engine, image)
        relay = _attach(engine, container)
        on_failure.enter_context(relay.stream)
        retrying(lambda: engine.api.start(container))  # the guest runs nothing until it is asked
        refuse_moved(layout)
        try:
            found = retrying(lambda: engine.api.inspect_container(container))
        except NotFound:
            detail = f"its container ended at once: {relay.stderr_tail() or 'it said nothing'}"
            fix = "check that the image is for the engine's architecture, and raise the limits"
            raise cannot_start(runtime, detail, fix) from None
        cgroup = Cgroup.find(found["State"]["Pid"], container) if endpoint.socket_path else None
        evidence = engine_evidence(runtime, spec, engine, layout, found["HostConfig"], cgroup)
        started = EngineContainer(spec, site, engine, image, relay, cgroup, evidence)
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
) -> tuple[str, Layout]:
    is_local = engine.sees_our_files
    layout = lay_out(spec, site, engine, image)
    body = container_body(spec, site, engine, image, layout)
    files = {GUEST_PATH: program_path("guest", image.machine).read_bytes()}
    files |= account_files(spec, site, engine, image, layout)
    if is_local:
        (site.folder / EMPTY_FILE).touch()
        owner = (layout.uid, layout.gid) if os.geteuid() == 0 and not engine.is_rootless else None
        copies.make_copies(spec, layout.disk_copies, owner)
        copies.make_stand_ins(spec, site)
        added = list(extra_files.as_binds(site, files))
    else:
        added = extra_files.as_volumes(site, engine, image, files)
    taken = {bind.target for bind in layout.binds}
    body["HostConfig"]["Mounts"][:0] = (mount for mount in added if mount["Target"] not in taken)
    refuse_moved(layout)
    try:
        return leftovers.create(engine, site, body), layout
    except APIError:
        if not (is_local and _fails_only_with_our_file(site, engine, image)):
            raise
    engine.sees_our_files = False
    return _create(spec, site, engine, image)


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


def _attach(engine: Engine, container: str) -> Relay:
    opened: Any = retrying(lambda: engine.api.attach_socket(container, params=dict(_ATTACH)))
    # The SDK has no public way to the plain socket, or to close the response that owns it.
    sock = opened if isinstance(opened, socket.socket) else opened._sock  # noqa: SLF001
    if sock.family != socket.AF_UNIX and (option := getattr(socket, "TCP_USER_TIMEOUT", None)):
        sock.setsockopt(socket.IPPROTO_TCP, option, _SILENCE_MILLISECONDS)
    return Relay(sock, opened._response.close)  # noqa: SLF001


def _undo(engine: Engine, site: Site) -> None:
    with contextlib.suppress(FumehoodError):  # do not mask the original error
        leftovers.remove(engine, site)
