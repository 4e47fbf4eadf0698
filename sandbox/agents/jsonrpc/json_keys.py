"""Refuses JSON that gives a key twice: whoever reviews it might read the other value."""

from typing import Any

from fumehood.policies.errors import UsageError


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook`."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise UsageError(f"the key {key!r:.60} is given twice; keep one")
        found[key] = value
    return found
