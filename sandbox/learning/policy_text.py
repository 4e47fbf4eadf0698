"""Writes a learnt policy as TOML, with a comment on each entry."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import tomli_w

from fumehood.learning.grants import Grant, with_grants
from fumehood.learning.limits import Limit
from fumehood.learning.origin import Origin
from fumehood.policies.document import Document, parse
from fumehood.policies.errors import PolicyError
from fumehood.policies.escaping import printable
from fumehood.policies.load import resolve
from fumehood.policies.resolved import ResolvedPolicy

_GIVEN = "given, not learnt"
_LONGEST_COMMENT = 300


def loaded(text: str, origin: Origin) -> ResolvedPolicy:
    """The policy that this text gives as a file in the origin's folder."""
    return resolve(Document(parse(text), "the learnt policy", PolicyError, text), origin.folder)


def render(
    origin: Origin,
    grants: Sequence[Grant],
    limits: Sequence[Limit] = (),
    heading: Iterable[str] = (),
    footing: Iterable[str] = (),
) -> str:
    """The file's text. `heading` and `footing` are lines of comment, and may hold any text."""
    base = origin.extended
    keys = _difference(with_grants(origin.given, grants).to_dict(), base.to_dict())
    keys["limits"] = _limits(origin.given, base, limits)
    # Setting a limit makes it required. A learnt one stays as optional as it was.
    set_here = {f"limits.{name}" for name in keys["limits"]}
    inherited = set(base.enforcement.optional) - set_here
    keys["enforcement"]["optional"] = sorted({*origin.given.enforcement.optional} - inherited)

    whys: dict[tuple[str, str], str] = {(grant.setting, grant.value): grant.why for grant in grants}
    whys |= {(f"limits.{limit.name}", ""): limit.why for limit in limits}
    if not origin.given.network.allow and origin.given.network.mode == "none":
        whys["network.mode", ""] = "for the hosts below"
    for name in set_here:
        whys["enforcement.optional", name] = "a host that cannot enforce it warns, as before"
    lines = [*map(_comment, heading), "version = 1", f"extends = {_value(origin.extends)}"]
    if user := keys.pop("user", None):
        lines.append(f"user = {_value(user)}  # {_GIVEN}")
    for name, table in keys.items():
        lines += _table((name,), table, whys)
    if footer := list(map(_comment, footing)):
        lines += ["", *footer]
    return "\n".join(lines) + "\n"


def _limits(given: ResolvedPolicy, base: ResolvedPolicy, learnt: Sequence[Limit]) -> dict[str, Any]:
    own, inherited = given.to_dict()["limits"], base.to_dict()["limits"]
    made_required = {*base.enforcement.optional} - {*given.enforcement.optional}
    keys = {k: v for k, v in own.items() if v != inherited[k] or f"limits.{k}" in made_required}
    if "timeout" in keys:  # alone, that sets max_timeout too
        keys["max_timeout"] = own["max_timeout"]
        if own["max_timeout"] == own["timeout"]:
            del keys["max_timeout"]
    return keys | {limit.name: limit.written for limit in learnt}


def _difference(keys: Mapping[str, Any], base: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that give `keys` when they are laid over `base`."""
    found: dict[str, Any] = {}
    for key, value in keys.items():
        if isinstance(value, dict):
            found[key] = _difference(value, base.get(key, {}))
        elif isinstance(value, list):
            found[key] = [entry for entry in value if entry not in base.get(key, ())]
        elif value != base.get(key):
            found[key] = value
    return found


def _table(
    path: tuple[str, ...], keys: Mapping[str, Any], whys: Mapping[tuple[str, str], str]
) -> list[str]:
    lines, inner = [], []
    for key, value in keys.items():
        setting = ".".join((*path, key))
        if isinstance(value, dict):
            inner += _table((*path, key), value, whys)
        elif not isinstance(value, list):
            why = whys.get((setting, ""), _GIVEN)
            lines.append(f"{_key(key)} = {_value(value)}  {_comment(why)}")
        elif value:
            entries = (
                f"    {_value(e)},  {_comment(whys.get((setting, e), _GIVEN))}" for e in value
            )
            lines += [f"{_key(key)} = [", *entries, "]"]
    return ["", f"[{'.'.join(map(_key, path))}]", *lines, *inner] if lines else inner


def _value(value: object) -> str:
    return tomli_w.dumps({"v": value}).removeprefix("v = ").removesuffix("\n")


def _key(key: str) -> str:
    return tomli_w.dumps({key: 0}).removesuffix(" = 0\n")


def _comment(text: str) -> str:
    shown = printable(text)
    return f"# {shown[:_LONGEST_COMMENT]}{'...' * (len(shown) > _LONGEST_COMMENT)}".rstrip()
