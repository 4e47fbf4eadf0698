"""Frameworks carry only an exit code and text, so the text must say why a command failed."""

from fumehood.agents.tools.excerpts import first_blocked
from fumehood.base.results import Result

_ENDINGS = {
    "timeout": "the command ran out of time, and was killed",
    "cancelled": "the command was cancelled, or the sandbox was closed",
    "restored": "the command was ended, because the sandbox was restored to a snapshot",
    "sandbox_lost": "the sandbox was lost",
}


def with_explanation(text: str, result: Result) -> str:
    """Append a line to `text` for each known cause of failure. A success is left unchanged."""
    if result.ok or result.reason == "denied":  # a denial explains itself on stderr
        return text
    causes = [f"blocked ({b.kind}): {b.target}; see {b.setting}" for b in first_blocked(result)]
    if result.reason in _ENDINGS:
        causes.append(_ENDINGS[result.reason])
    return joined(text, "".join(f"fumehood: {cause}\n" for cause in causes))


def joined(first: str, second: str) -> str:
    """Both texts, the second starting on a line of its own."""
    return first + "\n" * bool(first and second and not first.endswith("\n")) + second
