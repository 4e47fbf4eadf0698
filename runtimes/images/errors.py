"""The one error of this package."""

from fumehood.policies.errors import StartError

PACK_FIX = (
    "Fix: have the folder's owner pack it with `tar -C ROOT --xattrs -cf root.tar .`, and use that "
    "file as the image"
)


class ImageError(StartError):
    """An image cannot be fetched or used. No other local runtime is tried, as all would fail."""
