"""What a tool call gives back."""

from dataclasses import dataclass
from typing import Any

from fumehood.agents.tools.excerpts import shorten

_LONGEST_ERROR = 4000


@dataclass(frozen=True)
class ToolResult:
    """What a tool call gives back.

    Attributes:
        is_error: Whether the call could not be carried out, or what it ran did not succeed.
        data: The reply, valid against the tool's `output_schema`. It is `{"error": ...}` if the
            call could not be carried out.
        text: The same for a model to read, without escape codes.
    """

    is_error: bool
    data: dict[str, Any]
    text: str


def failure(message: str) -> ToolResult:
    """The result of a call that could not be carried out."""
    text = shorten(message, _LONGEST_ERROR)
    return ToolResult(True, {"error": text}, text)
