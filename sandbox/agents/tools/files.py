"""The tools that read, write and list a sandbox's files."""

from pydantic import Field

from fumehood.agents.tools.context import ToolContext
from fumehood.agents.tools.definition import Arguments, Reply, tool
from fumehood.agents.tools.excerpts import MAX_PAGE_BYTES, REPLY_CHARACTERS
from fumehood.base.text import decode, whole_characters
from fumehood.policies.escaping import escape_controls

_ENTRIES_SHOWN = 200


class ReadFile(Arguments):
    path: str
    offset: int = Field(default=0, ge=0, description="The byte to start at.")
    limit: int = Field(
        default=REPLY_CHARACTERS, ge=16, le=MAX_PAGE_BYTES, description="Bytes to read."
    )


class FilePage(Reply):
    content: str
    next_offset: int | None = Field(description="Null at the end of the file.")

    def as_text(self) -> str:
        more = f"\n[read on with offset={self.next_offset}]" if self.next_offset else ""
        # Escaped rather than dropped, so that a model knows what the file really holds.
        return escape_controls(self.content, keep="\t\n\r") + more


@tool("Read a page of a text file. Relative paths start at the workspace.", read_only=True)
async def read_file(context: ToolContext, arguments: ReadFile) -> FilePage:
    data = await context.box.files.read_bytes(
        arguments.path, offset=arguments.offset, limit=arguments.limit + 1
    )
    if len(data) <= arguments.limit:
        return FilePage(content=decode(data), next_offset=None)
    end = whole_characters(data[:-1])
    return FilePage(content=decode(data[:end]), next_offset=arguments.offset + end)


class WriteFile(Arguments):
    path: str
    content: str = Field(max_length=16 << 20)


class FileWritten(Reply):
    bytes_written: int


@tool("Create or replace a text file in the sandbox, making its folders.", destructive=True)
async def write_file(context: ToolContext, arguments: WriteFile) -> FileWritten:
    data = arguments.content.encode()
    await context.box.files.write(arguments.path, data)
    return FileWritten(bytes_written=len(data))


class ListFiles(Arguments):
    path: str = "."
    offset: int = Field(default=0, ge=0, description="How many entries to skip.")


class FileRow(Reply):
    name: str
    kind: str
    size: int
    mode: str
    modified: int = Field(description="Seconds since the epoch.")


class FileRows(Reply):
    entries: list[FileRow]
    next_offset: int | None = None


@tool("List a folder in the sandbox, sorted by name, a page at a time.", read_only=True)
async def list_files(context: ToolContext, arguments: ListFiles) -> FileRows:
    found, end = await context.box.files.list(arguments.path), arguments.offset + _ENTRIES_SHOWN
    entries = [
        FileRow(
            name=escape_controls(decode(info.name.encode(errors="surrogateescape")), keep=""),
            kind=info.kind,
            size=info.size,
            mode=f"{info.mode:o}",
            modified=int(info.modified),
        )
        for info in found[arguments.offset : end]
    ]
    return FileRows(entries=entries, next_offset=end if end < len(found) else None)


TOOLS = (read_file, write_file, list_files)
