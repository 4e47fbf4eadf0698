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


def loose_end(
    operation: str, arguments: dict[str, Any], value: Any
) -> tuple[str, dict[str, Any]] | None:
    """The operation that tidies up if the caller of this one does not see its work through."""
    if operation == "spawn" and (arguments.get("follow") or arguments.get("bounded")):
        return "desert", {"pid": value, "stop": bool(arguments.get("bounded"))}
    if operation == "file_start" and value["job"]:
        return "file_cancel", {"job": value["job"]}
    return None
