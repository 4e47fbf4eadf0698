"""What a tool call gives back."""

from dataclasses import dataclass
from typing import Any

from fumehood.agents.tools.excerpts import shorten

_LONGEST_ERROR = 4000


@dataclass(frozen=True)
class ToolResult:
    """`text` is for the model. `data` is valid against the tool's output schema."""

    is_error: bool
    data: dict[str, Any]
    text: str


def failure(message: str) -> ToolResult:
    """For a call that could not be carried out."""
    text = shorten(message, _LONGEST_ERROR)
    return ToolResult(True, {"error": text}, text)
