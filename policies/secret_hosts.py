"""Compares the hosts of a policy's secrets with the hosts that its network allows."""

from fumehood.policies.hosts import HostRule
from fumehood.policies.resolved import ResolvedPolicy


def unsendable_secrets(policy: ResolvedPolicy) -> list[str]:
    """The names of the secrets that can never be sent, because none of their hosts is allowed."""
    allowed = [HostRule.parse(entry) for entry in (*policy.network.allow, *policy.network.ask)]
    return [
        name
        for name, secret in policy.secrets.items()
        if not any(
            own.overlaps(rule) for own in map(HostRule.parse, secret.hosts) for rule in allowed
        )
    ]
