"""The one error of this package."""

from fumehood.policies.errors import StartError


class ImageError(StartError):
    """An image cannot be fetched or used. No other local runtime is tried, as all would fail."""
