"""A server's connection to its host."""

from collections.abc import AsyncIterator
from typing import Protocol

from fumehood.agents.jsonrpc.framing import Decoder, Fault, LineDecoder, Message


class Wire(Protocol):
    def messages(self, decoder: Decoder | LineDecoder) -> AsyncIterator[Message | Fault]:
        """What the host sends, until it closes its end or dies."""

    async def send(self, data: bytes) -> None:
        """Send data whole and in order. This waits only while the host is far behind."""
