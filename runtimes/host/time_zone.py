"""Finds the time zone that commands get, with its rules, for a root that may lack them."""

import contextlib
import os
from collections.abc import Mapping

from fumehood.policies.facts import ZONE_FOLDER, TimeZone
from fumehood.policies.reading import read_bounded
from fumehood.policies.resolved import ResolvedPolicy

LOCAL_TIME = "/etc/localtime"
MAX_RULES_BYTES = 2**16  # the largest zone has under 8 KiB

_UTC_RULES_END = b"\nUTC0\n"


def time_zone(policy: ResolvedPolicy, passed: Mapping[str, str]) -> TimeZone | None:
    """The zone for commands, or None to keep that of their root.

    `passed` holds the variables that `environment.pass` copies.
    """
    if "TZ" in policy.environment.set:  # a path here is one inside the sandbox
        return _named(policy.environment.set["TZ"])
    if "TZ" not in passed and not policy.filesystem.toolchains:
        return None
    if (value := os.environ.get("TZ")) is None:
        zone = _of_file(LOCAL_TIME)
        return zone if zone and zone.rules else None
    path = value.removeprefix(":")
    return (_of_file(path) if os.path.isabs(path) else None) or _named(value)


def _named(value: str) -> TimeZone:
    """A value that names no zone of the host, such as `JST-9`, is passed on as it is."""
    name = value.removeprefix(":")
    if not os.path.isabs(name) and ".." not in name:
        for folder in filter(None, (os.environ.get("TZDIR"), ZONE_FOLDER)):
            if rules := _rules(f"{folder}/{name}"):
                return _zone(name, rules)
    return TimeZone(value)


def _of_file(path: str) -> TimeZone | None:
    """Read a zone file. The zone's name comes from its path or link target; a copy has no name."""
    if not (rules := _rules(path)):
        return None
    if "/zoneinfo/" not in path and os.path.islink(path):
        link = os.readlink(path)
        path = link if "/zoneinfo/" in link else os.path.realpath(path)
    return _zone(path.partition("/zoneinfo/")[2], rules)


def _zone(name: str, rules: bytes) -> TimeZone:
    """UTC is what a program falls back to, so it needs no rules."""
    return TimeZone(name or "UTC") if rules.endswith(_UTC_RULES_END) else TimeZone(name, rules)


def _rules(path: str) -> bytes:
    """A zone file's content. Any other file reads as empty, so that TZ cannot leak it."""
    with contextlib.suppress(OSError):
        if os.path.isfile(path) and (found := read_bounded(path, MAX_RULES_BYTES))[:4] == b"TZif":
            return found
    return b""
