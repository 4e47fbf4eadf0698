"""What the compiler is told about the host. Host paths here have no symbolic link in them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from fumehood.policies.spec import Bind, Sharing, StandIn

ZONE_FOLDER = "/usr/share/zoneinfo"


class TimeZone(NamedTuple):
    """The zone that commands get."""

    name: str  # the value of TZ; empty also for a zone whose name the host does not know
    rules: bytes = b""  # its file, where programs need one


@dataclass(frozen=True)
class System:
    """The host's own folders, for a sandbox with no image."""

    binds: tuple[Bind, ...] = ()
    links: Mapping[str, str] = field(default_factory=dict)
    network_files: Mapping[str, str] = field(default_factory=dict)  # for an open network


@dataclass(frozen=True)
class Toolchains:
    """The caller's compilers and interpreters that lie outside the system folders."""

    binds: tuple[Bind, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)  # PATH, RUSTUP_HOME, ...


@dataclass(frozen=True)
class HostFacts:
    """All that one start found out about the host."""

    machine: str
    uid: int
    gid: int
    home: str  # the caller's
    environ: Mapping[str, str] = field(default_factory=dict)  # those that the policy passes
    system: System = System()
    toolchains: Toolchains = Toolchains()
    workspace: str | None = None
    binds: tuple[Bind, ...] = ()  # filesystem.read and .write, and a worktree's git folder
    in_home: tuple[Bind, ...] = ()  # those written `~/...`, with a target relative to a home
    homes: tuple[str, ...] = ()  # to be hidden where a wider folder would show them
    hidden: tuple[str, ...] = ()  # to be hidden with all that lies under them
    stand_ins: Mapping[str, StandIn] = field(default_factory=dict)  # at or under hidden paths
    git_files: Mapping[str, str] = field(default_factory=dict)  # git's settings, by path inside
    sharing: Sharing = field(default_factory=Sharing)
    time_zone: TimeZone | None = None
