"""The Inspect AI sandbox provider "fumehood": one container for each sample."""

import errno
import logging
import os
import posixpath
from typing import Any, Literal, overload

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)

from fumehood.api.context import AsyncSandboxContext
from fumehood.base.results import Result
from fumehood.base.settings.config import SandboxConfig
from fumehood.integrations.explanations import joined, with_explanation
from fumehood.policies.errors import PolicyError, SandboxClosedError, UnknownUserError, UsageError
from fumehood.policies.presets import PRESETS

__all__ = ["FumehoodSandboxEnvironment"]

_CANNOT_EXECUTE = 126
_LOWERED = "a timeout of %g s was lowered to %g s, the most that limits.max_timeout allows"


@sandboxenv(name="fumehood")
class FumehoodSandboxEnvironment(SandboxEnvironment):
    """Inspect's sandbox provider `fumehood`, which gives each sample a container.

    Its config is a preset's name, a policy file or a `SandboxConfig`. Inspect makes the instances.

    Args:
        box: The sample's sandbox.

    Attributes:
        box: That sandbox, for what Inspect's interface lacks.
    """

    def __init__(self, box: AsyncSandboxContext) -> None:
        super().__init__()
        self.box = box
        self._has_warned = False

    @classmethod
    def default_concurrency(cls) -> int:
        """Tell Inspect how many samples to run at once.

        Returns:
            Four for each CPU.
        """
        return 4 * (os.cpu_count() or 1)

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> SandboxConfig:
        """Rebuild a config from an evaluation's log.

        Args:
            config: The fields of a `SandboxConfig`.

        Returns:
            The config.
        """
        return SandboxConfig(**config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        """Start a sample's sandbox.

        Args:
            task_name: The task's name. It is not used.
            config: A preset's name, a policy file, a `SandboxConfig`, or None for the default.
            metadata: The sample's metadata. It is not used.

        Returns:
            The one environment, named `default`.

        Raises:
            UsageError: The config has another type, or has `fresh_per_command`.
            PolicyError: The policy cannot be read.
            StartError: The sandbox could not start.
        """
        box = AsyncSandboxContext(_settings(config))
        try:
            await box.start()
        except BaseException:
            await box.close()
            raise
        return {"default": cls(box)}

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
        for environment in environments.values():
            await environment.as_type(cls).box.close()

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


def _settings(config: SandboxEnvironmentConfigType | None) -> SandboxConfig:
    if isinstance(config, str):
        # Inspect takes any string for a file, and puts the task's folder before it.
        name = os.path.basename(config)
        is_preset = name in PRESETS and not os.path.lexists(config)
        config = SandboxConfig(policy=name if is_preset else config)
    if not isinstance(config, SandboxConfig | None):
        raise UsageError(
            "the fumehood sandbox takes a preset's name, a policy file or a SandboxConfig, "
            f"not {type(config).__name__}"
        )
    settings = config or SandboxConfig()
    if settings.fresh_per_command:
        raise UsageError("a sample needs one container throughout; turn fresh_per_command off")
    return settings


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
