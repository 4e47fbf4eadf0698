"""What a person would see on a shell's terminal."""

import contextlib
import re
from collections.abc import Sequence

import pyte

from fumehood.base.text import clean
from fumehood.state.spool import Spool

_MOST_REPLAYED = 256 << 10  # pyte is slow, and older output has scrolled away
_ALTERNATE_SCREEN = {47, 1047, 1049}


class _Terminal(pyte.Screen):
    """Adds the second screen that pagers and editors draw on, and take away when they leave."""

    _first_screen: tuple[dict[int, pyte.screens.StaticDefaultDict[int, pyte.screens.Char]], int]
    _is_alternate = False

    def set_mode(self, *modes: int, **options: bool) -> None:
        if options.get("private") and _ALTERNATE_SCREEN & set(modes) and not self._is_alternate:
            self._first_screen, self._is_alternate = (dict(self.buffer), self.cursor.y), True
            self.buffer.clear()
        super().set_mode(*modes, **options)

    def reset_mode(self, *modes: int, **options: bool) -> None:
        if options.get("private") and _ALTERNATE_SCREEN & set(modes) and self._is_alternate:
            lines, self.cursor.y = self._first_screen
            self.buffer.clear()
            self.buffer.update(lines)
            self.cursor.x, self._is_alternate = 0, False
        super().reset_mode(*modes, **options)


class Screen:
    def __init__(self, spool: Spool, size: Sequence[int]) -> None:
        self._spool = spool
        self._terminal = _Terminal(size[1], size[0])
        self._stream = pyte.ByteStream(self._terminal)
        self._fed = 0

    def render(self, written: int, size: Sequence[int]) -> str:
        self._terminal.resize(size[0], size[1])
        for _, data in self._spool.pieces(max(self._fed, written - _MOST_REPLAYED), written):
            for piece in re.split(rb"(?=\x1b)", data):
                with contextlib.suppress(Exception):  # pyte raises on some escape codes
                    self._stream.feed(piece)
        self._fed = written
        rows, columns = range(self._terminal.lines), range(self._terminal.columns)
        lines = ("".join(self._terminal.buffer[y][x].data for x in columns) for y in rows)
        return clean("\n".join(line.rstrip() for line in lines)).rstrip("\n")
