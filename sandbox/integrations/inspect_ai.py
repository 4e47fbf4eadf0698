"""The Inspect AI sandbox provider "fumehood": a container or a Compose project a sample."""

import errno
import logging
import os
import posixpath
import shlex
from typing import Any, Literal, overload

from inspect_ai.util import (
    ComposeConfig,
    ExecResult,
    OutputLimitExceededError,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)

from fumehood.api.context import AsyncSandboxContext
from fumehood.base.hub.bridge import off_loop
from fumehood.base.results import Result
from fumehood.base.settings.config import SandboxConfig
from fumehood.building.policy import container_settings
from fumehood.compose.api import bring_down
from fumehood.compose.project import RunningProject
from fumehood.integrations import inspect_tasks
from fumehood.integrations.explanations import joined, with_explanation
from fumehood.integrations.tasks import start_task
from fumehood.policies.errors import PolicyError, SandboxClosedError, UnknownUserError

__all__ = ["FumehoodSandboxEnvironment"]

_CANNOT_EXECUTE = 126
_LOWERED = "a timeout of %g s was lowered to %g s, the most that limits.max_timeout allows"


@sandboxenv(name="fumehood")
class FumehoodSandboxEnvironment(SandboxEnvironment):
    """Inspect's sandbox provider `fumehood`, which gives each sample a container.

    Its config is a Dockerfile, a Compose file, a preset's name, a policy file or a `SandboxConfig`.
    A Dockerfile or Compose file beside the task is used too. Inspect makes the instances.

    Args:
        box: The sample's sandbox.

    Attributes:
        box: That sandbox, for what Inspect's interface lacks.
    """

    def __init__(self, box: AsyncSandboxContext) -> None:
        super().__init__()
        self.box = box
        self._has_warned = False
        self._project: RunningProject | None = None

    @classmethod
    def config_files(cls) -> list[str]:
        """Tell Inspect which files to look for beside a task.

        Returns:
            The usual names of a Compose file, and then `Dockerfile`.
        """
        return inspect_tasks.TASK_FILES

    @classmethod
    def is_docker_compatible(cls) -> bool:
        """Tell Inspect that it may pass on a config that was written for Docker.

        Returns:
            True.
        """
        return True

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        """Look for a Dockerfile or a Compose file beside the task.

        Args:
            task_name: The task's name. It is not used.
            config: The task's sandbox config.
        """
        inspect_tasks.note_task_here(config)

    @classmethod
    async def task_cleanup(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, cleanup: bool
    ) -> None:
        """Forget what `task_init` found.

        Args:
            task_name: The task's name. It is not used.
            config: The config that `task_init` got.
            cleanup: Whether to remove what is left. It is not used: sandboxes end with Inspect.
        """
        inspect_tasks.forget_tasks(config)

    @classmethod
    def default_concurrency(cls) -> int:
        """Tell Inspect how many samples to run at once.

        Returns:
            Four for each CPU.
        """
        return 4 * (os.cpu_count() or 1)

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> SandboxConfig | ComposeConfig:
        """Rebuild a config from an evaluation's log.

        Args:
            config: The fields of a `SandboxConfig` or a `ComposeConfig`.

        Returns:
            The config.
        """
        return ComposeConfig(**config) if "services" in config else SandboxConfig(**config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        """Start a sample's sandbox, or build and start its services.

        Args:
            task_name: The task's name. It is not used.
            config: As the class describes, or None for the default.
            metadata: The sample's metadata, which a Compose file gets as `SAMPLE_METADATA_KEY`.

        Returns:
            The environments, by name, and the default one first.

        Raises:
            UsageError: The config has another type, or has `fresh_per_command`.
            PolicyError: The policy cannot be read.
            StartError: The sandbox could not start.
            ComposeError: The Compose file is refused, or a service failed.
            BuildError: A build failed.
        """
        settings, project = inspect_tasks.meaning_of(config)
        if project:
            variables = {
                f"SAMPLE_METADATA_{key.replace(' ', '_').upper()}": str(value)
                for key, value in metadata.items()
            }
            bounds = await off_loop(lambda: container_settings(settings))
            return cls._environments_of(await start_task([project], bounds, variables))
        box = AsyncSandboxContext(settings)
        try:
            await box.start()
        except BaseException:
            await box.close()
            raise
        return {"default": cls(box)}

    @classmethod
    def _environments_of(cls, project: RunningProject) -> dict[str, SandboxEnvironment]:
        marked = [name for name, each in project.services.items() if each.service.is_default]
        first = marked or ["default"] * ("default" in project.services)
        environments: dict[str, SandboxEnvironment] = {}
        for name in dict.fromkeys((*first, *project.project.written_order)):
            environments[name] = environment = cls(project.services[name].box.aio)
            environment._project = project
        return environments

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        """Close a sample's sandbox, however the sample ended.

        Args:
            task_name: The task's name. It is not used.
            config: The config that `sample_init` got. It is not used.
            environments: What `sample_init` returned.
            interrupted: Whether the sample was interrupted. It is not used.
        """
        for each in environments.values():
            environment = each.as_type(cls)
            project = environment._project  # noqa: SLF001
            await (bring_down(project) if project else environment.box.close())

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        """Say how a person gets a shell in this sandbox.

        Args:
            user: Whom that shell is to run as.

        Returns:
            The command for that.
        """
        sandbox_id = (await self.box.client.holder()).sandbox_id
        line = ["fumehood", "shell", *["--user", user or ""] * bool(user), sandbox_id]
        return SandboxConnection(type="fumehood", command=shlex.join(line), container=sandbox_id)

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        """Run a program, and wait for its end.

        Args:
            cmd: The program and its arguments.
            input: Its stdin.
            cwd: The folder to run in. A relative one starts at the workspace.
            env: Variables to add to the sandbox's own.
            user: Whom to run as: a name, an id or `USER:GROUP`.
            timeout: The seconds after which it is killed. The default is the policy's
                `limits.timeout`. One above `limits.max_timeout` is lowered to that, with a warning.
            timeout_retry: It is not used: a command that timed out may have had effects.
            concurrency: It is not used.

        Returns:
            Its exit code and output. If it failed, stderr ends with what the policy blocked.

        Raises:
            TimeoutError: It ran out of time.
            OutputLimitExceededError: Its output is over Inspect's limit or the policy's.
            PermissionError: The program cannot be executed.
            SandboxUserUnsupportedError: The sandbox cannot switch to `user`.
            SandboxUnavailableError: The sandbox was closed or lost.
        """
        try:
            seconds = await self._within_ceiling(timeout)
            result = await self.box.run_command(
                cmd, stdin=input, cwd=cwd, env=env, timeout=seconds, user=user
            )
        except UnknownUserError as error:  # as `docker exec` answers
            return ExecResult(False, _CANNOT_EXECUTE, "", f"fumehood: {error}\n")
        except PolicyError as error:  # the timeout is within the policy, so it is the user
            raise SandboxUserUnsupportedError(str(error)) from error
        except SandboxClosedError as error:
            raise SandboxUnavailableError(str(error)) from error
        if result.timed_out and seconds != timeout:
            raise TimeoutError(f"the command was killed: {_LOWERED % (timeout, seconds)}")
        if result.reason == "exited" and result.exit_code == _CANNOT_EXECUTE:
            await self._require_executable(cmd[0], cwd)
        return _translated(result)

    async def _require_executable(self, program: str, cwd: str | None) -> None:
        """Tell a program that could not be executed from one that exited with that code itself."""
        if "/" not in program:
            return
        try:
            found = await self.box.files.stat(posixpath.join(cwd or "", program))
        except (FileNotFoundError, NotADirectoryError):
            return
        if found.kind != "file" or not found.mode & 0o111:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), program)

    async def _within_ceiling(self, timeout: float | None) -> float | None:
        """Lower a timeout that the policy would refuse, and warn once.

        Inspect gives its own commands long timeouts that no user chose, such as 300 s for a setup
        script. They look like any other, so refusing would fail every sample.
        """
        if timeout is None:
            return None
        ceiling = (await (await self.box.client.holder()).describe()).get("max_timeout")
        if ceiling is None or timeout <= ceiling:
            return timeout
        if not self._has_warned:
            self._has_warned = True
            logging.getLogger(__name__).warning(_LOWERED, timeout, ceiling)
        return ceiling

    async def write_file(self, file: str, contents: str | bytes) -> None:
        """Create or replace a file, making its folders.

        Args:
            file: The file's path. A relative one starts at the workspace.
            contents: Bytes, or text to store as UTF-8.

        Raises:
            OSError: It cannot be written.
        """
        await self.box.files.write(file, contents)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False]) -> bytes: ...

    async def read_file(self, file: str, text: bool = True) -> str | bytes:
        """Read a whole file.

        Args:
            file: The file's path. A relative one starts at the workspace.
            text: Whether to decode it as UTF-8.

        Returns:
            Its content.

        Raises:
            OSError: It cannot be read.
            UnicodeDecodeError: `text` is set, and it is not UTF-8.
            OutputLimitExceededError: It is over Inspect's limit.
        """
        most = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        content = await self.box.files.read_bytes(file, limit=most + 1)
        if len(content) > most:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return content.decode() if text else content


def _translated(result: Result) -> ExecResult[str]:
    if result.exit_code is None or result.reason == "cancelled":
        raise SandboxUnavailableError(with_explanation("", result).strip())
    if result.timed_out:
        raise TimeoutError(f"the command was killed after {result.duration:.0f} seconds")
    most = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
    if result.truncated or max(result.stdout_size, result.stderr_size) > most:
        limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR
        raise OutputLimitExceededError(
            "the policy's limits.output" if result.truncated else limit,
            joined(result.stdout[-most:], result.stderr[-most:]),
        )
    return ExecResult(
        result.ok, result.exit_code, result.stdout, with_explanation(result.stderr, result)
    )
