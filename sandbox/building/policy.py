"""The settings under which a build's steps run."""

import hashlib
import ipaddress
import os
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from fumehood.base.settings.prepare import refuse_unapproved
from fumehood.base.settings.resolved import Settings
from fumehood.policies.errors import BuildError, PolicyError, UsageError
from fumehood.policies.host_changes import ChangedHosts
from fumehood.policies.hosts import EVERYWHERE, HostList, HostVerdict, is_public
from fumehood.policies.resolved import ResolvedPolicy, plain_copy
from fumehood.runtimes.host.gather import passed_variables
from fumehood.runtimes.host.hide import hidden_paths
from fumehood.runtimes.host.homes import caller_home
from fumehood.runtimes.layers.shared_volumes import container_owners
from fumehood.runtimes.select import ENGINE_RUNTIMES

if TYPE_CHECKING:
    from fumehood.base.settings.config import SandboxConfig

PUBLIC_HOSTS = "*:*"  # names only, and the proxy dials no private address for a name


def container_settings(config: "SandboxConfig") -> Settings:
    """A config's settings, with the preset `container` unless something names a policy."""
    # Imported late, so that a build with cached settings loads neither pydantic nor the loader.
    from fumehood.base.settings.config import settings_of  # noqa: PLC0415
    from fumehood.policies.load import load  # noqa: PLC0415

    settings = settings_of(config)
    if "policy" not in config.model_fields_set:
        settings = settings._replace(policy=load("container"))
    refuse_unapproved(settings, settings.policy)
    return settings._replace(image=None, snapshot=None, workspace=None, fresh_per_command=False)


def with_policy(settings: Settings, policy: ResolvedPolicy) -> Settings:
    """Settings with a policy that is derived from theirs. It stays pinned if theirs was."""
    return settings._replace(policy=policy, expect_policy=settings.expect_policy and policy.digest)


def allowing(settings: Settings, hosts: Sequence[str]) -> Settings:
    """Add hosts that the caller asked for. The host's own network is then not shared."""
    if settings.expect_policy:
        raise PolicyError("the policy is pinned by expect_policy; list the hosts in it instead")
    try:
        HostList(hosts)
    except ValueError as error:
        raise UsageError(str(error)) from None
    network = settings.policy.network
    network = network._replace(mode="allowlist", allow=tuple(sorted({*network.allow, *hosts})))
    return settings._replace(policy=plain_copy(settings.policy, network=network))


def with_public_hosts(settings: Settings) -> Settings:
    """For a build that a person asked for. This machine may have public addresses itself."""
    if settings.expect_policy:
        return settings
    own = tuple((entry, False) for entry in _own_public_addresses())
    return allowing(settings, [PUBLIC_HOSTS])._replace(host_changes=own)


def _own_public_addresses() -> Iterator[str]:
    # Imported late, because a build that a harness starts does not need it.
    import psutil  # noqa: PLC0415

    for found in (each for on_one in psutil.net_if_addrs().values() for each in on_one):
        if found.family.name in ("AF_INET", "AF_INET6"):
            address = ipaddress.ip_address(found.address.partition("%")[0])
            if is_public(address):
                yield f"[{address}]:*" if address.version == 6 else f"{address}:*"


def pull_bounds(settings: Settings) -> HostVerdict:
    """What the policy says of each address, for a pull that a Dockerfile or Compose file causes."""
    network = settings.policy.network
    allow = {"open": EVERYWHERE, "allowlist": network.allow}.get(network.mode, ())
    return ChangedHosts(allow, settings.host_changes).verdict


def for_steps(settings: Settings) -> Settings:
    """A step is its image's user in a writable root, and sees nothing of the host."""
    if sys.platform != "linux":
        raise BuildError("a build needs Linux. Build the image with Docker, and name it instead.")
    given = settings.policy
    if settings.expect_policy and (given.user, given.filesystem.root) != ("image", "overlay"):
        raise PolicyError(
            'a build needs user = "image" and filesystem.root = "overlay", and the pinned policy '
            "has others. Pin one that extends container."
        )
    filesystem = given.filesystem._replace(root="overlay", toolchains=False, read=(), write=())
    settings = with_policy(settings, plain_copy(given, user="image", filesystem=filesystem))
    is_engine = settings.runtime_name in ENGINE_RUNTIMES
    return settings._replace(runtime="auto") if is_engine else settings


def hidden_in(folders: Sequence[str], policy: ResolvedPolicy) -> list[str]:
    """The real paths that `filesystem.hide` keeps from a build or a service."""
    return hidden_paths(policy.filesystem.hide, folders, caller_home())


def step_key(settings: Settings) -> str:
    """What of the settings could change the files that a step makes."""
    policy = settings.policy
    passed = passed_variables(policy.environment.pass_)
    facts = (policy.network, policy.commands, policy.environment, policy.secrets, passed)
    return hashlib.sha256(
        ascii((facts, container_owners().kind, os.uname().machine)).encode()
    ).hexdigest()
