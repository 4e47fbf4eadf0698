"""A Compose project as plain data: read, merged, and checked against the policy."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from fumehood.building.planning import Plan
from fumehood.policies.declared import HostPath, MemoryFile, MemoryFolder, ResourceLimit
from fumehood.policies.hosts import Address

Condition = Literal["service_started", "service_healthy", "service_completed_successfully"]


class VolumeUse(NamedTuple):
    target: str
    name: str | None  # None for one of the service's own
    writable: bool
    is_seeded: bool = True  # a new one starts with the image's files


Mount = HostPath | VolumeUse | MemoryFolder | MemoryFile


class Port(NamedTuple):
    port: int
    host_port: int  # 0 for any


class Service(NamedTuple):
    """The names are Compose's, where it has one."""

    name: str
    image: str | None = None
    build: Plan | None = None
    command: Sequence[str] | None = None
    entrypoint: Sequence[str] | None = None
    environment: Mapping[str, str] = {}
    user: str | None = None
    working_dir: str | None = None
    hostname: str | None = None
    container_name: str | None = None
    mounts: Mapping[str, Mount] = {}  # by target
    networks: Mapping[str, Sequence[str]] = {}  # with its aliases on each
    network_mode: str | None = None
    links: Mapping[str, str] = {}  # services, by alias
    extra_hosts: Mapping[str, Address] = {}
    ports: Sequence[Port] = ()
    expose: Sequence[int] = ()
    depends_on: Mapping[str, Condition] = {}
    healthcheck: Mapping[str, Any] = {}  # as in an image's config
    restarts: tuple[Literal["always", "on-failure"], int | None] | None = None  # and how often
    stop_signal: int | None = None
    stop_grace_period: float = 10.0
    limits: Mapping[str, float] = {}  # by their names in a policy
    ulimits: Mapping[str, ResourceLimit] = {}
    cap_drop: Sequence[str] = ()
    no_new_privileges: bool = False
    read_only: bool = False
    tty: bool = False
    stdin_open: bool = False
    profiles: Sequence[str] = ()
    is_default: bool = False  # x-default, by which Inspect finds a sample's main environment


class Project(NamedTuple):
    name: str
    folder: str
    services: Mapping[str, Service]  # each after those that it depends on
    written_order: Sequence[str] = ()
    internal_networks: frozenset[str] = frozenset()
    notices: Sequence[str] = ()  # what has no effect, or another than on Docker
    hidden: Sequence[str] = ()  # the paths that filesystem.hide matches
    keeps_volumes: bool = False
    watched_seconds: float = 0.5  # in which `up` sees a service with no healthcheck fail
    is_offline: bool = False  # as if every network were internal
