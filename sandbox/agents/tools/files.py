"""The tools that write and list a sandbox's files."""

from pydantic import Field

from fumehood.agents.tools.context import ToolContext
from fumehood.agents.tools.definition import Arguments, Reply, tool
from fumehood.base.text import decode
from fumehood.policies.escaping import escape_controls

_ENTRIES_SHOWN = 200


class WriteFile(Arguments):
    path: str
    content: str = Field(max_length=16 << 20)


class FileWritten(Reply):
    bytes_written: int


@tool("Create or replace a text file in the sandbox, making its folders.", destructive=True)
async def write_file(context: ToolContext, arguments: WriteFile) -> FileWritten:
    data = arguments.content.encode()
    async with context.memory.writing.held():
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
