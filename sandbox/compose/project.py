"""Builds a project's images, and starts and ends its services. All of it blocks."""

import contextlib
import os
import time
from collections.abc import Iterator
from typing import Any

from fumehood.api.output import OnOutput
from fumehood.base.settings.resolved import Settings
from fumehood.building import builder
from fumehood.building.cancelling import Cancellation
from fumehood.building.policy import pull_bounds
from fumehood.compose.containers import settings_for
from fumehood.compose.loading import check_name
from fumehood.compose.model import Project, Service
from fumehood.compose.service import RunningService
from fumehood.compose.volumes import Volumes
from fumehood.policies.disk import Stack
from fumehood.policies.errors import ComposeError, FumehoodError, SandboxClosedError
from fumehood.policies.escaping import one_line
from fumehood.runtimes.images import library
from fumehood.runtimes.images.errors import ImageError
from fumehood.runtimes.images.reference import Reference
from fumehood.runtimes.images.store import ImageStore
from fumehood.runtimes.select import ENGINE_RUNTIMES, engine_has
from fumehood.state.folder import open_store

_POLL_SECONDS = 0.01


def with_images(
    project: Project, settings: Settings, on_output: OnOutput | None, cancellation: Cancellation
) -> Project:
    """Build what has a `build`. None gets the file's name for it, which could be any image's."""
    built: dict[str | None, str] = {}
    images = {}
    for name, service in project.services.items():
        if service.build:
            image = builder.build(service.build, settings, (), on_output, cancellation).image
            images[name] = built[service.image] = image.name
    services = {
        name: each._replace(build=None, image=images.get(name) or built.get(each.image, each.image))
        for name, each in project.services.items()
    }
    return project._replace(services=services)


class RunningProject:
    """A project whose images are built. Its sandboxes are this program's, and end with it."""

    def __init__(self, project: Project, settings: Settings, **details: Any) -> None:
        check_name(project)
        self.project, self._settings = project, settings
        self.services: dict[str, RunningService] = {}
        self._details = {"project": project.name, "project_folder": project.folder, **details}
        self._stack = contextlib.ExitStack()

    def up(self, cancellation: Cancellation) -> None:
        """Return when every service is healthy, or with no check has been seen to run."""
        try:
            self._open(cancellation)
            self._start(cancellation)
        except BaseException:
            self.down()
            raise

    def down(self) -> None:
        """Each service ends before those that it depends on."""
        self._stack.close()

    def _open(self, cancellation: Cancellation) -> None:
        project, settings, key = self.project, self._settings, os.urandom(8).hex()
        images, ports = {}, {}
        for name, service in project.services.items():
            with _errors_naming(service):
                images[name], exposed = self._image_of(service)
            ports[name] = sorted({*exposed, *service.expose, *(p.port for p in service.ports)})
        volumes = Volumes(project, images, open_store(settings.state_dir).layers, self._stack)
        mounts = {}
        for name, service in project.services.items():  # before any service can change a path
            with _errors_naming(service):
                mounts[name] = volumes.mounts_of(service)
        for name, service in project.services.items():
            cancellation.check()
            with _errors_naming(service):
                own = settings_for(service, project, settings, mounts[name], ports, key)
                details = {**self._details, "service": name}
                running = RunningService(service, own, f"{project.name}-{name}", details)
                self._stack.callback(running.close)
                self.services[name] = running
                for port in service.ports:
                    running.box.forward(*port)

    def _image_of(self, service: Service) -> tuple[Stack, list[int]]:
        """Its layers and its ports. An engine has a store of its own, which is not read."""
        if not service.image:
            return (), []
        if self._settings.runtime_name in ENGINE_RUNTIMES:
            _check_engines_pull(service.image, self._settings)
            return (), []
        bounds = pull_bounds(self._settings)
        image = library.acquire(service.image, self._settings.state_dir, bounds=bounds)
        self._stack.callback(image.release)
        ports = (text.removesuffix("/tcp") for text in image.settings.get("ExposedPorts") or ())
        return image.layers, [int(port) for port in ports if port.isdecimal() and len(port) < 6]

    def _start(self, cancellation: Cancellation) -> None:
        waiting = dict(self.services)
        while True:
            for name, running in list(waiting.items()):
                needs = running.service.depends_on.items()
                if all(n not in waiting and self.services[n].has_reached(c) for n, c in needs):
                    with _errors_naming(running.service):
                        waiting.pop(name).start()
            started = [each for name, each in self.services.items() if name not in waiting]
            ready = [each.is_ready(self.project.watched_seconds) for each in started]
            if all(ready) and not waiting:
                for each in started:
                    each.is_up = True
                return
            cancellation.check()
            time.sleep(_POLL_SECONDS)


def _check_engines_pull(image: str, settings: Settings) -> None:
    """An engine pulls what it lacks by itself, so the registry is checked before it is asked."""
    # Imported late: requests is slow to load.
    from fumehood.runtimes.images.reach import Reach  # noqa: PLC0415

    stored = ImageStore(settings.state_dir).find(image)
    if (stored and stored.is_made_here) or engine_has(settings.runtime_name, image):
        return
    try:
        Reach(pull_bounds(settings)).check(f"https://{Reference.parse(image).registry}")
    except ImageError as error:
        advice = str(error).replace("`fumehood image pull`", "the engine's own `pull`")
        raise ImageError(f"cannot use the image {image!r}: {advice}") from None


@contextlib.contextmanager
def _errors_naming(service: Service) -> Iterator[None]:
    try:
        yield
    except (ComposeError, SandboxClosedError):
        raise
    except (FumehoodError, OSError) as error:
        raise ComposeError(one_line(f"the service {service.name}: {error}")) from None
