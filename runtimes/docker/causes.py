"""The wording of an engine's failures."""

from fumehood.policies.errors import StartError
from fumehood.runtimes.adapter import FIX_MARK

_MAX_QUOTE = 600


def cannot_start(runtime: str, detail: str, fix: str) -> StartError:
    return StartError(f"{runtime} cannot start: {detail}{FIX_MARK}{fix}")


def quoted(text: object) -> str:
    """On one line, and without control characters: a registry or a sandbox may have written it."""
    line = " ".join(str(text).split())[-_MAX_QUOTE:]
    return "".join(c if c.isprintable() else "?" for c in line)
