"""A policy as plain, frozen data: validated, and with its `extends` chain merged.

This is the form that the compiler, the holder and the keeper get. It needs no pydantic.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from fumehood.policies import schema
from fumehood.policies.units import UNLIMITED

NO_BASE = "none"  # `extends` for a policy that stands alone
REDACTED = "[not recorded]"


class PolicyFile(NamedTuple):
    """One file of an `extends` chain, as it was when it was read."""

    path: str  # absolute, but with its links and `..` as they were given
    real_path: str
    text_digest: str


@dataclass(frozen=True, eq=False)
class ResolvedPolicy:
    """Every decision of a policy. `Policy` adds the ways to make one, and describes each field."""

    version: int = 1
    user: Literal["default", "root", "image"] = "default"
    filesystem: schema.FilesystemPolicy = field(default_factory=schema.FilesystemPolicy)
    network: schema.NetworkPolicy = field(default_factory=schema.NetworkPolicy)
    limits: schema.LimitsPolicy = field(default_factory=schema.LimitsPolicy)
    environment: schema.EnvironmentPolicy = field(default_factory=schema.EnvironmentPolicy)
    secrets: Mapping[str, schema.SecretPolicy] = field(default_factory=dict)
    commands: schema.CommandsPolicy = field(default_factory=schema.CommandsPolicy)
    enforcement: schema.EnforcementPolicy = field(default_factory=schema.EnforcementPolicy)
    sources: tuple[PolicyFile, ...] = field(default=(), repr=False)

    @property
    def files(self) -> tuple[str, ...]:
        """The paths of the files that it was read from. No sandbox can change them."""
        return tuple(os.path.normpath(source.path) for source in self.sources)

    @property
    def digest(self) -> str:
        """`"sha256:…"`: the same for policies that decide the same, however they were written.

        It also stays the same when a later release adds keys.
        """
        decided = {
            name: covered
            for name, value in _decisions(self).items()
            if (covered := _without_defaults(value)) not in ({}, getattr(_DEFAULT, name))
        }
        return "sha256:" + text_digest(json.dumps(decided, sort_keys=True))

    def to_dict(self) -> dict[str, Any]:
        """Write the policy out in the shape of a file that needs no other.

        Returns:
            Every key, as JSON values. `Policy(**keys)` makes an equal policy of them.
        """
        keys: dict[str, Any] = _plain(_decisions(self), list)
        keys["limits"] = {
            name: UNLIMITED if amount is None else schema.LIMIT_FORMATS[name](amount)
            for name, amount in keys["limits"].items()
        }
        return {"version": self.version, "extends": NO_BASE, **keys}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ResolvedPolicy) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)


_DEFAULT = ResolvedPolicy()


def text_digest(text: str) -> str:
    """The SHA-256 of a text, in hexadecimal."""
    return hashlib.sha256(text.encode()).hexdigest()


def plain_copy(policy: ResolvedPolicy, **changes: Any) -> ResolvedPolicy:
    """A copy that is never a `Policy`, so that unpickling it loads no pydantic."""
    return ResolvedPolicy(**vars(policy) | changes)


def values_of(policy: ResolvedPolicy) -> dict[str, Any]:
    """Every key under its name in a file, with its resolved value. `policy_from` undoes this."""
    values: dict[str, Any] = _plain(_decisions(policy), tuple)
    return values


def policy_from(values: Mapping[str, Any], sources: tuple[PolicyFile, ...] = ()) -> ResolvedPolicy:
    """Build a policy of values that are already checked. A missing key gets its default."""
    fields = dict(values)
    for name, default in _decisions(_DEFAULT).items():
        if isinstance(default, tuple):
            fields[name] = _table(default, values.get(name, {}))
    blank = schema.SecretPolicy("", ())
    fields["secrets"] = {name: _table(blank, s) for name, s in values.get("secrets", {}).items()}
    return ResolvedPolicy(**fields, sources=sources)


def redacted(policy: ResolvedPolicy) -> dict[str, Any]:
    """Like `to_dict`, for storing.

    The values of `environment.set` may be tokens, so they are redacted.
    """
    keys = policy.to_dict()
    keys["environment"]["set"] = dict.fromkeys(policy.environment.set, REDACTED)
    return keys


def _decisions(policy: ResolvedPolicy) -> dict[str, Any]:
    return {name: value for name, value in vars(policy).items() if name != "sources"}


def _key(field_name: str) -> str:
    """The key `pass` is a keyword in Python, so its field is `pass_`."""
    return field_name.removesuffix("_")


def _table(default: Any, values: Mapping[str, Any]) -> Any:
    given = (values.get(_key(name), value) for name, value in default._asdict().items())
    return default._make(_plain(value, tuple) for value in given)


def _plain(value: Any, sequence: type) -> Any:
    """A copy in which each table is a dict and each list is a `sequence`."""
    if isinstance(value, dict):
        return {name: _plain(item, sequence) for name, item in value.items()}
    if hasattr(value, "_fields"):
        return {_key(name): _plain(item, sequence) for name, item in value._asdict().items()}
    return sequence(value) if isinstance(value, list | tuple) else value


def _without_defaults(value: Any) -> Any:
    """Drop the fields that have their default value, which the digest must not cover."""
    if isinstance(value, dict):
        return {name: _without_defaults(item) for name, item in value.items()}
    if not hasattr(value, "_fields"):
        return value
    given = value._asdict()
    defaults = value._field_defaults | {
        name: given[other]
        for (table, name), other in schema.DEFAULTS_FROM.items()
        if isinstance(value, table)
    }
    return {_key(n): item for n, item in given.items() if n not in defaults or item != defaults[n]}


def asks_about(policy: ResolvedPolicy) -> list[str]:
    """The kinds of question that it can raise. Any command rule may be one that cannot decide."""
    rules = policy.commands
    kinds = {"host": policy.network.ask, "command": rules.ask or rules.deny or rules.allow}
    return [kind for kind, entries in kinds.items() if entries]
