"""A workspace backend for Pydantic AI. Its environments are detached sandboxes."""

import contextlib
import errno
import math
import posixpath
import threading
import uuid
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import anyio.to_thread
from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.workspaces import (
    CommandResult,
    FileEntry,
    WorkspaceCommand,
    WorkspaceOutputLimitError,
    WorkspaceRef,
    WorkspaceTimeoutError,
    WorkspaceUnavailableError,
)

from fumehood.api.context import AsyncSandboxContext
from fumehood.api.stopped import AsyncStoppedSandbox
from fumehood.base.hub.blocking import run_blocking
from fumehood.base.settings.config import SandboxConfig
from fumehood.capabilities.files.entries import FileInfo
from fumehood.integrations.explanations import with_explanation
from fumehood.integrations.resolving import real_path
from fumehood.policies.errors import SandboxClosedError, UsageError

__all__ = ["FumehoodWorkspace", "FumehoodWorkspaceBackend"]

_PROVIDER = "fumehood"
_PREFIX = "pydantic-ai-"
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class FumehoodWorkspaceBackend:
    """A Pydantic AI workspace in a detached sandbox, which it makes on first use.

    The sandbox outlives this program, until `destroy` or its idle time.

    Args:
        config: The settings of a new sandbox. The default is `SandboxConfig()`.
        ref: An earlier backend's `ref`, to attach to its sandbox instead.
        idle_timeout: The seconds without use after which a new sandbox ends. None is never.
        user: Whom commands and file calls act as, in place of the sandbox's own user.

    Raises:
        UsageError: `ref` was not made by this backend.
    """

    def __init__(
        self,
        config: SandboxConfig | None = None,
        *,
        ref: WorkspaceRef | None = None,
        idle_timeout: float | None = 3600,
        user: str | int | None = None,
    ) -> None:
        if ref is not None and not _is_ours(ref):
            raise UsageError(f"{ref} was not made by this backend; pass an earlier backend's ref")
        self._config, self._ref, self._idle_timeout = config, ref, idle_timeout
        self._user = user
        self._box: AsyncSandboxContext | None = None
        self._working_dir: str | None = None
        self._lock = threading.Lock()

    @property
    def ref(self) -> WorkspaceRef | None:
        """What names its sandbox to another backend. It is None until there is one."""
        return self._ref

    async def destroy(self) -> None:
        """Remove the sandbox, running or stopped, if there is one."""
        if self._ref is None:
            return
        try:
            async with self._sandbox() as box:
                await box.remove()
        except WorkspaceUnavailableError:
            folder = self._config.state_dir if self._config else None
            with contextlib.suppress(SandboxClosedError):
                await (await AsyncStoppedSandbox.get(self._ref.id, state_dir=folder)).remove()

    async def working_dir(self) -> str:
        """Find the folder that commands start in.

        Returns:
            Its absolute path, with no links.

        Raises:
            WorkspaceUnavailableError: The sandbox has ended.
        """
        async with self._sandbox() as box:
            if self._working_dir is None:
                described = await (await box.client.holder()).describe()
                self._working_dir = await real_path(box.files, described["cwd"], self._user)
            return self._working_dir

    async def run(
        self,
        command: WorkspaceCommand,
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        """Run a command, and wait for its end.

        Args:
            command: A program and its arguments or, with `shell`, a script.
            shell: Whether `command` is a script for the sandbox's shell.
            env: Variables to add to the sandbox's own.
            timeout: The seconds after which it is killed. The default is the policy's
                `limits.timeout`.

        Returns:
            Its exit code and output. If it failed, stderr ends with what the policy blocked.

        Raises:
            PolicyError: `timeout` is above `limits.max_timeout`. Nothing was run.
            WorkspaceTimeoutError: It ran out of time.
            WorkspaceOutputLimitError: Its output is over the policy's `limits.output`.
            WorkspaceUnavailableError: The sandbox has ended.
            TypeError: `command` does not go with `shell`.
            UsageError: `timeout` is not a positive number.
        """
        if isinstance(command, str) != shell:
            raise TypeError("give a string with shell=True, or a list of arguments without it")
        if timeout is not None and not (
            isinstance(timeout, int | float) and 0 < timeout < math.inf
        ):
            raise UsageError(f"timeout must be a positive number or None, not {timeout!r}")
        async with self._sandbox() as box:
            result = await box.run_command(command, env=env, timeout=timeout, user=self._user)
            if result.exit_code is None or result.reason == "cancelled":
                raise WorkspaceUnavailableError("the sandbox ended while the command ran")
            output = {"stdout": result.stdout, "stderr": result.stderr}
            if result.timed_out:
                message = f"the command was killed after {result.duration:.1f} seconds"
                raise WorkspaceTimeoutError(message, **output)
            if result.truncated:
                kept = max(len(result.stdout_bytes), len(result.stderr_bytes))
                message = "the output passed the policy's limits.output; send it to a file"
                raise WorkspaceOutputLimitError(message, limit=kept, **output)
        stderr = with_explanation(result.stderr, result)
        return CommandResult(exit_code=result.exit_code, stdout=result.stdout, stderr=stderr)

    async def read_bytes(self, path: str) -> bytes:
        """Read a whole file.

        Args:
            path: The path in the sandbox.

        Returns:
            Its content.

        Raises:
            OSError: The sandbox refuses, as Linux would.
            WorkspaceUnavailableError: The sandbox has ended.
        """
        async with self._sandbox() as box:
            return await box.files.read_bytes(path, user=self._user)

    async def write_bytes(self, path: str, data: bytes) -> None:
        """Create or replace a file, making its folders.

        Args:
            path: The path in the sandbox.
            data: Its content.

        Raises:
            OSError: The sandbox refuses, as Linux would.
            WorkspaceUnavailableError: The sandbox has ended.
        """
        async with self._sandbox() as box:
            await box.files.write(path, data, user=self._user)

    async def make_dir(self, path: str) -> None:
        """Make a folder, and those above it.

        Args:
            path: The path in the sandbox.

        Raises:
            OSError: The sandbox refuses, as Linux would.
            WorkspaceUnavailableError: The sandbox has ended.
        """
        async with self._sandbox() as box:
            await box.files.mkdir(path, user=self._user)

    async def realpath(self, path: str) -> str:
        """Follow the links in a path.

        Args:
            path: The path in the sandbox.

        Returns:
            An absolute path with no link, `.` or `..` in it. Missing names are kept.

        Raises:
            OSError: The sandbox refuses, as Linux would.
            WorkspaceUnavailableError: The sandbox has ended.
        """
        async with self._sandbox() as box:
            return await real_path(
                box.files, posixpath.join(await self.working_dir(), path), self._user
            )

    async def stat(self, path: str) -> FileEntry:
        """Describe a file or folder, following links.

        Args:
            path: The path in the sandbox.

        Returns:
            Its name, path, kind and size.

        Raises:
            OSError: The sandbox refuses, as Linux would.
            WorkspaceUnavailableError: The sandbox has ended.
        """
        async with self._sandbox() as box:
            return _entry(path, await box.files.stat(path, user=self._user))

    async def exists(self, path: str) -> bool:
        """Tell whether a path exists, following links.

        Args:
            path: The path in the sandbox.

        Returns:
            False for a broken link too.

        Raises:
            OSError: The sandbox refuses, as Linux would.
            WorkspaceUnavailableError: The sandbox has ended.
        """
        try:
            await self.stat(path)
        except OSError as error:
            if error.errno not in _ABSENT:
                raise
            return False
        return True

    async def list_dir(self, path: str) -> Sequence[FileEntry]:
        """List a folder.

        Args:
            path: The path in the sandbox.

        Returns:
            An entry for each name. A link is described by its target, if that exists.

        Raises:
            OSError: The sandbox refuses, as Linux would.
            WorkspaceUnavailableError: The sandbox has ended.
        """
        async with self._sandbox() as box:
            listed = await box.files.list(path, user=self._user)
        return [await self._followed(posixpath.join(path, info.name), info) for info in listed]

    async def remove(self, path: str) -> None:
        """Remove a file, a link, or a folder with all that is in it.

        Args:
            path: The path in the sandbox.

        Raises:
            OSError: The sandbox refuses, as Linux would.
            UsageError: The folder holds the working folder.
            WorkspaceUnavailableError: The sandbox has ended.
        """
        async with self._sandbox() as box:
            # Strip a final slash, so that a link to a folder is not followed.
            found = await box.files.stat(
                path.rstrip("/") or path, follow_symlinks=False, user=self._user
            )
            if found.kind == "directory":
                target = await self.realpath(path)
                if posixpath.commonpath([target, await self.working_dir()]) == target:
                    raise UsageError(f"refusing to remove {path!r}: it holds the working folder")
            await box.files.remove(path, recursive=True, user=self._user)

    async def _followed(self, path: str, info: FileInfo) -> FileEntry:
        if info.kind == "symlink":
            with contextlib.suppress(OSError):  # a broken link is still listed
                return await self.stat(path)
        return _entry(path, info)

    @contextlib.asynccontextmanager
    async def _sandbox(self) -> AsyncIterator[AsyncSandboxContext]:
        try:
            yield self._box or await anyio.to_thread.run_sync(self._open)
        except SandboxClosedError as error:
            raise WorkspaceUnavailableError(str(error)) from error

    def _open(self) -> AsyncSandboxContext:
        """Create or connect. This runs in a thread, so a cancelled caller still records the ref."""
        with self._lock:
            if self._box is None and self._ref is None:
                name = _PREFIX + uuid.uuid4().hex
                self._box = run_blocking(
                    AsyncSandboxContext.create(name, self._config, idle_timeout=self._idle_timeout)
                )
                self._ref = WorkspaceRef(provider=_PROVIDER, id=name)
            if self._box is None:
                assert self._ref
                folder = self._config.state_dir if self._config else None
                self._box = run_blocking(
                    AsyncSandboxContext.connect(self._ref.id, state_dir=folder)
                )
            return self._box


@dataclass
class FumehoodWorkspace(AbstractCapability[Any]):
    """A Pydantic AI capability that gives each run a sandbox: a new one, or its history's.

    Attributes:
        config: The settings of a new sandbox. The default is `SandboxConfig()`.
        idle_timeout: The seconds without use after which a new sandbox ends. None is never.
        user: Whom commands and file calls act as, in place of the sandbox's own user.
    """

    config: SandboxConfig | None = None
    _: KW_ONLY
    idle_timeout: float | None = 3600
    user: str | int | None = None

    def get_workspace(
        self, ctx: RunContext[Any], *, ref: WorkspaceRef | None
    ) -> FumehoodWorkspaceBackend | None:
        """Make the backend for one run. Nothing starts until a tool uses it.

        Args:
            ctx: The run's context. It is not used.
            ref: The workspace of an earlier run, if any.

        Returns:
            The backend, or None if `ref` belongs to another provider.
        """
        if ref is not None and not _is_ours(ref):
            return None
        return FumehoodWorkspaceBackend(
            self.config, ref=ref, idle_timeout=self.idle_timeout, user=self.user
        )


def _is_ours(ref: WorkspaceRef) -> bool:
    """Whether this backend made the ref.

    A ref may come from a client's message history, and must not be able to name the user's other
    sandboxes.
    """
    return ref.provider == _PROVIDER and ref.id.startswith(_PREFIX)


def _entry(path: str, info: FileInfo) -> FileEntry:
    size = info.size if info.kind == "file" else None
    return FileEntry(name=info.name, path=path, is_dir=info.kind == "directory", size=size)
