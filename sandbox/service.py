"""The only way from the API to a sandbox's holder.

Arguments and answers are JSON's types and bytes, so the holder may be another program.
"""

from typing import Any, Protocol


class Service(Protocol):
    sandbox_id: str
    is_remote: bool

    async def call(self, operation: str, /, **arguments: Any) -> Any:
        """Carry out one operation. If the caller is interrupted, so is the operation."""

    async def finish(self, operation: str, /, **arguments: Any) -> Any:
        """As `call`, but never interrupted: for cleaning up after an interruption."""
