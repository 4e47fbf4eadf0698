"""The error for a repository that cannot be read."""


class UnreadableError(Exception):
    """A repository is damaged or forged, or reading it goes past a limit."""
