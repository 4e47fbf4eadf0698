"""The caller's end of a file operation: feeds it, and hands its output to a function."""

import errno
from collections.abc import Awaitable, Callable

from fumehood.base.file_errors import file_error
from fumehood.base.hub.bridge import off_loop
from fumehood.base.rpc.operations import FileOperations
from fumehood.capabilities.files.entries import Entry, EntryDecoder
from fumehood.policies.errors import StartError
from fumehood.policies.spec import OWN_FOLDER

CHUNK = 1 << 20

ChunkReader = Callable[[], Awaitable[bytes]]  # gives b"" at its end
ChunkWriter = Callable[[bytes], Awaitable[object]]


async def run_job(
    files: FileOperations,
    verb: str,
    path: str,
    first: int = 0,
    second: int = 0,
    *,
    source: bytes | ChunkReader = b"",
    sink: ChunkWriter | None = None,
) -> None:
    # The first piece is read before the job starts, so that a bad source makes no folders.
    data = source if isinstance(source, bytes) else await source()
    more = callable(source) and bool(data)
    step = await files.file_start(
        verb=verb, path=path, numbers=[first, second], data=data, more=more
    )
    try:
        while True:
            if sink and step["data"]:
                await sink(step["data"])
            if (job := step["job"]) is None:
                break
            if more and callable(source):
                more = bool(data := await source())
                step = await files.file_step(job=job, data=data, more=more)
            else:
                step = await files.file_step(job=job)
    except BaseException:
        if step["job"] is not None:
            await files.file_cancel(job=step["job"])
        raise
    if failure := step["failure"]:
        raise file_error(*failure)


async def write_own_file(files: FileOperations, name: str, content: bytes, purpose: str) -> str:
    """Put a file that a start needs in fumehood's folder inside, and return its path."""
    path = f"{OWN_FOLDER}/{name}"
    try:
        await run_job(files, "write", path, source=content)
    except OSError as error:
        raise StartError(
            f"cannot write the {purpose}'s {path} in the sandbox: {error.strerror}. "
            "Raise limits.scratch, and leave /dev/shm out of filesystem.read."
        ) from None
    return path


async def read_entries(files: FileOperations, verb: str, path: str, number: int) -> list[Entry]:
    """Run a `stat` or `list` job. Return the root's entry, then any entries below it."""
    decoder, entries = EntryDecoder(), list[Entry]()

    def decode(data: bytes) -> None:
        entries.extend(entry for entry in decoder.feed(data) if isinstance(entry, Entry))

    await run_job(files, verb, path, number, sink=lambda data: off_loop(lambda: decode(data)))
    decoder.finish()
    if not entries or entries[0].error:
        raise file_error(entries[0].error if entries else errno.EIO, path)
    return entries
