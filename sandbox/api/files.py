"""Reading, writing and moving a sandbox's files."""

import builtins
import errno
import io
import os
import posixpath
from collections.abc import Sequence
from typing import IO, TYPE_CHECKING, Any

from fumehood.base.file_errors import file_error, on_host
from fumehood.base.hub.bridge import off_loop
from fumehood.base.rpc.service import Service
from fumehood.capabilities.files.entries import ANY_DEPTH, FileInfo
from fumehood.capabilities.files.globs import Glob
from fumehood.capabilities.files.jobs import CHUNK, Source, read_entries, run_job
from fumehood.capabilities.files.receiving import Download, name_list, receive
from fumehood.capabilities.files.searching import search
from fumehood.capabilities.files.sending import Transfer, pack_path, send
from fumehood.policies.errors import FumehoodError, UsageError

if TYPE_CHECKING:
    from fumehood.api.context import AsyncSandboxContext

MAX_READ_BYTES = 512 << 20  # held in memory; `download` streams
MAX_DOWNLOAD_BYTES = 4 << 30
MAX_DOWNLOAD_FILES = 500_000
_MAX_PATH = 4095

AnyPath = str | os.PathLike[str]


class AsyncFiles:
    """A sandbox's files, as its user sees them. Relative paths start at its working folder."""

    def __init__(self, context: "AsyncSandboxContext") -> None:
        self._context = context

    async def _service(self) -> Service:
        return await self._context._sandboxes().shared()

    async def read_bytes(
        self, path: AnyPath, *, offset: int = 0, limit: int | None = None
    ) -> bytes:
        """A file's content from `offset`: all of it, or at most `limit` bytes."""
        name, offset = _path(path), _count("offset", offset)
        most = MAX_READ_BYTES + 1 if limit is None else _count("limit", limit)
        content = io.BytesIO()

        async def keep(data: bytes) -> None:
            content.write(data[: most - content.tell()])
            if content.tell() > MAX_READ_BYTES:
                advice = "read it in parts with offset and limit, or download it"
                raise file_error(errno.EFBIG, name, f"Over {MAX_READ_BYTES >> 20} MiB; {advice}")

        await run_job(await self._service(), "read", name, offset, most, sink=keep)
        return content.getvalue()

    async def read_text(
        self, path: AnyPath, *, encoding: str = "utf-8", errors: str = "strict"
    ) -> str:
        """A file's text, with its line endings as they are."""
        content = await self.read_bytes(path)
        try:
            return content.decode(encoding, errors)
        except UnicodeDecodeError as error:
            why = f"{error.reason}; use read_bytes"
            raise NotTextError(error.encoding, content, error.start, error.end, why) from None
        except (LookupError, TypeError, ValueError) as error:
            raise UsageError(f"cannot decode {_path(path)!r}: {error}") from None

    async def write(self, path: AnyPath, content: str | bytes | IO[str] | IO[bytes]) -> None:
        """Write text (as UTF-8), bytes or the rest of an open file, making parent folders.

        An existing file keeps its mode and owner.
        """
        name, source = _path(path), _source(content)
        await run_job(await self._service(), "write", name, source=source)

    async def list(
        self, path: AnyPath = ".", *, recursive: bool = False
    ) -> builtins.list[FileInfo]:
        """A folder's entries, sorted by name. Links are listed, and never followed."""
        name, depth = _path(path), ANY_DEPTH if recursive else 1
        root, *entries = await read_entries(await self._service(), "list", name, depth)
        if root.kind != "directory":
            raise file_error(errno.ENOTDIR, name)
        return [entry.info(entry.name) for entry in sorted(entries)]

    async def stat(self, path: AnyPath, *, follow_symlinks: bool = True) -> FileInfo:
        """The kind, size, mode and time of one path."""
        name = _path(path)
        entries = await read_entries(await self._service(), "stat", name, bool(follow_symlinks))
        return entries[0].info(posixpath.basename(name.rstrip("/")) or "/")

    async def mkdir(self, path: AnyPath) -> None:
        """Make a folder and its parents, unless it is there already."""
        await run_job(await self._service(), "mkdir", _path(path))

    async def remove(self, path: AnyPath, *, recursive: bool = False) -> None:
        """Remove a file, a link or an empty folder; or, `recursive`, a whole tree."""
        name = _path(path).rstrip("/")
        if posixpath.basename(name) in ("", ".", ".."):
            raise UsageError(f"refusing to remove {_path(path)!r}; give the folder's own name")
        await run_job(await self._service(), "remove", name, bool(recursive))

    async def upload(self, source: AnyPath, destination: AnyPath | None = None) -> Transfer:
        """Copy a host file or tree to `destination`: by default, its own name.

        A tree is merged with what is there. A file goes into a `destination` that is a folder.
        """
        local, moved = _path(source), Transfer()
        own_name = os.path.basename(os.path.abspath(local))
        name = _path(own_name if destination is None else destination)
        service = await self._service()
        if os.path.isfile(local) and (name.endswith("/") or await self._is_folder(name)):
            name = posixpath.join(name, own_name)
        await send(service, pack_path(local, moved), name)
        return moved

    async def download(
        self,
        source: AnyPath,
        destination: AnyPath,
        *,
        glob: str | Sequence[str] | None = None,
        max_bytes: int = MAX_DOWNLOAD_BYTES,
        max_files: int = MAX_DOWNLOAD_FILES,
    ) -> Transfer:
        """Copy a file or tree to the host; with `glob`, only what matches below `source`.

        Nothing is written outside `destination` or past the limits. Devices, FIFOs, sockets
        and links that lead out of the tree are skipped, and named in the answer.
        """
        name, local = _path(source), _path(destination)
        limits = _count("max_bytes", max_bytes), _count("max_files", max_files)
        download = Download(local, name if glob is None else None, *limits)
        service = await self._service()
        if glob is None:
            await receive(service, download, "pack", name, ANY_DEPTH)
        else:
            patterns = glob if isinstance(glob, builtins.list | tuple) else [glob]
            globs = [Glob(_path(pattern)) for pattern in patterns]
            names, download.moved.skipped = await search(service, name, globs)
            await receive(service, download, "pick", name, names=name_list(names))
        return download.moved

    async def _is_folder(self, name: str) -> bool:
        try:
            return (await self.stat(name)).kind == "directory"
        except FileNotFoundError:
            return False


class NotTextError(UnicodeDecodeError, FumehoodError):
    """A file is not text in the encoding that was asked for."""


def _path(path: Any) -> str:
    name = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(name, str):
        raise UsageError(f"a path must be a string or a Path, not {type(path).__name__}")
    if not name or "\0" in name:
        raise UsageError(f"{name[:200]!r} cannot be a path: it is empty or holds a NUL character")
    if len(_encoded(name)) > _MAX_PATH:
        raise file_error(errno.ENAMETOOLONG, name[:200])
    return name


def _count(what: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 0 <= value < 1 << 63:
        raise UsageError(f"{what} must be a whole number, 0 or more, not {value!r}")
    return int(value)


def _encoded(content: Any) -> bytes:
    if isinstance(content, bytes | bytearray | memoryview):
        return bytes(content)
    if not isinstance(content, str):
        raise UsageError(f"write text, bytes or an open file, not {type(content).__name__}")
    try:
        return content.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise UsageError("the text is not valid Unicode: it holds half a surrogate pair") from None


def _source(content: Any) -> bytes | Source:
    if not hasattr(content, "read"):
        if len(data := _encoded(content)) <= CHUNK:
            return data
        content = io.BytesIO(data)

    def read() -> bytes:
        try:
            with on_host():
                piece = content.read(CHUNK)
        except ValueError as error:
            raise UsageError(f"cannot read the file that was given: {error}") from None
        return _encoded(piece)

    return lambda: off_loop(read)
