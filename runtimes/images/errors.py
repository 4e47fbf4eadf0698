"""The one error of this package."""

from fumehood.policies.errors import StartError


class ImageError(StartError):
    """An image cannot be had. Another local runtime would fare no better."""
