"""Shows a build's steps and their output on stderr. A step's output cannot drive the terminal."""

from typing import Self

from fumehood.base.results import Chunk
from fumehood.base.text import clean, decode
from fumehood.building.builder import Heading
from fumehood.cli.printing import STDERR, write_all
from fumehood.policies.escaping import escape_controls

_LONGEST_LINE = 1 << 16


class Progress:
    """Takes chunks, as `on_output` does. Output is indented, so none can pass for a step."""

    def __init__(self) -> None:
        self._unfinished = {"stdout": b"", "stderr": b""}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._flush()

    def __call__(self, chunk: Chunk) -> None:
        if isinstance(chunk, Heading):
            self._flush()
            return write_all(STDERR, chunk.data)
        lines, _, rest = (self._unfinished[chunk.stream] + chunk.data).rpartition(b"\n")
        if len(rest) > _LONGEST_LINE:
            lines, rest = lines + b"\n" * bool(lines) + rest, b""
        self._unfinished[chunk.stream] = rest
        return _show(lines)

    def _flush(self) -> None:
        for stream, rest in self._unfinished.items():
            _show(rest)
            self._unfinished[stream] = b""


def _show(output: bytes) -> None:
    lines = escape_controls(clean(decode(output))).split("\n") if output else []
    write_all(STDERR, "".join(f"  | {line}\n" for line in lines).encode())
