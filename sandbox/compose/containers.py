"""The settings of a service's sandbox: its policy, narrowed by the file, and its peers. No I/O."""

import contextlib
import re
from collections.abc import Iterable, Mapping, Sequence

from fumehood.base.settings.resolved import Settings
from fumehood.building.policy import with_policy
from fumehood.compose.model import Project, Service
from fumehood.policies.declared import Declared, HostPath, OwnMount, Peer
from fumehood.policies.hosts import EVERYWHERE, as_address, normal_host
from fumehood.policies.paths import within
from fumehood.policies.resolved import plain_copy
from fumehood.policies.schema import NetworkPolicy

# A bridge network reaches everything but these, the host's own loopback.
_HOSTS_OWN = (("127.0.0.0/8:*", False), ("0.0.0.0/8:*", False), ("[::/127]:*", False))


def settings_for(
    service: Service,
    project: Project,
    settings: Settings,
    mounts: Sequence[HostPath | OwnMount],
    ports: Mapping[str, Sequence[int]],
    key: str,
) -> Settings:
    """`ports` are those that each service declares, and `key` is this run's of the project."""
    peers = {
        name: Peer(f"{key}/{other.name}", tuple(ports[other.name]))
        for other in reversed(list(project.services.values()))
        if other is not service
        for name in _names_of(other, service)
    }
    policy, changes = settings.policy, settings.host_changes
    network, secrets = policy.network, policy.secrets
    is_inside = service.networks and service.networks.keys() <= project.internal_networks
    if is_inside or project.is_offline or service.network_mode == "none":
        network, secrets = NetworkPolicy("allowlist" if peers else "none"), {}
    elif network.mode == "open" and service.network_mode != "host":
        network, changes = NetworkPolicy("allowlist", EVERYWHERE), _HOSTS_OWN
    elif network.mode == "none" and peers:
        network = NetworkPolicy("allowlist")
    root = "read-only" if service.read_only else policy.filesystem.root
    hide = _patterns_for(project.hidden, mounts)
    policy = plain_copy(
        policy,
        network=network,
        secrets=secrets,
        limits=policy.limits._replace(**service.limits),  # type: ignore[arg-type]
        filesystem=policy.filesystem._replace(root=root, hide=(*policy.filesystem.hide, *hide)),
    )
    own_names = _names_of(service, service)
    declared = Declared(
        service.environment,
        service.user,
        service.working_dir,
        service.hostname,
        own_names=own_names,
        extra_hosts=service.extra_hosts,
        host_paths=tuple(mount for mount in mounts if isinstance(mount, HostPath)),
        mounts=tuple(mount for mount in mounts if not isinstance(mount, HostPath)),
        key=f"{key}/{service.name}",
        peers={name: peer for name, peer in peers.items() if name not in own_names},
        resource_limits=tuple(service.ulimits.values()),
        dropped_capabilities=tuple(service.cap_drop),
        forbids_set_id=service.no_new_privileges,
        folder=project.folder,
    )
    settings = with_policy(settings, policy)
    return settings._replace(image=service.image, declared=declared, host_changes=changes)


def _patterns_for(hidden: Sequence[str], mounts: Sequence[HostPath | OwnMount]) -> list[str]:
    """A pattern that starts from the project's folder would miss in a mount of a part of it."""
    return [
        mount.source + re.sub(r"[\\*?[ ]", r"\\\g<0>", path.removeprefix(mount.source))
        for mount in mounts
        if isinstance(mount, HostPath)
        for path in hidden
        if within(path, mount.source)
    ]


def _names_of(service: Service, seen_by: Service) -> tuple[str, ...]:
    shared = [name for name in service.networks if name in seen_by.networks]
    names = [service.name, service.container_name, service.hostname] if shared else []
    names += (alias for name in shared for alias in service.networks[name])
    names += (alias for alias, to in seen_by.links.items() if shared and to == service.name)
    return tuple(_host_names(filter(None, names)))


def _host_names(names: Iterable[str]) -> dict[str, None]:
    """A container's name need not be a host's. No service can pass for an address, or localhost."""
    found: dict[str, None] = {}
    for name in names:
        with contextlib.suppress(ValueError):
            if (host := normal_host(name)) != "localhost" and as_address(host) is None:
                found[host] = None
    return found
