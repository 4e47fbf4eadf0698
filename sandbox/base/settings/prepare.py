"""From a configuration to the spec of a container."""

import os
import sys
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

from fumehood.base.settings.locations import config_file
from fumehood.base.settings.stock import StockPolicy
from fumehood.policies.compile import compile_policy, refuse_unsupported
from fumehood.policies.pinning import require_digest
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.host.gather import gather
from fumehood.runtimes.select import ENGINE_RUNTIMES

if TYPE_CHECKING:
    from fumehood.base.settings.config import SandboxConfig
    from fumehood.policies.model import Policy


@dataclass(frozen=True)
class Prepared:
    policy: "Policy"
    spec: ContainerSpec


def refuse_unapproved(config: "SandboxConfig", policy: "Policy") -> None:
    require_digest(config.expect_policy, policy)


def loaded_policy(policy: "Policy | str | os.PathLike[str]") -> "Policy":
    if not isinstance(policy, str | os.PathLike):
        return policy
    if policy == "baseline":
        return cast("Policy", StockPolicy())
    from fumehood.policies.model import Policy

    return Policy.load(policy)


def prepare(config: "SandboxConfig") -> Prepared:
    """Load the policy, look at the host as it is now, and compile."""
    policy = loaded_policy(config.policy)
    refuse_unapproved(config, policy)
    refuse_unsupported(policy)
    can_show_host = sys.platform == "linux" and config.runtime not in ENGINE_RUNTIMES
    facts = gather(
        policy,
        workspace=os.fspath(config.workspace) if config.workspace else None,
        state_dir=os.fspath(config.state_dir),
        host_root=config.image is None and can_show_host,
        settings=[os.path.dirname(config_file())],
    )
    if facts.machine == "arm64":  # as macOS calls it
        facts = replace(facts, machine="aarch64")
    return Prepared(policy, compile_policy(policy, facts, config.image))
