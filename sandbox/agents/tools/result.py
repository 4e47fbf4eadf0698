"""What a tool call gives back."""

import base64
from dataclasses import dataclass, field
from typing import Any

from fumehood.agents.tools.excerpts import shorten

_LONGEST_ERROR = 4000


@dataclass(frozen=True)
class Picture:
    """A picture for a model to look at, as `read_file` gives it in `ToolResult.pictures`.

    Attributes:
        media_type: `image/png`, `image/jpeg`, `image/gif` or `image/webp`.
        data: The file's bytes. They come from the sandbox, so treat them as untrusted.
    """

    media_type: str
    data: bytes = field(repr=False)

    @property
    def base64(self) -> str:
        """The bytes in base64, as model providers take them."""
        return base64.b64encode(self.data).decode()


@dataclass(frozen=True)
class ToolResult:
    """What a tool call gives back.

    Attributes:
        is_error: Whether the call could not be carried out, or what it ran did not succeed.
        data: The reply, valid against the tool's `output_schema`. It is `{"error": ...}` if the
            call could not be carried out.
        text: The same for a model to read, without escape codes.
        pictures: What to show the model beside the text, if `read_file` read a picture.
    """

    is_error: bool
    data: dict[str, Any]
    text: str
    pictures: tuple[Picture, ...] = ()


def failure(message: str) -> ToolResult:
    """The result of a call that could not be carried out."""
    text = shorten(message, _LONGEST_ERROR)
    return ToolResult(True, {"error": text}, text)
