"""`ComposeProject`, as users call it."""

import logging
import os
from collections.abc import Callable, Sequence
from typing import Self

from fumehood.api import arguments
from fumehood.api.arguments import AnyPath, Environment
from fumehood.api.blocking import Blocking, blocking
from fumehood.api.client import checked_config
from fumehood.api.context import AsyncSandboxContext
from fumehood.api.output import OnOutput
from fumehood.api.process import AsyncProcess
from fumehood.api.sync_context import SandboxContext, blocking_context
from fumehood.api.sync_process import Process
from fumehood.base.settings.config import SandboxConfig
from fumehood.base.settings.resolved import Settings
from fumehood.building.cancelling import Cancellation
from fumehood.building.policy import container_settings
from fumehood.compose.loading import MAX_NAME, Request, load
from fumehood.compose.model import Project
from fumehood.compose.project import RunningProject, with_images
from fumehood.compose.service import RunningService
from fumehood.policies.errors import UsageError
from fumehood.policies.escaping import short_list

_log = logging.getLogger("fumehood")
_said: set[str] = set()


async def bring_up(
    read: Callable[[], tuple[Project, Settings]], on_output: OnOutput | None = None
) -> RunningProject:
    """Build and start the project that `read` gives. If this is cancelled, nothing is left."""
    cancellation = Cancellation()
    made: list[RunningProject] = []

    def work() -> None:
        project, settings = read()
        for notice in project.notices:
            if notice not in _said:  # a harness starts one file a thousand times
                _said.add(notice)
                _log.warning("%s", notice)
        made.append(
            RunningProject(with_images(project, settings, on_output, cancellation), settings)
        )
        made[0].up(cancellation)

    try:
        await cancellation.run(work)
    except BaseException:
        for running in made:
            await bring_down(running)
        raise
    return made[0]


async def bring_down(running: RunningProject) -> None:
    await Cancellation().run(running.down, shield=True)


def as_one_of_many(project: Project) -> Project:
    """With a name of its own, so that any number of copies can run at once."""
    room = MAX_NAME - len(max(project.services, key=len)) - len("--") - 8
    return project._replace(name=f"{project.name[: max(room, 1)]}-{os.urandom(4).hex()}")


class AsyncComposeProject:
    """The services of a Compose file, each in a sandbox, for asyncio and trio.

    It is a `ComposeProject` whose methods are awaited, and whose services are async too.

    Args:
        files: The Compose file, or several to merge. A folder stands for its `compose.yaml`.
        config: Its policy bounds every service and build. The default policy is `container`.
        name: The project's name. With one its named volumes are kept for the next run. Without,
            it gets a name of its own, so that several copies can run at once.
        env: The file's variables, which win over those in `.env`. Your own are never read.
        profiles: The profiles whose services start too.
        on_output: Called with a Chunk for each step and output of a build. It cannot be async.

    Raises:
        UsageError: An argument is wrong.
    """

    def __init__(
        self,
        files: AnyPath | Sequence[AnyPath] = ".",
        *,
        config: SandboxConfig | None = None,
        name: str | None = None,
        env: Environment = None,
        profiles: Sequence[str] = (),
        on_output: OnOutput | None = None,
    ) -> None:
        given = files if isinstance(files, list | tuple) else [files]
        paths = [os.path.abspath(arguments.text("a Compose file's path", each)) for each in given]
        if not paths or isinstance(profiles, str):
            raise UsageError("give at least one Compose file, and the profiles as a list")
        name = None if name is None else arguments.text("name", name)
        self._request = Request(paths, name, arguments.environment(env) or {}, (), list(profiles))
        self._config, self._on_output = checked_config(config), on_output
        self._running: RunningProject | None = None

    async def __aenter__(self) -> Self:
        await self.up()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.down()

    def __getitem__(self, service: str) -> AsyncSandboxContext:
        return self._service(service).box.aio

    def __repr__(self) -> str:
        return f"<ComposeProject: {self._running.project.name if self._running else 'down'}>"

    @property
    def name(self) -> str:
        """The running project's name. A service's sandbox is named `NAME-SERVICE`."""
        return self._up().project.name

    @property
    def services(self) -> list[str]:
        """The names of the running project's services."""
        return list(self._up().services)

    def process(self, service: str) -> AsyncProcess | None:
        """Get a service's own command, to read its output or wait for it.

        Args:
            service: The service's name.

        Returns:
            Its latest run, or None if it has no command.

        Raises:
            UsageError: The project is not up, or has no such service.
        """
        process = self._service(service).process
        return process.aio if process else None

    async def check(self) -> list[str]:
        """Read the files and their Dockerfiles, and run nothing.

        Returns:
            A line for each key that has no effect, or another than on Docker.

        Raises:
            ComposeError: Something is refused. The message has a line for each such thing.
        """
        return list((await Cancellation().run(self._read))[0].notices)

    async def up(self) -> None:
        """Build the images, start the services, and wait until they are healthy. Repeatable.

        Raises:
            ComposeError: Something is refused, or a service failed. Nothing is left running.
            BuildError: A build failed.
        """
        self._running = self._running or await bring_up(self._read, self._on_output)

    async def down(self) -> None:
        """Signal each service, give it its grace period, and close its sandbox. Repeatable."""
        running, self._running = self._running, None
        if running:
            await bring_down(running)

    def _read(self) -> tuple[Project, Settings]:
        project = load(self._request, settings := container_settings(self._config))
        if self._request.name:
            return project._replace(keeps_volumes=True), settings
        return as_one_of_many(project), settings

    def _up(self) -> RunningProject:
        if not self._running:
            raise UsageError("the project is not up; use it in a `with` block, or call up()")
        return self._running

    def _service(self, name: str) -> RunningService:
        if name not in (services := self._up().services):
            raise UsageError(
                f"no service is named {name!r:.80}; there are {short_list(self.services)}"
            )
        return services[name]


class ComposeProject(Blocking[AsyncComposeProject]):
    """The services of a Compose file, each in a sandbox. `project["web"]` is a `SandboxContext`.

    A `with` block brings it up and down. It also ends, as a whole, if this program dies.

    Args:
        files: The Compose file, or several to merge. A folder stands for its `compose.yaml`.
        config: Its policy bounds every service and build. The default policy is `container`.
        name: The project's name. With one its named volumes are kept for the next run. Without,
            it gets a name of its own, so that several copies can run at once.
        env: The file's variables, which win over those in `.env`. Your own are never read.
        profiles: The profiles whose services start too.
        on_output: Called with a Chunk for each step and output of a build.

    Raises:
        UsageError: An argument is wrong.
    """

    def __init__(
        self,
        files: AnyPath | Sequence[AnyPath] = ".",
        *,
        config: SandboxConfig | None = None,
        name: str | None = None,
        env: Environment = None,
        profiles: Sequence[str] = (),
        on_output: OnOutput | None = None,
    ) -> None:
        self.aio = AsyncComposeProject(
            files, config=config, name=name, env=env, profiles=profiles, on_output=on_output
        )

    def __enter__(self) -> Self:
        self.up()
        return self

    def __exit__(self, *exception: object) -> None:
        self.down()

    def __getitem__(self, service: str) -> SandboxContext:
        return blocking_context(self.aio[service])

    @property
    def name(self) -> str:
        """The running project's name. A service's sandbox is named `NAME-SERVICE`."""
        return self.aio.name

    @property
    def services(self) -> list[str]:
        """The names of the running project's services."""
        return self.aio.services

    def process(self, service: str) -> Process | None:
        """Get a service's own command, to read its output or wait for it.

        Args:
            service: The service's name.

        Returns:
            Its latest run, or None if it has no command.

        Raises:
            UsageError: The project is not up, or has no such service.
        """
        process = self.aio.process(service)
        return Process(process) if process else None

    check = blocking(AsyncComposeProject.check)
    up = blocking(AsyncComposeProject.up)
    down = blocking(AsyncComposeProject.down)
