"""The wording of an engine's failures."""

from fumehood.policies.escaping import one_line
from fumehood.runtimes.adapter import Cause, RuntimeUnavailableError

_MAX_QUOTE = 600


def cannot_start(runtime: str, detail: str, fix: str) -> RuntimeUnavailableError:
    return RuntimeUnavailableError(runtime, Cause(detail, fix))


def quoted(text: object) -> str:
    """Make text safe to quote on one line, since a registry or a sandbox may have written it."""
    return one_line(text)[-_MAX_QUOTE:]
