"""Tells the pictures that models can look at from other files."""

import re
import struct

MAX_PICTURE_BYTES = 3_750_000  # 5 MB as base64
MAX_PICTURE_SIDE = 8000

_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a.{0,9}[\x00-\x08\x80-\xff]",
    "image/webp": rb"RIFF....WEBPVP8",
}
_PNG_SIZE = struct.Struct(">16xLL")


def media_type_of(start: bytes) -> str | None:
    return next((kind for kind, sign in _SIGNATURES.items() if re.match(sign, start, re.S)), None)


def fault_of(media_type: str, data: bytes) -> str | None:
    """Why a model's provider would refuse it, which would fail the whole conversation."""
    if len(data) > MAX_PICTURE_BYTES:
        return f"is over {MAX_PICTURE_BYTES:,} bytes; scale a copy down, and read that"
    is_whole = {
        "image/png": data.find(b"IEND", _PNG_SIZE.size) > 0,
        "image/jpeg": b"\xff\xd9" in data,
        "image/gif": data.rstrip(b"\0").endswith(b";"),
        "image/webp": int.from_bytes(data[4:8], "little") + 8 <= len(data),
    }
    if not is_whole[media_type]:
        return "is cut short; if it is still being written, read it again later"
    if media_type == "image/png" and max(_PNG_SIZE.unpack_from(data)) > MAX_PICTURE_SIDE:
        return f"has a side over {MAX_PICTURE_SIDE} pixels; crop or scale a copy, and read that"
    return None
