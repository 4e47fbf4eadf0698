"""Warns of a FUMEHOOD_* variable that does nothing, but looks as if it was meant as a setting.

It is not refused, because scripts also have variables of their own with that prefix.
"""

import functools
import os
import warnings

from fumehood.base.settings.inputs import variable_of
from fumehood.base.settings.resolved import CONFIG_FIELDS

_PREFIX = "FUMEHOOD_"
_NAMES = (*CONFIG_FIELDS, "ceiling")
_KNOWN = frozenset(map(variable_of, _NAMES))
_POLICY_KEYS = {"timeout": "limits.timeout", "memory": "limits.memory", "cpus": "limits.cpus"}


def warn_of_misspelt_variables() -> None:
    for name in os.environ:
        if name.startswith(_PREFIX) and name not in _KNOWN and (advice := _advice(name)):
            warnings.warn(f"{name} is not a setting, and does nothing. {advice}", stacklevel=3)


@functools.cache
def _advice(name: str) -> str | None:
    # Imported late, because few programs have such a variable.
    import difflib  # noqa: PLC0415

    word = name.removeprefix(_PREFIX).lower()
    if word in _POLICY_KEYS:
        return f"Set {_POLICY_KEYS[word]} in the policy."
    nearest = difflib.get_close_matches(word, _NAMES, n=1, cutoff=0.8)
    return f"Did you mean {variable_of(nearest[0])}?" if nearest else None
