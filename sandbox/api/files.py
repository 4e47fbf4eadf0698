"""Reading, writing and moving a sandbox's files."""

import builtins
import errno
import functools
import io
import os
import posixpath
from collections.abc import Sequence
from typing import IO, Any, cast

from fumehood.api import arguments
from fumehood.api.arguments import AnyPath, AnyUser
from fumehood.api.client import Client
from fumehood.base.descriptors import methods_report_shortage
from fumehood.base.file_errors import file_error, on_host
from fumehood.base.hub.bridge import off_loop
from fumehood.base.rpc.operations import AsUser, FileOperations
from fumehood.capabilities.files.entries import ANY_DEPTH, FileInfo, host_name
from fumehood.capabilities.files.globs import Glob
from fumehood.capabilities.files.jobs import CHUNK, ChunkReader, read_entries, run_job
from fumehood.capabilities.files.receiving import Download, name_list, receive
from fumehood.capabilities.files.searching import search
from fumehood.capabilities.files.sending import Transfer, pack_path, send
from fumehood.policies.errors import FumehoodError, UsageError

MAX_READ_BYTES = 512 << 20  # held in memory; `download` streams
MAX_DOWNLOAD_BYTES = 4 << 30
MAX_DOWNLOAD_FILES = 500_000


@methods_report_shortage
class AsyncFiles:
    """A sandbox's files, read and written as its own user, for asyncio and trio.

    It can do what a command can and no more, and needs no program in the image. Relative paths
    start at the sandbox's working folder. Get one from `AsyncSandboxContext.files`. Each call
    takes `user=`, as `run_command` does.
    """

    def __init__(self, client: Client) -> None:
        self._holder = client.holder

    async def read_bytes(
        self, path: AnyPath, *, offset: int = 0, limit: int | None = None, user: AnyUser = None
    ) -> bytes:
        """Read a file, or a part of it.

        Args:
            path: The file in the sandbox.
            offset: The first byte to read.
            limit: The most bytes to read. The default is all, up to 512 MiB.
            user: Whom to act as, in place of the sandbox's own user.

        Returns:
            Its content.

        Raises:
            FileError: It cannot be read, is no regular file, or is too large. The error is also
                the `OSError` that Python would raise, such as `FileNotFoundError`.
        """
        name, offset = arguments.path(path), arguments.count("offset", offset)
        most = MAX_READ_BYTES + 1 if limit is None else arguments.count("limit", limit)
        content = io.BytesIO()

        async def keep(data: bytes) -> None:
            content.write(data[: most - content.tell()])
            if content.tell() > MAX_READ_BYTES:
                advice = "read it in parts with offset and limit, or download it"
                raise file_error(errno.EFBIG, name, f"Over {MAX_READ_BYTES >> 20} MiB; {advice}")

        await run_job(await self._jobs(user), "read", name, offset, most, sink=keep)
        return content.getvalue()

    async def read_text(
        self,
        path: AnyPath,
        *,
        encoding: str = "utf-8",
        errors: str = "strict",
        user: AnyUser = None,
    ) -> str:
        """Read a whole file as text.

        Args:
            path: The file in the sandbox.
            encoding: As for `bytes.decode`.
            errors: As for `bytes.decode`.
            user: Whom to act as, in place of the sandbox's own user.

        Returns:
            Its text, with its line endings as they are.

        Raises:
            FileError: It cannot be read, is no regular file, or is over 512 MiB.
            UnicodeDecodeError: It is not text in that encoding. This is also a FumehoodError.
        """
        content = await self.read_bytes(path, user=user)
        try:
            return content.decode(encoding, errors)
        except UnicodeDecodeError as error:
            why = f"{error.reason}; use read_bytes"
            raise NotTextError(error.encoding, content, error.start, error.end, why) from None
        except (LookupError, TypeError, ValueError) as error:
            raise UsageError(f"cannot decode {arguments.path(path)!r}: {error}") from None

    async def write(
        self, path: AnyPath, content: str | bytes | IO[str] | IO[bytes], *, user: AnyUser = None
    ) -> None:
        """Write a file, and make its parent folders. An existing one keeps its mode and owner.

        If the write fails or is cancelled, the old file stays whole.

        Args:
            path: The file in the sandbox.
            content: Bytes, text to write as UTF-8, or an open file whose rest is copied.
            user: Whom to act as, in place of the sandbox's own user.

        Raises:
            FileError: It cannot be written, as where the policy makes it read-only.
        """
        name, source = arguments.path(path), _source(content)
        await run_job(await self._jobs(user), "write", name, source=source)

    async def list(
        self, path: AnyPath = ".", *, recursive: bool = False, user: AnyUser = None
    ) -> builtins.list[FileInfo]:
        """List a folder. Links are listed, and never followed.

        Args:
            path: The folder in the sandbox.
            recursive: Whether to include what its folders hold, at any depth.
            user: Whom to act as, in place of the sandbox's own user.

        Returns:
            The entries, sorted by their names, which are relative to `path`.

        Raises:
            FileError: It is no folder, or cannot be read.
        """
        name, depth = arguments.path(path), ANY_DEPTH if recursive else 1
        root, *entries = await read_entries(await self._jobs(user), "list", name, depth)
        if root.kind != "directory":
            raise file_error(errno.ENOTDIR, name)
        return [entry.info(entry.name) for entry in sorted(entries)]

    async def stat(
        self, path: AnyPath, *, follow_symlinks: bool = True, user: AnyUser = None
    ) -> FileInfo:
        """Look at one path.

        Args:
            path: The path in the sandbox.
            follow_symlinks: Whether to describe what a link leads to, rather than the link.
            user: Whom to act as, in place of the sandbox's own user.

        Returns:
            Its kind, size, mode and time.

        Raises:
            FileError: It does not exist, or cannot be reached.
        """
        name = arguments.path(path)
        entries = await read_entries(await self._jobs(user), "stat", name, bool(follow_symlinks))
        return entries[0].info(host_name(posixpath.basename(name.rstrip("/")) or "/"))

    async def mkdir(self, path: AnyPath, *, user: AnyUser = None) -> None:
        """Make a folder and its parents, unless it is there already.

        Args:
            path: The folder in the sandbox.
            user: Whom to act as, in place of the sandbox's own user.

        Raises:
            FileError: It cannot be made.
        """
        await run_job(await self._jobs(user), "mkdir", arguments.path(path))

    async def remove(self, path: AnyPath, *, recursive: bool = False, user: AnyUser = None) -> None:
        """Remove a file, a link or a folder.

        Args:
            path: The path in the sandbox.
            recursive: Whether to remove a folder with all that it holds. If not, it must be empty.
            user: Whom to act as, in place of the sandbox's own user.

        Raises:
            FileError: It does not exist, or cannot be removed.
            UsageError: The path is `/`, or ends in `.` or `..`.
        """
        name = arguments.path(path).rstrip("/")
        if posixpath.basename(name) in ("", ".", ".."):
            raise UsageError(
                f"refusing to remove {arguments.path(path)!r}; give the folder's own name"
            )
        await run_job(await self._jobs(user), "remove", name, bool(recursive))

    async def upload(
        self, source: AnyPath, destination: AnyPath | None = None, *, user: AnyUser = None
    ) -> Transfer:
        """Copy a file or a tree from the host into the sandbox, with modes and times.

        Args:
            source: The file or folder on the host.
            destination: Its path in the sandbox; by default, its own name. A tree is merged with
                what is there, and a file goes into a `destination` that is a folder.
            user: Whom to act as, in place of the sandbox's own user.

        Returns:
            What was copied, and what was skipped and why.

        Raises:
            FileError: The source cannot be read, or the destination cannot be written.
        """
        local, moved = arguments.path(source), Transfer()
        own_name = os.path.basename(os.path.abspath(local))
        name = arguments.path(own_name if destination is None else destination)
        holder = await self._jobs(user)
        if os.path.isfile(local) and (name.endswith("/") or await self._is_folder(name, user)):
            name = posixpath.join(name, own_name)
        await send(holder, pack_path(local, moved), name)
        return moved

    async def download(
        self,
        source: AnyPath,
        destination: AnyPath,
        *,
        glob: str | Sequence[str] | None = None,
        max_bytes: int = MAX_DOWNLOAD_BYTES,
        max_files: int = MAX_DOWNLOAD_FILES,
        user: AnyUser = None,
    ) -> Transfer:
        """Copy a file or a tree from the sandbox to the host.

        Nothing is written outside `destination` or past the limits. Devices, FIFOs, sockets and
        links that lead out of the tree are skipped.

        Args:
            source: The file or folder in the sandbox.
            destination: Its path on the host. A tree is merged with what is there.
            glob: One pattern or several, relative to `source`, to copy only what matches. `*` stays
                within a folder, and `**` spans folders.
            max_bytes: The most bytes to copy.
            max_files: The most files and folders to make.
            user: Whom to act as, in place of the sandbox's own user.

        Returns:
            What was copied, and what was skipped and why.

        Raises:
            FileError: The source cannot be read, the destination cannot be written, or a limit
                would be passed.
        """
        name, local = arguments.path(source), arguments.path(destination)
        limits = arguments.count("max_bytes", max_bytes), arguments.count("max_files", max_files)
        download = Download(local, host_name(name) if glob is None else None, *limits)
        holder = await self._jobs(user)
        if glob is None:
            await receive(holder, download, "pack", name, ANY_DEPTH)
        else:
            patterns = glob if isinstance(glob, builtins.list | tuple) else [glob]
            globs = [Glob(host_name(arguments.path(pattern))) for pattern in patterns]
            names, download.moved.skipped = await search(holder, name, globs)
            await receive(holder, download, "pick", name, names=name_list(names))
        return download.moved

    async def _jobs(self, user: AnyUser) -> FileOperations:
        as_user = arguments.user(user)
        return cast(FileOperations, _JobsOfUser(await self._holder(), as_user))

    async def _is_folder(self, name: str, user: AnyUser) -> bool:
        try:
            return (await self.stat(name, user=user)).kind == "directory"
        except FileNotFoundError:
            return False


class _JobsOfUser:
    """A holder's file operations, each started as one user."""

    def __init__(self, holder: FileOperations, as_user: AsUser) -> None:
        self.file_start = functools.partial(holder.file_start, **as_user)
        self.file_step, self.file_cancel = holder.file_step, holder.file_cancel


class NotTextError(UnicodeDecodeError, FumehoodError):
    """A file is not text in the encoding that was asked for."""


def _source(content: Any) -> bytes | ChunkReader:
    if not hasattr(content, "read"):
        if len(data := arguments.data(content)) <= CHUNK:
            return data
        content = io.BytesIO(data)

    def read() -> bytes:
        try:
            with on_host():
                piece = content.read(CHUNK)
        except ValueError as error:
            raise UsageError(f"cannot read the file that was given: {error}") from None
        return arguments.data(piece)

    return lambda: off_loop(read)
