"""The caller's end of a file operation: feeds it, and hands its output to a function."""

import errno
from collections.abc import Awaitable, Callable
from typing import Any

from fumehood.base.file_errors import file_error
from fumehood.base.rpc.service import Service
from fumehood.capabilities.files.entries import Entry, EntryDecoder

CHUNK = 1 << 20

Source = Callable[[], Awaitable[bytes]]  # gives b"" at its end
Sink = Callable[[bytes], Awaitable[object]]


async def run_job(
    service: Service,
    verb: str,
    path: str,
    first: int = 0,
    second: int = 0,
    *,
    source: bytes | Source = b"",
    sink: Sink | None = None,
) -> None:
    # The first piece is read before the job starts, so that a bad source truncates nothing.
    data = source if isinstance(source, bytes) else await source()
    more = callable(source) and bool(data)
    answer: dict[str, Any] = await service.call(
        "file_start", verb=verb, path=path, numbers=[first, second], data=data, more=more
    )
    try:
        while True:
            if sink and answer["data"]:
                await sink(answer["data"])
            if answer["job"] is None:
                break
            step = {}
            if more and callable(source):
                more = bool(data := await source())
                step = {"data": data, "more": more}
            answer = await service.call("file_step", job=answer["job"], **step)
    except BaseException:
        if answer["job"] is not None:
            await service.finish("file_cancel", job=answer["job"])
        raise
    if answer["failure"]:
        raise file_error(*answer["failure"])


async def read_entries(service: Service, verb: str, path: str, number: int) -> list[Entry]:
    """What `stat` or `list` answers: the root, then whatever is below it."""
    decoder, entries = EntryDecoder(), list[Entry]()

    async def decode(data: bytes) -> None:
        entries.extend(entry for entry in decoder.feed(data) if isinstance(entry, Entry))

    await run_job(service, verb, path, number, sink=decode)
    decoder.finish()
    if not entries or entries[0].error:
        raise file_error(entries[0].error if entries else errno.EIO, path)
    return entries
