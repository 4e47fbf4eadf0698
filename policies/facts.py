"""What the compiler is told about the host. Host paths here have no symbolic link in them."""

from collections.abc import Mapping
from typing import NamedTuple

from fumehood.policies.spec import Bind, Sharing, StandIn

ZONE_FOLDER = "/usr/share/zoneinfo"


class TimeZone(NamedTuple):
    """The zone that commands get."""

    name: str  # the value of TZ; may be empty, as when the host's zone has no known name
    rules: bytes = b""  # the content of the zone file, if programs need one


class System(NamedTuple):
    """The host's own folders, for a sandbox with no image."""

    binds: tuple[Bind, ...] = ()
    links: Mapping[str, str] = {}
    network_files: Mapping[str, str] = {}  # path -> content; used with an open network


class Toolchains(NamedTuple):
    """The caller's compilers and interpreters that lie outside the system folders."""

    binds: tuple[Bind, ...] = ()
    env: Mapping[str, str] = {}  # PATH, RUSTUP_HOME, ...


class HostFacts(NamedTuple):
    """All that one start found out about the host."""

    machine: str
    uid: int
    gid: int
    home: str  # the caller's home
    environ: Mapping[str, str] = {}  # the caller's variables that the policy passes in
    system: System = System()
    toolchains: Toolchains = Toolchains()
    workspace: str | None = None
    binds: tuple[Bind, ...] = ()  # filesystem.read and .write, and a worktree's git folder
    in_home: tuple[Bind, ...] = ()  # paths written as `~/...`; targets are relative to the home
    homes: tuple[str, ...] = ()  # home folders, hidden if a parent folder is mounted
    hidden: tuple[str, ...] = ()  # to be hidden with all that lies under them
    stand_ins: Mapping[str, StandIn] = {}  # shown in place of files at or under hidden paths
    git_files: Mapping[str, str] = {}  # git's settings: path inside -> content
    sharing: Sharing = Sharing()
    time_zone: TimeZone | None = None
