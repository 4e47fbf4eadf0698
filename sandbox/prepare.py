"""From a configuration to the spec of a container."""

import os
from dataclasses import dataclass

from fumehood.config import SandboxConfig, config_file
from fumehood.policies.compile import compile_policy, refuse_unsupported
from fumehood.policies.model import Policy
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.host.gather import gather


@dataclass(frozen=True)
class Prepared:
    policy: Policy
    spec: ContainerSpec


def prepare(config: SandboxConfig) -> Prepared:
    """Load the policy, look at the host as it is now, and compile."""
    policy = config.policy if isinstance(config.policy, Policy) else Policy.load(config.policy)
    refuse_unsupported(policy)
    facts = gather(
        policy,
        workspace=os.fspath(config.workspace) if config.workspace else None,
        state_dir=os.fspath(config.state_dir),
        host_root=config.image is None,
        settings=[os.path.dirname(config_file())],
    )
    return Prepared(policy, compile_policy(policy, facts, config.image))
