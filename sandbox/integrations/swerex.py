"""A SWE-ReX deployment. Nothing is installed in the image, and no server runs in it."""

import logging
import shlex
from typing import Any

from swerex.deployment.abstract import AbstractDeployment
from swerex.deployment.hooks.abstract import CombinedDeploymentHook, DeploymentHook
from swerex.exceptions import (
    CommandTimeoutError,
    DeploymentNotStartedError,
    DeploymentStartupError,
    SessionDoesNotExistError,
    SessionExistsError,
)
from swerex.runtime import abstract as rex

from fumehood.api.arguments import AnyPath
from fumehood.api.client import checked_config
from fumehood.api.context import AsyncSandboxContext, context_with
from fumehood.base.hub.bridge import off_loop
from fumehood.base.settings.config import SandboxConfig, settings_of
from fumehood.base.settings.resolved import Settings
from fumehood.base.timeouts import UNLIMITED
from fumehood.building.api import abuild_image
from fumehood.building.policy import container_settings
from fumehood.integrations.explanations import with_explanation
from fumehood.integrations.swerex_sessions import Session, failure
from fumehood.policies.declared import Declared
from fumehood.policies.errors import FumehoodError, UsageError
from fumehood.policies.model import as_policy

__all__ = ["FumehoodDeployment"]


class FumehoodDeployment(AbstractDeployment):
    """A SWE-ReX deployment whose runtime is a sandbox.

    With `image` or `build` it is as a Docker container of that image, under the policy `container`
    unless the config names one. With neither it is the config's own sandbox.

    Args:
        image: The image to start from.
        build: A folder with a Dockerfile, in place of that. It is built once, under the policy.
        config: The policy, the runtime and the other settings.
        logger: Where SWE-ReX logs to.

    Raises:
        UsageError: Both `image` and `build` are given, or the config has `fresh_per_command`.
    """

    def __init__(
        self,
        image: str | None = None,
        *,
        build: AnyPath | None = None,
        config: SandboxConfig | None = None,
        logger: logging.Logger | None = None,
    ) -> None:
        self.logger = logger or logging.getLogger("fumehood")
        self._runtime: _Runtime | None = None
        self._image, self._build, self._config = image, build, checked_config(config)
        self._hooks = CombinedDeploymentHook()
        if (image and build) or self._config.fresh_per_command:
            raise UsageError("give at most one of image and build, and no fresh_per_command")

    def add_hook(self, hook: DeploymentHook) -> None:
        """Tell `hook` of each step of a start."""
        self._hooks.add_hook(hook)

    @property
    def runtime(self) -> rex.AbstractRuntime:
        """What runs commands. Its `box` is the sandbox, for what SWE-ReX's interface lacks."""
        if not self._runtime:
            raise DeploymentNotStartedError
        return self._runtime

    async def is_alive(self, *, timeout: float | None = None) -> rex.IsAliveResponse:
        """Find out whether the sandbox still answers."""
        return await self.runtime.is_alive(timeout=timeout)

    async def start(self, *_: Any, **__: Any) -> None:
        """Build the image if need be, and start the sandbox. Raises DeploymentStartupError."""
        if self._runtime:
            return
        try:
            box = context_with(settings := await self._settings())
            self._hooks.on_custom_step("Starting the sandbox")
            await box.start()
        except FumehoodError as error:
            raise DeploymentStartupError(str(error)) from error
        self._runtime = _Runtime(box, settings.policy.limits.max_timeout or UNLIMITED, self.logger)

    async def _settings(self) -> Settings:
        config, image = self._config, self._image
        if not (image or self._build):
            return await off_loop(lambda: settings_of(config))
        settings = await off_loop(lambda: container_settings(config))
        if self._build:
            self._hooks.on_custom_step("Building the image")
            image = await abuild_image(
                self._build, config=config, policy=as_policy(settings.policy)
            )
        return settings._replace(image=SandboxConfig(image=image).image, declared=Declared())

    async def stop(self, *_: Any, **__: Any) -> None:
        """Close the sandbox, with all that runs in it."""
        runtime, self._runtime = self._runtime, None
        if runtime:
            await runtime.box.close()

    def __del__(self) -> None:
        """A sandbox closes itself once it is forgotten, and needs no event loop for that."""


class _Runtime(rex.AbstractRuntime):
    def __init__(
        self, box: AsyncSandboxContext, most_seconds: float, logger: logging.Logger
    ) -> None:
        self.box, self.logger, self._most_seconds = box, logger, most_seconds
        self._sessions: dict[str, Session] = {}

    async def is_alive(self, *, timeout: float | None = None) -> rex.IsAliveResponse:
        try:
            await self.box.stats()
        except FumehoodError as error:
            return rex.IsAliveResponse(is_alive=False, message=str(error))
        return rex.IsAliveResponse(is_alive=True)

    async def create_session(self, request: rex.CreateSessionRequest) -> rex.CreateSessionResponse:
        if request.session in self._sessions:
            raise SessionExistsError(f"session {request.session} already exists")
        session = Session(self.box, await self.box.open_shell("bash"), self._most_seconds)
        self._sessions[request.session] = session
        return rex.CreateBashSessionResponse(output=await session.source(request.startup_source))

    def _session(self, name: str) -> Session:
        if name not in self._sessions:
            raise SessionDoesNotExistError(f"session {name!r} does not exist")
        return self._sessions[name]

    async def run_in_session(self, action: rex.Action) -> rex.Observation:
        return await self._session(action.session).run(action)

    async def close_session(self, request: rex.CloseSessionRequest) -> rex.CloseSessionResponse:
        await self._session(request.session).shell.close()
        del self._sessions[request.session]
        return rex.CloseBashSessionResponse()

    async def execute(self, command: rex.Command) -> rex.CommandResponse:
        line = [command.command] if isinstance(command.command, str) else command.command
        if command.shell or command.merge_output_streams:
            script, *rest = line if command.shell else [shlex.join(line)]
            line = ["/bin/sh", "-c", "exec 2>&1\n" * command.merge_output_streams + script, *rest]
        seconds = min(command.timeout or UNLIMITED, self._most_seconds)
        result = await self.box.run_command(line, timeout=seconds, env=command.env, cwd=command.cwd)
        if result.timed_out:
            raise CommandTimeoutError(f"timeout after {seconds:g} seconds in {command.command!r}")
        stderr = with_explanation(result.stderr, result)
        if command.check and not result.ok:
            output = result.stdout + stderr
            raise failure(command.command, command.error_msg, result.exit_code, output)
        return rex.CommandResponse(stdout=result.stdout, stderr=stderr, exit_code=result.exit_code)

    async def read_file(self, request: rex.ReadFileRequest) -> rex.ReadFileResponse:
        encoding, errors = request.encoding or "utf-8", request.errors or "strict"
        text = await self.box.files.read_text(request.path, encoding=encoding, errors=errors)
        return rex.ReadFileResponse(content=text)

    async def write_file(self, request: rex.WriteFileRequest) -> rex.WriteFileResponse:
        await self.box.files.write(request.path, request.content)
        return rex.WriteFileResponse()

    async def upload(self, request: rex.UploadRequest) -> rex.UploadResponse:
        await self.box.files.upload(request.source_path, request.target_path)
        return rex.UploadResponse()

    async def close(self) -> rex.CloseResponse:
        while self._sessions:
            await self._sessions.popitem()[1].shell.close()
        return rex.CloseResponse()
