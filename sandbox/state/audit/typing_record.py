"""Puts what is typed at a terminal on record, line by line, unless it was not echoed."""

from collections.abc import Callable

from fumehood.base.hub.loop import hub
from fumehood.base.text import clean, decode
from fumehood.state.spool import SpoolWriter

_ECHO_SECONDS = 0.25
_LONGEST_LINE = 1 << 16
_LINE_ENDS = (b"\n", b"\r", b"\x03", b"\x04")


class TypingRecord:
    def __init__(self, output: SpoolWriter, note: Callable[..., None]) -> None:
        self._output, self._note = output, note
        self._line = b""
        self._line_offset = 0
        self._is_visible = True
        self._awaiting_echo: list[tuple[bytes, int]] = []

    def typed(self, data: bytes, is_visible: bool) -> None:
        """Collect typed input. Unless `is_visible`, it may be a password: log it only if echoed."""
        if not self._line:
            self._line_offset, self._is_visible = self._output.size, True
        self._line += data
        self._is_visible &= is_visible
        if data.endswith(_LINE_ENDS) or len(self._line) > _LONGEST_LINE:
            self._end_line()

    def flush(self) -> None:
        self._end_line()
        while self._awaiting_echo:
            self._record_oldest()

    def _end_line(self) -> None:
        line, self._line = self._line, b""
        if line and self._is_visible:
            self._note(text=decode(line))
        elif line:
            self._awaiting_echo.append((line, self._line_offset))
            hub().loop.call_later(_ECHO_SECONDS, self._record_oldest)

    def _record_oldest(self) -> None:
        if self._awaiting_echo:
            line, offset = self._awaiting_echo.pop(0)
            shown = clean(decode(self._output.spool.read(offset, 2 * _LONGEST_LINE)[1]))
            typed = clean(decode(line).replace("\r", "\n")).strip("\n")
            self._note(text=decode(line) if shown.startswith(typed) else None)
