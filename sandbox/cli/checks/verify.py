"""Tries each control of a policy in real sandboxes, and judges from what happened."""

import contextlib
from collections.abc import Callable, Collection
from dataclasses import dataclass

from fumehood.api.sync_context import SandboxContext
from fumehood.base.settings.config import SandboxConfig
from fumehood.cli.checks import commands, filesystem, isolation, limits, network, side_doors
from fumehood.cli.checks.trial import Finding, OpenBox, Outcome, Trial
from fumehood.policies.errors import FumehoodError
from fumehood.policies.model import Policy

PROBES: dict[str, Callable[[Trial], Finding]] = {
    "namespaces": isolation.namespaces,
    "processes": side_doors.processes,
    "user": isolation.user,
    "user.switching": isolation.switching,
    "capabilities": isolation.capabilities,
    "seccomp": isolation.seccomp,
    "environment": isolation.environment,
    "network": network.route,
    "network.udp": side_doors.udp,
    "network.mptcp": side_doors.mptcp,
    "network.address": side_doors.address,
    "network.unix": side_doors.unix_sockets,
    "network.allow": network.allow,
    "secrets": network.secrets,
    "commands": commands.rules,
    "filesystem.host": filesystem.host,
    "filesystem.metadata": side_doors.metadata,
    "filesystem.root": filesystem.root,
    "filesystem.workspace": filesystem.workspace,
    "filesystem.read": filesystem.read,
    "filesystem.hide": filesystem.hide,
    "filesystem.setuid": filesystem.setuid,
    "filesystem.protected": filesystem.protected,
    "limits.memory": limits.memory,
    "limits.cpus": limits.cpus,
    "limits.processes": limits.processes,
    "limits.scratch": limits.scratch,
    "limits.output": limits.output,
    "limits.timeout": limits.timeout,
    "process_tracking": isolation.process_tracking,
}


@dataclass(frozen=True)
class Check:
    control: str
    outcome: Outcome
    detail: str


@dataclass(frozen=True)
class Verification:
    runtime: str
    checks: tuple[Check, ...]
    is_complete: bool  # no probe broke down

    @property
    def ok(self) -> bool:
        return self.is_complete and all(check.outcome != "failed" for check in self.checks)


def verify(
    config: SandboxConfig,
    policy: Policy,
    *,
    controls: Collection[str] = PROBES,
    open_box: OpenBox = SandboxContext,
) -> Verification:
    checks, is_complete = [], True
    with contextlib.ExitStack() as stack:
        trial = Trial(stack, config, policy, open_box)
        for control in controls:
            if why := trial.refused.get(control):
                checks.append(Check(control, "not testable", why))
                continue
            finding: Finding
            try:
                finding = PROBES[control](trial)
            except limits.UnenforcedError as error:
                finding = "failed", f"not enforced, so not probed: {error}"
            except FumehoodError as error:
                finding, is_complete = ("not testable", str(error)), False
            checks.append(Check(control, *finding))
    return Verification(trial.report.runtime, tuple(checks), is_complete)
