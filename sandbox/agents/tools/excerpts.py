"""Cuts output down to a size for a model, reading little more of it than is shown."""

from typing import NamedTuple

from fumehood.base.results import Blocked, Ending, Result
from fumehood.base.text import clean, decode, whole_sequences
from fumehood.state.spool import Spool

REPLY_CHARACTERS = 16_000  # of output in one reply: about 4,000 tokens
MAX_PAGE_BYTES = 64_000
_CLEANED_WHOLE = 256 << 10  # clean this much whole: without progress bars and colours it may fit
_LONGEST_LINE = 400  # how far a cut may move to fall between lines
_BLOCKED_SHOWN = 20
_LONGEST_TARGET = 300


class Excerpt(NamedTuple):
    text: str
    rest_offset: int | None = None  # where the part that was left out starts


def shorten(text: str, most: int) -> str:
    """Clean a text that cannot be paged, and cut out its middle if it is too long."""
    text = clean(text.encode(errors="replace").decode())
    if len(text) <= most:
        return text
    half = most // 2
    return f"{text[:half]}[... {len(text) - 2 * half} characters omitted ...]{text[-half:]}"


def first_blocked(result: Result | Ending) -> list[Blocked]:
    return [
        Blocked(blocked.kind, shorten(blocked.target, _LONGEST_TARGET), blocked.setting)
        for blocked in result.blocked[:_BLOCKED_SHOWN]
    ]


def excerpt(spool: Spool, start: int, end: int, most: int, source: str) -> Excerpt:
    """The head and tail of a range of output.

    `source` is the read_process_output arguments that name the stream, for the note on how to read
    the rest.
    """
    if end - start <= _CLEANED_WHOLE:
        pieces = spool.pieces(start, end)
        if not any(gap for gap, _ in pieces):
            text = clean(decode(b"".join(data for _, data in pieces)))
            if len(text) <= most:
                return Excerpt(text)
    half = min(most, end - start) // 2
    gap, head = spool.pieces(start, start + max(half, 1))[0]
    head = b"" if gap else _to_a_boundary(head)
    tail = _from_a_boundary(spool.pieces(end - max(half, 1), end)[-1][1])
    rest, omitted = start + len(head), end - start - len(head) - len(tail)
    lost = omitted - spool.kept(rest, rest + omitted)
    note = f"{omitted} bytes omitted" + (f", {lost} of them not kept" if lost else "")
    if lost < omitted:
        note += f"; read on with read_process_output({source}, offset={rest})"
    before = clean(decode(head)).removesuffix("\n")
    return Excerpt(f"{before}\n[... {note} ...]\n{clean(decode(tail))}", rest)


def _to_a_boundary(data: bytes) -> bytes:
    line_end = data.rfind(b"\n", -_LONGEST_LINE) + 1
    return data[: line_end or whole_sequences(data)]


def _from_a_boundary(data: bytes) -> bytes:
    line_end = data.find(b"\n", 0, min(_LONGEST_LINE, len(data) - 1)) + 1
    return data[line_end:] if line_end else data.lstrip(bytes(range(0x80, 0xC0)))
