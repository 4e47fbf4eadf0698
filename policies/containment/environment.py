"""Compares which of the caller's variables two policies copy into a sandbox."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from fumehood.policies.containment import globs
from fumehood.policies.containment.excess import Excess
from fumehood.policies.resolved import ResolvedPolicy

_PASS = ("environment", "pass")


def passes(policy: ResolvedPolicy, name: str) -> bool:
    """Whether commands get the caller's own value of a variable."""
    is_matched = any(fnmatchcase(name, pattern) for pattern in policy.environment.pass_)
    return is_matched and name not in _kept_out(policy)


def beyond(inner: ResolvedPolicy, outer: ResolvedPolicy) -> Iterator[Excess]:
    own, theirs, listed = _kept_out(inner), _kept_out(outer), set(outer.environment.pass_)
    wider = [globs.parse_name(pattern, "fnmatch") for pattern in listed]
    for pattern in inner.environment.pass_:
        name = globs.parse_name(pattern, "fnmatch")
        if pattern in own and name == tuple(pattern):
            continue
        if pattern not in listed and not any(globs.name_covers(each, name) for each in wider):
            yield Excess(_PASS, f"gets the caller's variable {pattern}", pattern)
            continue
        for variable in sorted(theirs.keys() - own.keys()):
            if fnmatchcase(variable, pattern):
                found = f"gets the caller's variable {variable}"
                yield Excess(_PASS, found, variable, bounds=(theirs[variable],))


def _kept_out(policy: ResolvedPolicy) -> dict[str, tuple[str, ...]]:
    """The variables that `pass` never copies, each with the key that prevents it."""
    replaced = {name: ("environment", "set", name) for name in policy.environment.set}
    return replaced | {s.from_env: ("secrets", n, "from_env") for n, s in policy.secrets.items()}
