"""The tool that reads a file: as a page of bytes, as numbered lines, or as a picture."""

import codecs
import contextlib
import errno
from collections.abc import AsyncGenerator
from typing import Any, Self

from pydantic import ConfigDict, Field, model_validator

from fumehood.agents.tools import pictures
from fumehood.agents.tools.context import ToolContext
from fumehood.agents.tools.definition import Arguments, Reply, tool
from fumehood.agents.tools.excerpts import MAX_PAGE_BYTES, REPLY_CHARACTERS
from fumehood.agents.tools.result import Picture
from fumehood.agents.tools.source_text import LONGEST_LINE, encoding_of, numbered, shown
from fumehood.api.files import MAX_READ_BYTES, AsyncFiles
from fumehood.base.file_errors import file_error
from fumehood.base.text import decode, whole_characters
from fumehood.policies.errors import UsageError
from fumehood.policies.escaping import short_list

_BLOCK_BYTES = 1 << 20
_NAMES_SHOWN = 100


class ReadFile(Arguments):
    path: str
    offset: int = Field(default=0, ge=0, description="The byte to start at.")
    limit: int = Field(
        default=REPLY_CHARACTERS, ge=16, le=MAX_PAGE_BYTES, description="Bytes to read."
    )
    line: int | None = Field(default=None, ge=1, description="Number the lines, from this one on.")
    lines: int | None = Field(default=None, ge=1, description="How many numbered lines to give.")

    @model_validator(mode="after")
    def _has_one_start(self) -> Self:
        if self.offset and (self.line or self.lines):
            raise ValueError("offset counts bytes, so give it without line and lines")
        return self


class FilePage(Reply):
    model_config = ConfigDict(json_schema_serialization_defaults_required=False)

    content: str
    next_offset: int | None = Field(description="Null at the end of the file, and with line.")
    next_line: int | None = Field(default=None, description="With line: where the rest starts.")
    media_type: str | None = Field(default=None, description="If the file is a picture.")
    picture: bytes = Field(default=b"", exclude=True)

    def as_data(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)

    def as_pictures(self) -> tuple[Picture, ...]:
        return (Picture(self.media_type, self.picture),) if self.media_type else ()

    def as_text(self) -> str:
        more = f"\n[read on with offset={self.next_offset}]" if self.next_offset else ""
        more += f"\n[read on with line={self.next_line}]" if self.next_line else ""
        return shown(self.content, keep="\t\n\r") + more


@tool(
    """Read a page of a text file, or look at a picture. With line, the lines are numbered.
    Relative paths start at the workspace.""",
    read_only=True,
)
async def read_file(context: ToolContext, arguments: ReadFile) -> FilePage:
    files, path = context.box.files, arguments.path
    try:
        data = await files.read_bytes(path, offset=arguments.offset, limit=arguments.limit + 1)
    except IsADirectoryError:
        raise await _folder_error(files, path) from None
    if not arguments.offset:
        if media_type := pictures.media_type_of(data):
            return await _picture(files, path, media_type)
        # A page of UTF-16 could not be decoded without the mark at the file's start.
        if arguments.line or arguments.lines or encoding_of(data) != "utf-8":
            return await _numbered_page(files, arguments, encoding_of(data))
    if len(data) <= arguments.limit:
        return FilePage(content=decode(data), next_offset=None)
    end = whole_characters(data[:-1])
    return FilePage(content=decode(data[:end]), next_offset=arguments.offset + end)


async def _folder_error(files: AsyncFiles, path: str) -> Exception:
    names = [info.name + "/" * (info.kind == "directory") for info in await files.list(path)]
    holds = short_list(names, _NAMES_SHOWN, quoted=False) or "nothing"
    return UsageError(f"{path!r} is a directory; give a file's path. It holds {holds}")


async def _picture(files: AsyncFiles, path: str, media_type: str) -> FilePage:
    data = await files.read_bytes(path, limit=pictures.MAX_PICTURE_BYTES + 1)
    if fault := pictures.fault_of(media_type, data):
        raise UsageError(f"the picture {path!r} {fault}")
    about = f"[a picture: {media_type}, {len(data)} bytes]"
    return FilePage(content=about, next_offset=None, media_type=media_type, picture=data)


async def _numbered_page(files: AsyncFiles, arguments: ReadFile, encoding: str) -> FilePage:
    is_sized_by_lines = arguments.lines and "limit" not in arguments.model_fields_set
    room = MAX_PAGE_BYTES if is_sized_by_lines else arguments.limit
    first, page, next_line = arguments.line or 1, list[str](), None
    async with contextlib.aclosing(_lines_from(files, arguments.path, encoding, first)) as lines:
        async for line in lines:
            number = first + len(page)
            room -= len(text := numbered([line], number)) + 1
            if page and (room < 0 or len(page) == arguments.lines):
                next_line = number
                break
            page.append(text)
    return FilePage(content="\n".join(page), next_offset=None, next_line=next_line)


async def _lines_from(
    files: AsyncFiles, path: str, encoding: str, first: int
) -> AsyncGenerator[str, None]:
    """A file's lines from the number `first` on, read a block at a time."""
    decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
    count, unfinished = 0, ""
    for offset in range(0, MAX_READ_BYTES, _BLOCK_BYTES):
        data = await files.read_bytes(path, offset=offset, limit=_BLOCK_BYTES)
        is_last = len(data) < _BLOCK_BYTES
        lines = (unfinished + decoder.decode(data, is_last)).split("\n")
        unfinished = lines.pop()[: LONGEST_LINE + 1]
        if is_last and unfinished:
            lines.append(unfinished)
        for line in lines[max(0, first - 1 - count) :]:
            yield line
        count += len(lines)
        if is_last and first > max(count, 1):
            raise UsageError(f"{path!r} ends at line {count}; give a line up to that")
        if is_last:
            return
    advice = f"Lines are counted in the first {MAX_READ_BYTES >> 20} MiB only; use offset"
    raise file_error(errno.EFBIG, path, advice)
