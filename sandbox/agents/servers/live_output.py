"""Turns a running command's chunks into text that a host can show."""

from fumehood.base.results import STREAMS, Chunk
from fumehood.base.text import clean, decode, whole_sequences


class LiveText:
    """Holds back a character or an escape code that is split between two chunks."""

    def __init__(self) -> None:
        self._held = dict.fromkeys(STREAMS, b"")

    def feed(self, chunk: Chunk) -> str:
        data = self._held[chunk.stream] + chunk.data
        whole = whole_sequences(data)
        self._held[chunk.stream] = data[whole:]
        return clean(decode(data[:whole]))
