"""How an extension fails. Callers see all of these as ExtensionError."""

from fumehood.policies.errors import FumehoodError


class ExtensionError(FumehoodError):
    """An extension is invalid, could not start, or did not serve a call."""


class MismatchError(ExtensionError):
    """The process is not what its manifest declares. Starting it again would not help."""


class RefusedError(ExtensionError):
    """The extension answered with an error."""


class NoAnswerError(ExtensionError):
    """The extension did not answer in time."""


class LostError(ExtensionError):
    """The process has ended, and may have acted on the request."""


class UnsentError(LostError):
    """The process had ended before it was sent the request."""
