"""The Inspect AI sandbox provider "fumehood": one container for each sample."""

import errno
import logging
import os
import re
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
from fumehood.policies.errors import SandboxClosedError, UsageError
from fumehood.policies.load import PRESETS

__all__ = ["FumehoodSandboxEnvironment"]

_LOWERED = "a timeout of %g s was lowered to %g s, the most that limits.max_timeout allows"


@sandboxenv(name="fumehood")
class FumehoodSandboxEnvironment(SandboxEnvironment):
    """Its config is a preset's name, a policy file or a `SandboxConfig`."""

    def __init__(self, box: AsyncSandboxContext) -> None:
        super().__init__()
        self.box = box
        self._own_user: tuple[str, ...] = ()
        self._has_warned = False

    @classmethod
    def default_concurrency(cls) -> int:
        return 4 * (os.cpu_count() or 1)

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> SandboxConfig:
        return SandboxConfig(**config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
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
        """Never retries: a timeout here is the command's own, and it may have had effects."""
        try:
            if user is not None:
                await self._require_user(user)
            seconds = await self._within_ceiling(timeout)
            result = await self.box.run_command(cmd, stdin=input, cwd=cwd, env=env, timeout=seconds)
        except SandboxClosedError as error:
            raise SandboxUnavailableError(str(error)) from error
        if result.timed_out and seconds != timeout:
            raise TimeoutError(f"the command was killed: {_LOWERED % (timeout, seconds)}")
        return _translated(cmd[0], result)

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
        await self.box.files.write(file, contents)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False]) -> bytes: ...

    async def read_file(self, file: str, text: bool = True) -> str | bytes:
        most = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        content = await self.box.files.read_bytes(file, limit=most + 1)
        if len(content) > most:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return content.decode() if text else content

    async def _require_user(self, user: str) -> None:
        if not self._own_user:
            found = re.match(
                r"uid=(\d+)(?:\((.*?)\))?", (await self.box.run_command(["id"])).stdout
            )
            self._own_user = found.groups() if found else ()
        if user not in self._own_user:
            raise SandboxUserUnsupportedError(
                f"cannot run as {user!r}: a fumehood sandbox has one user. "
                'For root, set user = "root" in the policy.'
            )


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


def _translated(program: str, result: Result) -> ExecResult[str]:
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
    refusal = os.strerror(errno.EACCES)
    if result.exit_code == 126 and result.stderr == f"fumehood: {program}: {refusal}\n":
        raise PermissionError(errno.EACCES, refusal, program)
    return ExecResult(
        result.ok, result.exit_code, result.stdout, with_explanation(result.stderr, result)
    )
