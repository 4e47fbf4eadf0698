"""A session's view of the registry: handles, grants, signals and wakes."""
