"""Lists and reads many files in few jobs, within bounds that a hostile tree cannot stretch."""

import contextlib
import errno
from collections.abc import Sequence

from fumehood.base.file_errors import file_error
from fumehood.base.rpc.operations import FileOperations
from fumehood.capabilities.files.entries import Entry, EntryDecoder
from fumehood.capabilities.files.jobs import run_job
from fumehood.capabilities.files.receiving import name_list


class _BoundPassed(Exception):
    """Stops a job from its sink."""


async def list_at_most(files: FileOperations, folder: str, depth: int, most: int) -> list[Entry]:
    """The entries below a folder. Raises a FileError if there are more than `most`."""
    decoder, entries = EntryDecoder(), list[Entry]()

    async def take(data: bytes) -> None:
        entries.extend(entry for entry in decoder.feed(data) if isinstance(entry, Entry))
        if len(entries) > most + 1:
            raise file_error(errno.E2BIG, folder, f"It has over {most:,} entries")

    await run_job(files, "list", folder, depth, sink=take)
    decoder.finish()
    if not entries or entries[0].error:
        raise file_error(entries[0].error if entries else errno.EIO, folder)
    return [entry for entry in entries if entry.name]


async def read_some(
    files: FileOperations, folder: str, names: Sequence[str], largest: int, enough: int
) -> tuple[list[tuple[Entry, bytes]], int]:
    """Read the first of `names`, until `enough` bytes have come. Return them, and how many it did.

    A name that is gone is left out. A file of over `largest` bytes, or one that shrinks meanwhile,
    comes with an `error`. No link is followed.
    """
    while True:
        try:
            return await _pick(files, folder, names, largest, enough)
        except OSError as error:
            if (failed := (error.filename or "").removeprefix(f"{folder}/")) not in names:
                raise
            # The guest drops what it had buffered, so read again what came before that file.
            if not (names := names[: names.index(failed)]):
                return [(Entry(failed, 0, 0, 0, 0, 0, error=error.errno or errno.EIO), b"")], 1


async def _pick(
    files: FileOperations, folder: str, names: Sequence[str], largest: int, enough: int
) -> tuple[list[tuple[Entry, bytes]], int]:
    decoder, positions = EntryDecoder(with_content=True), {n: at for at, n in enumerate(names)}
    found: list[tuple[Entry, bytearray]] = []
    done = size = 0

    async def take(data: bytes) -> None:
        nonlocal done, size
        for piece in decoder.feed(data):
            if not isinstance(piece, Entry):
                found[-1][1].extend(piece)
                size += len(piece)
                continue
            if size >= enough:
                raise _BoundPassed
            if positions.get(piece.name, -1) < done:
                raise file_error(errno.EPROTO, folder, "The sandbox sent a file unasked")
            done = positions[piece.name] + 1
            if piece.kind == "file" and piece.size > largest:
                found.append((piece._replace(error=errno.EFBIG), bytearray()))
                raise _BoundPassed
            found.append((piece, bytearray()))

    with contextlib.suppress(_BoundPassed):
        await run_job(files, "pick", folder, source=name_list(list(names)), sink=take)
        decoder.finish()
        done = len(names)
    return [(entry, bytes(content)) for entry, content in found], done
