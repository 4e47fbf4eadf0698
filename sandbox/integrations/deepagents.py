"""A sandbox backend for LangChain's Deep Agents."""

import errno
import posixpath
import uuid

from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

from fumehood.api.context import AsyncSandboxContext
from fumehood.api.sync_context import SandboxContext
from fumehood.base.hub.blocking import run_blocking
from fumehood.integrations.explanations import joined, with_explanation
from fumehood.policies.errors import PolicyError, UsageError

__all__ = ["FumehoodSandbox"]

_ERROR_CODES: dict[int | None, str] = {
    errno.ENOENT: "file_not_found",
    errno.EACCES: "permission_denied",
    errno.EPERM: "permission_denied",
    errno.EROFS: "permission_denied",
    errno.EISDIR: "is_directory",
    errno.ENOTDIR: "invalid_path",
    errno.ENAMETOOLONG: "invalid_path",
    errno.ELOOP: "invalid_path",
}


class FumehoodSandbox(BaseSandbox):
    """A Deep Agents backend that runs an agent's commands and file tools in a sandbox.

    Args:
        box: The sandbox, blocking or async. It stays the caller's to close.
        user: Whom its commands and file tools act as, in place of the sandbox's own user.

    Raises:
        UsageError: `box` is no sandbox, or its config has `fresh_per_command`.
    """

    def __init__(
        self, box: SandboxContext | AsyncSandboxContext, *, user: str | int | None = None
    ) -> None:
        if not isinstance(box, SandboxContext | AsyncSandboxContext):
            raise UsageError(f"FumehoodSandbox takes a SandboxContext, not {type(box).__name__}")
        self._box = box.aio if isinstance(box, SandboxContext) else box
        if self._box.config.fresh_per_command:
            raise UsageError("an agent's files need one container; turn fresh_per_command off")
        self._user = user
        self._id = f"fumehood-{uuid.uuid4().hex}"

    @property
    def id(self) -> str:
        """A random name for this backend."""
        return self._id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """Run a command.

        Args:
            command: A script for the sandbox's shell.
            timeout: The seconds after which it is killed. None or 0 is the policy's
                `limits.timeout`.

        Returns:
            Its stdout and then its stderr, with its exit code, which is -1 if the sandbox was lost.
            A timeout above `limits.max_timeout` runs nothing, and gives 126 with the reason.
        """
        return run_blocking(self.aexecute(command, timeout=timeout))

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        """Write files in the sandbox, making their folders.

        Args:
            files: An absolute path and the content, for each.

        Returns:
            A response for each, with an error code if it failed.
        """
        return run_blocking(self.aupload_files(files))

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        """Read files from the sandbox.

        Args:
            paths: Their absolute paths.

        Returns:
            A response for each, with its content or an error code.
        """
        return run_blocking(self.adownload_files(paths))

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """Run a command, from asyncio.

        Args:
            command: A script for the sandbox's shell.
            timeout: The seconds after which it is killed. None or 0 is the policy's
                `limits.timeout`.

        Returns:
            Its stdout and then its stderr, with its exit code, which is -1 if the sandbox was lost.
            A timeout above `limits.max_timeout` runs nothing, and gives 126 with the reason.
        """
        try:
            result = await self._box.run_command(command, timeout=timeout or None, user=self._user)
        except (UsageError, PolicyError) as error:  # the model made the call, so tell the model
            return ExecuteResponse(f"fumehood: {error}\n", exit_code=126)
        output = with_explanation(joined(result.stdout, result.stderr), result)
        # Deep Agents takes a missing exit code for success.
        code = -1 if result.exit_code is None else result.exit_code
        return ExecuteResponse(output, code, result.truncated)

    async def aupload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        """Write files in the sandbox, making their folders, from asyncio.

        Args:
            files: An absolute path and the content, for each.

        Returns:
            A response for each, with an error code if it failed.
        """
        return [await self._upload(path, content) for path, content in files]

    async def adownload_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        """Read files from the sandbox, from asyncio.

        Args:
            paths: Their absolute paths.

        Returns:
            A response for each, with its content or an error code.
        """
        return [await self._download(path) for path in paths]

    async def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        try:
            await self._box.files.write(_absolute(path), content, user=self._user)
        except (OSError, UsageError) as error:
            return FileUploadResponse(path, _error_code(error))
        return FileUploadResponse(path)

    async def _download(self, path: str) -> FileDownloadResponse:
        try:
            content = await self._box.files.read_bytes(_absolute(path), user=self._user)
            return FileDownloadResponse(path, content)
        except (OSError, UsageError) as error:
            return FileDownloadResponse(path, error=_error_code(error))


def _absolute(path: str) -> str:
    if not posixpath.isabs(path):
        raise UsageError(f"{path!r} is not an absolute path")
    return path


def _error_code(error: OSError | UsageError) -> str:
    if isinstance(error, OSError):
        return _ERROR_CODES.get(error.errno, str(error))
    return "invalid_path"
