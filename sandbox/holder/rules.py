"""Holds commands to the policy's [commands] rules."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fumehood.base.hub.loop import in_worker
from fumehood.base.results import Blocked
from fumehood.holder.sandbox import HeldSandbox, operation

if TYPE_CHECKING:
    from fumehood.policies.commands import Verdict


async def _judge(sandbox: HeldSandbox, command: str | Sequence[str]) -> "Verdict | None":
    rules = sandbox.policy.commands
    if not (rules.allow or rules.deny or rules.ask):
        return None

    def judge() -> "Verdict":
        from fumehood.policies import commands

        return commands.judge(rules, command)

    return await in_worker(judge)


@operation
async def needs_consent(sandbox: HeldSandbox, command: str | Sequence[str]) -> str | None:
    """What the caller should be asked about, if anything."""
    verdict = await _judge(sandbox, command)
    return verdict.target if verdict and verdict.decision == "ask" else None


async def refusal(
    sandbox: HeldSandbox, scope: str, command: str | Sequence[str], approved: bool
) -> Blocked | None:
    verdict = await _judge(sandbox, command)
    if not verdict or verdict.decision == "allow":
        return None
    if verdict.decision == "ask" and approved:
        sandbox.audit("approved", scope=scope, command=command, target=verdict.target)
        return None
    blocked = Blocked("command", verdict.target, verdict.setting)
    sandbox.audit("denied", scope=scope, command=command, **vars(blocked))
    return blocked


def explanation(blocked: Blocked) -> str:
    return f"fumehood: the policy does not allow {blocked.target!r} ({blocked.setting})\n"
