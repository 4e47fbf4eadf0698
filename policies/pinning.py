"""Checks a policy against the digest that a user pinned, and explains a change of a preset."""

from collections.abc import Callable

from fumehood.policies.errors import PolicyError
from fumehood.policies.resolved import ResolvedPolicy, plain_copy
from fumehood.policies.units import format_duration

# (the policy as an earlier release resolved it, what has changed since, how to undo the change)
_Earlier = tuple[ResolvedPolicy, str, str]


def _before_unlimited_ceiling(policy: ResolvedPolicy) -> _Earlier | None:
    limits = policy.limits
    if limits.max_timeout is not None or limits.timeout is None:
        return None
    return (
        plain_copy(policy, limits=limits._replace(max_timeout=limits.timeout)),
        'limits.max_timeout is now "unlimited", as the presets baseline and privileged have it, '
        "so a command can ask for more time than limits.timeout",
        f'set timeout = "{format_duration(limits.timeout)}" under [limits], or give --timeout '
        f"{format_duration(limits.timeout)}",
    )


def _before_scratch_on_disk(policy: ResolvedPolicy) -> _Earlier | None:
    if policy.filesystem.scratch != "disk":
        return None
    earlier = plain_copy(policy, filesystem=policy.filesystem._replace(scratch="memory"))
    change = 'filesystem.scratch is now "disk", as the presets baseline and privileged have it'
    fix = 'set scratch = "memory" under [filesystem]'
    if policy.limits.scratch == 20 << 30:
        earlier = plain_copy(earlier, limits=policy.limits._replace(scratch=2 << 30))
        change += ", and limits.scratch is 20GiB"
        fix += '; set scratch = "2GiB" under [limits]'
        if "limits.scratch" in policy.enforcement.optional:  # setting a limit makes it required
            fix += '; set optional = ["limits.scratch"] under [enforcement]'
    return earlier, change, fix


def _before_landlock(policy: ResolvedPolicy) -> _Earlier | None:
    if not policy.enforcement.allow_landlock:
        return None
    return (
        plain_copy(policy, enforcement=policy.enforcement._replace(allow_landlock=False)),
        "enforcement.allow_landlock is now true, as the preset baseline has it, so a weaker "
        "runtime may run the sandbox where namespaces are refused",
        "set allow_landlock = false under [enforcement]",
    )


# Newest first. A release that changes a preset adds a function here that undoes the change.
_PRESET_CHANGES: tuple[Callable[[ResolvedPolicy], _Earlier | None], ...] = (
    _before_landlock,
    _before_scratch_on_disk,
    _before_unlimited_ceiling,
)


def require_digest(pinned: str | None, policy: ResolvedPolicy, *also: ResolvedPolicy) -> None:
    """Raise PolicyError if a digest is pinned and none of these policies has it."""
    policies = (policy, *also)
    if pinned is None or any(each.digest == pinned for each in policies):
        return
    advice = next(
        filter(None, (explain_preset_change(pinned, each) for each in policies)),
        "`fumehood policy show`, without --expect-policy, prints what it holds.",
    )
    raise PolicyError(
        f"the effective policy is {policy.digest}, but only {pinned} was approved. {advice}"
    )


def explain_preset_change(pinned: str, policy: ResolvedPolicy) -> str | None:
    """What changed and what to do, if `pinned` is the digest that an earlier release gave."""
    earlier, changes, fixes = policy, [], []
    for undo in _PRESET_CHANGES:
        if found := undo(earlier):
            earlier, change, fix = found
            changes.append(change)
            fixes.append(fix)
            if earlier.digest == pinned:
                return (
                    f"What changed: {'; '.join(changes)}. To accept that, pin {policy.digest}. "
                    f"To keep the old behaviour and digest, {'; '.join(fixes)}."
                )
    return None
