"""The rule for each key of a policy, and the comparison that applies them all."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import reduce
from typing import Any, NamedTuple

from fumehood.policies.containment import commands, environment, files, network
from fumehood.policies.containment.excess import Excess, Host
from fumehood.policies.resolved import ResolvedPolicy
from fumehood.policies.schema import LIMIT_FORMATS


class Side(NamedTuple):
    """A policy, and the host on which its paths are read."""

    policy: ResolvedPolicy
    host: Host

    def value(self, key: str) -> Any:
        return reduce(getattr, key.split("."), self.policy)

    @property
    def files(self) -> files.Files:
        return files.Files(self.policy.filesystem, self.host)


Rule = Callable[[str, Side, Side], Iterable[Excess]]


def excesses(inner: Side, outer: Side) -> list[Excess]:
    """All that `inner` allows and `outer` does not. With none, `inner` lies within `outer`."""
    once = {rule: key for key, rule in RULES.items()}  # several keys may share a rule
    found = (excess for rule, key in once.items() for excess in rule(key, inner, outer))
    return list(dict.fromkeys(found))


def raised(limit: str, old: float, new: float) -> str:
    """The words for a limit that has grown."""
    amounts = (LIMIT_FORMATS[limit](int(n) if n == int(n) else n) for n in (old, new))
    was, now = (f"{each:.10g}" if isinstance(each, float) else each for each in amounts)
    return f"raises {limit} from {was} to {now}"


def _ranked(meanings: Mapping[object, str]) -> Rule:
    """For a key whose values come tightest first, each with what it means."""

    def rule(key: str, inner: Side, outer: Side) -> Iterator[Excess]:
        order, value = list(meanings), inner.value(key)
        if order.index(value) > order.index(outer.value(key)):
            yield Excess(tuple(key.split(".")), meanings[value])

    return rule


def _limit(name: str) -> Rule:
    # A file that sets only `timeout` sets `max_timeout` with it.
    said = (("limits", name), ("limits", name.removeprefix("max_")))

    def rule(key: str, inner: Side, outer: Side) -> Iterator[Excess]:
        amount, most = inner.value(key), outer.value(key) or math.inf
        if amount is None and most < math.inf:
            yield Excess(said[0], f"has no {name} limit", name, bounds=said)
        elif amount is not None and amount > most:
            yield Excess(said[0], raised(name, most, amount), kind="limit", bounds=said)

    return rule


def _optional(_key: str, inner: Side, outer: Side) -> Iterator[Excess]:
    """A control may be optional where the outer policy does not ask for it at all."""
    theirs, key = outer.policy, ("enforcement", "optional")
    lifted = [f"limits.{name}" for name, most in theirs.limits._asdict().items() if most is None]
    lifted += ["network", "network.allow"] * (theirs.network.mode == "open")
    for control in inner.policy.enforcement.optional:
        if control not in (*theirs.enforcement.optional, *lifted, "user.switching"):
            # Setting a limit is what makes it required.
            said = (key, tuple(control.split(".")))
            yield Excess(key, f"may start without {control}", control, bounds=said)


def _paths(_key: str, inner: Side, outer: Side) -> Iterator[Excess]:
    return files.beyond(inner.files, outer.files)


def _network(_key: str, inner: Side, outer: Side) -> Iterator[Excess]:
    return network.beyond(inner.policy.network, outer.policy.network)


def _secrets(_key: str, inner: Side, outer: Side) -> Iterator[Excess]:
    return network.secrets_beyond(inner.policy, outer.policy)


def _variables(_key: str, inner: Side, outer: Side) -> Iterator[Excess]:
    return environment.beyond(inner.policy, outer.policy)


def _commands(_key: str, inner: Side, outer: Side) -> Iterator[Excess]:
    return commands.beyond(inner.policy.commands, outer.policy.commands)


def _allows_nothing(_key: str, _inner: Side, _outer: Side) -> Iterable[Excess]:
    return ()


# Every key of the schema is here. Capabilities and the system call filter follow from `user`.
RULES: Mapping[str, Rule] = {
    **dict.fromkeys(("version", "extends", "filesystem.copy_workspace"), _allows_nothing),
    "filesystem.aliases": _allows_nothing,  # a second path to the same files, guarded alike
    "user": _ranked(
        {"default": "", "root": "runs as root", "image": "runs as root, and can gain privileges"}
    ),
    "filesystem.workspace": _ranked(
        {
            "read-only": "",
            "overlay": "writes to a copy of the workspace",
            "read-write": "writes the workspace on the host",
        }
    ),
    "filesystem.root": _ranked({"read-only": "", "overlay": "has a writable root"}),
    "filesystem.scratch": _ranked({"memory": "", "disk": "keeps scratch on the host's disk"}),
    "filesystem.toolchains": _ranked({False: "", True: "sees the caller's toolchains"}),
    **dict.fromkeys(("filesystem.read", "filesystem.write", "filesystem.hide"), _paths),
    **dict.fromkeys(("network.mode", "network.allow", "network.ask"), _network),
    **{f"limits.{name}": _limit(name) for name in LIMIT_FORMATS},
    # A value that is set is the caller's own choice, as a command's `env=` is. It matters only
    # where it keeps the caller's variable of that name out.
    **dict.fromkeys(("environment.pass", "environment.set"), _variables),
    **dict.fromkeys(("secrets.from_env", "secrets.hosts"), _secrets),
    **dict.fromkeys(("commands.allow", "commands.ask", "commands.deny"), _commands),
    "enforcement.optional": _optional,
    "enforcement.allow_landlock": _ranked(
        {False: "", True: "may run on the landlock runtime, which has no namespaces"}
    ),
}
