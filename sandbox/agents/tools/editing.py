"""The tool that replaces a piece of a file."""

import codecs

from pydantic import Field

from fumehood.agents.tools.context import ToolContext
from fumehood.agents.tools.definition import Arguments, Reply, tool
from fumehood.agents.tools.excerpts import shorten
from fumehood.agents.tools.replacing import MAX_EDITED, Replaced, replace
from fumehood.agents.tools.source_text import BYTE_ORDER_MARK, encoding_of, numbered
from fumehood.base.hub.bridge import off_loop
from fumehood.policies.errors import UsageError

_LINES_AROUND = 2
_LINES_SHOWN = 16
_LONGEST_EXCERPT = 2000


class EditFile(Arguments):
    path: str
    old: str = Field(min_length=1, max_length=MAX_EDITED, description="The exact text to replace.")
    new: str = Field(max_length=MAX_EDITED)
    all: bool = Field(default=False, description="Replace every occurrence.")
    encoding: str | None = Field(
        default=None, description="If not UTF-8 or UTF-16: such as cp1252."
    )


class Edited(Reply):
    replacements: int
    line: int = Field(description="Where the first one starts.")
    excerpt: str = Field(description="The numbered lines around it, as they are now.")

    def as_text(self) -> str:
        what = "1 occurrence," if self.replacements == 1 else f"{self.replacements}, the first"
        return f"replaced {what} at line {self.line}:\n{self.excerpt}"


@tool(
    """Replace text that occurs exactly once in a file. The file keeps its line endings and
    encoding. A miss changes nothing, and shows the nearest match.""",
    destructive=True,
)
async def edit_file(context: ToolContext, arguments: EditFile) -> Edited:
    files = context.box.files
    async with context.memory.writing.held():
        data = await files.read_bytes(arguments.path, limit=MAX_EDITED + 1)
        try:
            data, reply = await off_loop(lambda: edited(data, arguments))
        except UsageError as error:
            raise UsageError(f"{arguments.path} is unchanged: {error}") from None
        await files.write(arguments.path, data)
    return reply


def edited(data: bytes, arguments: EditFile) -> tuple[bytes, Edited]:
    if len(data) > MAX_EDITED:
        raise UsageError(f"it is over {MAX_EDITED >> 20} MiB; use a command such as sed")
    encoding = arguments.encoding or encoding_of(data)
    try:
        if codecs.lookup(encoding).name in ("punycode", "idna"):  # they take quadratic time
            raise LookupError(f"{encoding} is not for files")
        # Bytes that do not decode are carried through as they are.
        text = data.decode(encoding, "surrogateescape")
        if text.encode(encoding, "surrogateescape") != data:
            raise UnicodeError("the rest of it would change")
        if not (arguments.encoding or (arguments.old + arguments.new).isascii()):
            _require_unicode(data, encoding)
        # The mark stays, whether or not the model copied it.
        old, new = (each.removeprefix(BYTE_ORDER_MARK) for each in (arguments.old, arguments.new))
        done = replace(text, old or arguments.old, new, arguments.all)
        return done.text.encode(encoding, "surrogateescape"), _reply(done, new)
    except UsageError:
        raise
    except (LookupError, ValueError) as error:
        raise UsageError(f"it cannot be edited as {encoding} ({error})") from None


def _require_unicode(data: bytes, encoding: str) -> None:
    try:
        data.decode(encoding)
    except UnicodeDecodeError:
        raise UsageError(
            f'it is not {encoding}. Name its encoding, such as encoding="cp1252", or keep old and '
            "new to ASCII."
        ) from None


def _reply(done: Replaced, new: str) -> Edited:
    first = max(1, done.first_line - _LINES_AROUND)
    last = min(done.first_line + new.count("\n") + _LINES_AROUND, first + _LINES_SHOWN - 1)
    lines = done.text.removesuffix("\n").split("\n", last)[first - 1 : last]
    excerpt = shorten(numbered(lines, first), _LONGEST_EXCERPT)
    return Edited(replacements=done.times, line=done.first_line, excerpt=excerpt)
