"""A Harbor environment: `--env fumehood.integrations.harbor:FumehoodEnvironment`."""

import os
from pathlib import Path
from typing import Any

from harbor.constants import MAIN_SERVICE_NAME
from harbor.environments.base import BaseEnvironment, ExecResult, SandboxBuildFailedError
from harbor.environments.capabilities import (
    EnvironmentCapabilities,
    EnvironmentResourceCapabilities,
)
from harbor.environments.definition import (
    COMPOSE_FILE_NAME,
    require_agent_environment_definition,
    should_use_prebuilt_docker_image,
)
from harbor.environments.options import EnvironmentOptions
from harbor.models.trial.config import ResourceMode
from harbor.models.trial.paths import EnvironmentPaths
from pydantic import Field

from fumehood.api.context import AsyncSandboxContext
from fumehood.base.hub.bridge import off_loop
from fumehood.base.results import Chunk
from fumehood.base.settings.config import SandboxConfig
from fumehood.base.settings.resolved import Settings
from fumehood.base.timeouts import UNLIMITED
from fumehood.building.policy import allowing, container_settings
from fumehood.compose.api import bring_down
from fumehood.compose.loading import Inline
from fumehood.compose.project import RunningProject
from fumehood.integrations.explanations import with_explanation
from fumehood.integrations.tasks import inline, start_task
from fumehood.policies.errors import BuildError, UnknownUserError, UsageError

__all__ = ["FumehoodEnvironment"]

_CANNOT_EXECUTE = 126
_PATHS = EnvironmentPaths()
# Older tasks mount these by variables. Each is a volume here, and Harbor downloads what is in it.
_LOG_FOLDERS = {
    "VERIFIER_LOGS": _PATHS.verifier_dir,
    "AGENT_LOGS": _PATHS.agent_dir,
    "ARTIFACTS": _PATHS.artifacts_dir,
}
_rebuilt: set[Path] = set()
_warnings: set[str] = set()


class _Options(EnvironmentOptions):
    policy: str | None = Field(None, description="A preset or a file. Default: container.")
    runtime: str | None = Field(None, description="auto (default), builtin, crun, runc or runsc.")
    allow_hosts: str | list[str] = Field([], description="Hosts to allow, separated by commas.")


class FumehoodEnvironment(BaseEnvironment):
    """Runs a trial of a Harbor task, from its Dockerfile, Compose file or `docker_image`.

    Harbor makes the instances. It takes the options `policy`, `runtime` and `allow_hosts`, as in
    `--ek policy=tasks.toml`. Builds and services have that policy's network, and no more.
    """

    options_model = _Options
    options: _Options
    _running: RunningProject | None = None
    _settings: Settings

    @staticmethod
    def type() -> str:
        """Name it in Harbor's records."""
        return "fumehood"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        """It runs Compose files, and can take a task's network away."""
        return EnvironmentCapabilities(disable_internet=True, docker_compose=True)

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        """Tell Harbor that a task's CPUs and memory are limits, and are not reserved."""
        return EnvironmentResourceCapabilities(
            cpu_limit=True, memory_limit=True, fractional_cpus=True
        )

    def _validate_definition(self) -> None:
        require_agent_environment_definition(
            self.environment_dir,
            docker_image=self.task_env_config.docker_image,
            extra_docker_compose_paths=self.extra_docker_compose_paths,
        )

    async def start(self, force_build: bool) -> None:
        """Build the task's images, unless they are cached, and start its services."""
        self._settings = settings = await off_loop(self._read_settings)
        network, is_offline = settings.policy.network, self._network_disabled
        if not (is_offline or network.mode == "open" or network.allow):
            self._warn_once(
                "the task may use the network, and fumehood's policy allows no host. To allow "
                "every public one, add --ek 'allow_hosts=*:*'."
            )
        try:
            self._running = await start_task(
                self._files(force_build), settings, self._variables(), is_offline
            )
        except BuildError as error:
            raise SandboxBuildFailedError(str(error)) from None
        await self._upload_environment_dir_after_start()
        await self.ensure_dirs(self._mount_targets(writable_only=True))

    def _read_settings(self) -> Settings:
        options = self.options
        given = options.model_dump(include={"policy", "runtime"}, exclude_none=True)
        settings, hosts = container_settings(SandboxConfig(**given)), options.allow_hosts
        hosts = [host.strip() for host in hosts.split(",")] if isinstance(hosts, str) else hosts
        return allowing(settings, hosts) if hosts else settings

    def _files(self, force_build: bool) -> list[str | Inline]:
        """In the order in which Harbor's Docker environment lays them over each other."""
        folder, image = self.environment_dir.resolve(), self.task_env_config.docker_image
        main: dict[str, Any] = {"command": ["sh", "-c", "sleep infinity"]}
        if should_use_prebuilt_docker_image(folder, docker_image=image, force_build=force_build):
            main["image"] = image
        else:
            main["build"] = {"context": ".", "no_cache": force_build and folder not in _rebuilt}
            _rebuilt.add(folder)
        cpus = self._resource_limit_value("cpu", auto_mode=ResourceMode.LIMIT)
        memory = self._resource_limit_value("memory", auto_mode=ResourceMode.LIMIT)
        main |= {"cpus": cpus or 0, "mem_limit": f"{memory}m" if memory else 0}
        volumes = dict.fromkeys(_LOG_FOLDERS)
        last = {"environment": self._startup_env(), "volumes": self._host_mounts}
        own = [folder / COMPOSE_FILE_NAME] * (folder / COMPOSE_FILE_NAME).exists()
        return [
            inline(
                "task.toml",
                {"services": {MAIN_SERVICE_NAME: main}, "volumes": volumes},
                str(folder),
            ),
            *map(os.fspath, (*own, *self.extra_docker_compose_paths)),
            inline("the trial's config", {"services": {MAIN_SERVICE_NAME: last}}, str(folder)),
        ]

    def _variables(self) -> dict[str, str]:
        cpus, memory = self._effective_cpus, self._effective_memory_mb
        own = {
            "CONTEXT_DIR": str(self.environment_dir.resolve()),
            "MAIN_IMAGE_NAME": "harbor-main",
            "PREBUILT_IMAGE_NAME": self.task_env_config.docker_image or "",
            "CPUS": str(cpus or ""),
            "MEMORY": f"{memory}M" if memory else "",
        }
        for name, target in _LOG_FOLDERS.items():
            own |= {f"HOST_{name}_PATH": name, f"ENV_{name}_PATH": str(target)}
        return self._startup_env() | own

    async def stop(self, delete: bool) -> None:
        """End the services. The images stay in the build cache, for the next trial."""
        running, self._running = self._running, None
        if running:
            await bring_down(running)

    async def stop_service(self, service: str) -> None:
        """End all that runs in one service. Its files can still be downloaded."""
        self._box(service)
        assert self._running
        await off_loop(self._running.services[service].halt)

    def _box(self, service: str | None) -> AsyncSandboxContext:
        services = self._running.services if self._running else {}
        if (name := service or MAIN_SERVICE_NAME) not in services:
            raise UsageError(f"the trial has no running service named {name!r}")
        return services[name].box.aio

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        """Run a script with bash in the main service. It raises RuntimeError if time runs out."""
        folder, variables = cwd or self.task_env_config.workdir, self._merge_env(env)
        line = ["bash", "-c", command]
        return await self._run(None, line, folder, variables, timeout_sec, self._resolve_user(user))

    async def service_exec(
        self,
        command: str,
        *,
        service: str | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        """Run a script in any service. In one but the main service, sh runs it."""
        if self.is_main_service(service):
            return await self.exec(command, cwd, env, timeout_sec, user)
        return await self._run(service, ["sh", "-c", command], cwd, env, timeout_sec, user)

    async def _run(
        self,
        service: str | None,
        line: list[str],
        cwd: str | None,
        env: dict[str, str] | None,
        timeout: float | None,
        user: str | int | None,
    ) -> ExecResult:
        # Harbor times its phases itself, so the policy's usual timeout must not end one early.
        seconds = min(timeout or UNLIMITED, self._settings.policy.limits.max_timeout or UNLIMITED)
        callback = self._output_callback()

        async def show(chunk: Chunk) -> None:
            assert callback
            await callback(chunk.text, chunk.stream)

        try:
            result = await self._box(service).run_command(
                line, cwd=cwd, env=env, timeout=seconds, user=user, on_output=callback and show
            )
        except UnknownUserError as error:  # as `docker exec` answers
            return ExecResult(stderr=f"fumehood: {error}\n", return_code=_CANNOT_EXECUTE)
        if result.timed_out:
            raise RuntimeError(f"Command timed out after {seconds:g} seconds")
        if result.exit_code is None:
            raise RuntimeError(with_explanation("", result).strip())
        stderr = with_explanation(result.stderr, result) or None
        return ExecResult(stdout=result.stdout or None, stderr=stderr, return_code=result.exit_code)

    @property
    def _copier(self) -> int | None:
        """`docker cp` acts as root."""
        return 0 if self._settings.policy.user == "image" else None

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        """Copy a file into the main service."""
        await self._box(None).files.upload(source_path, target_path, user=self._copier)

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        """Copy what is in a folder into one of the main service."""
        await self.upload_file(source_dir, target_dir)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        """Copy a file out of the main service."""
        await self.service_download_file(source_path, target_path)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        """Copy what is in a folder of the main service. No link that leads out of it is copied."""
        if self._running:  # Harbor asks for the logs even of a trial whose build failed
            await self.service_download_file(source_dir, target_dir)

    async def service_download_file(
        self, source_path: str, target_path: Path | str, *, service: str | None = None
    ) -> None:
        """Copy a file out of any service."""
        await self._box(service).files.download(source_path, target_path, user=self._copier)

    async def service_download_dir(
        self, source_dir: str, target_dir: Path | str, *, service: str | None = None
    ) -> None:
        """Copy what is in a folder of any service."""
        await self.service_download_file(source_dir, target_dir, service=service)

    def _warn_once(self, text: str) -> None:
        if text not in _warnings:
            _warnings.add(text)
            self.logger.warning(text)
