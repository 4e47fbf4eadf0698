"""What learning may add to a policy, and what it leaves for a person to decide."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from fumehood.policies.escaping import printable
from fumehood.policies.resolved import ResolvedPolicy, plain_copy

Setting = Literal["network.allow", "filesystem.read", "filesystem.write"]


@dataclass(frozen=True)
class Grant:
    """One entry for one of a policy's lists. A command may have chosen its text.

    Attributes:
        setting: The list.
        value: The entry, as it is written in the file.
        why: What the command did that calls for it or, if it is withheld, what speaks against it.
    """

    setting: Setting
    value: str
    why: str = field(default="", compare=False)

    def __str__(self) -> str:
        return f"{self.setting} {printable(self.value)}"


def values_for(setting: Setting, grants: Iterable[Grant]) -> tuple[str, ...]:
    return tuple(grant.value for grant in grants if grant.setting == setting)


def with_grants(policy: ResolvedPolicy, grants: Iterable[Grant]) -> ResolvedPolicy:
    """The policy that a file gives which extends `policy` by these entries."""
    grants, network, filesystem = list(grants), policy.network, policy.filesystem

    def joined(given: tuple[str, ...], setting: Setting) -> tuple[str, ...]:
        return tuple(sorted({*given, *values_for(setting, grants)}))

    if values_for("network.allow", grants):
        network = network._replace(mode="allowlist", allow=joined(network.allow, "network.allow"))
    filesystem = filesystem._replace(
        read=joined(filesystem.read, "filesystem.read"),
        write=joined(filesystem.write, "filesystem.write"),
    )
    return plain_copy(policy, network=network, filesystem=filesystem)
