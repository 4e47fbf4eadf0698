"""Checks a command against the policy before it starts: the [commands] rules, and its timeout."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fumehood.base.hub.loop import in_worker
from fumehood.base.results import Blocked, Unapproved
from fumehood.base.settings import ceilings
from fumehood.base.timeouts import refuse_above
from fumehood.holder.sandbox import RunningSandbox
from fumehood.policies.errors import PolicyError

if TYPE_CHECKING:
    from fumehood.policies.commands import Verdict


async def judge(sandbox: RunningSandbox, command: str | Sequence[str]) -> "Verdict | None":
    """What the [commands] rules say, if there are any."""
    rules = sandbox.policy.commands
    if not (rules.allow or rules.deny or rules.ask):
        return None

    def parse_and_judge() -> "Verdict":
        # Imported late, because only a policy with command rules needs the shell parser.
        from fumehood.policies import commands  # noqa: PLC0415

        verdict = commands.judge(rules, command)
        if verdict.decision == "deny":
            return verdict
        # Rules that passed a ceiling can still leave to a person what it would not.
        is_asked = verdict.decision == "ask"
        if why := ceilings.why_refused(lambda ceiling: ceiling.command_beyond(command, is_asked)):
            return commands.Verdict("deny", commands.summary(command), why)
        return verdict

    return await in_worker(parse_and_judge)


async def refusal(
    sandbox: RunningSandbox, scope: str, command: str | Sequence[str], approved: bool
) -> Blocked | None:
    """Return why the command may not run, or None. Refusals and approvals are audited."""
    verdict = await judge(sandbox, command)
    if not verdict or verdict.decision == "allow":
        return None
    if verdict.decision == "ask" and approved:
        sandbox.audit("approved", scope=scope, command=command, target=verdict.target)
        return None
    kind = Unapproved if verdict.decision == "ask" and not verdict.undecidable else Blocked
    blocked = kind("command", *sandbox.recorder.redact([verdict.target, verdict.setting]))
    sandbox.audit("denied", scope=scope, command=command, **vars(blocked))
    return blocked


def not_allowed(blocked: Blocked) -> str:
    return f"the policy does not allow {blocked.target!r} ({blocked.setting})"


def explanation(blocked: Blocked) -> str:
    """Return the text that a denied command gets as its output."""
    return f"fumehood: {not_allowed(blocked)}\n"


def time_limit(
    sandbox: RunningSandbox, scope: str, asked: float | None, in_foreground: bool = True
) -> tuple[float | None, Blocked | None]:
    """Return the timeout and, if it is the policy's default, the Blocked to report on expiry."""
    limits = sandbox.policy.limits
    if asked is None:
        if not in_foreground or limits.timeout is None:
            return None, None
        return limits.timeout, Blocked("time", f"more than {limits.timeout:g} s", "limits.timeout")
    try:
        refuse_above(limits.max_timeout, asked)
    except PolicyError:
        blocked = Blocked("time", f"more than {limits.max_timeout:g} s", "limits.max_timeout")
        sandbox.audit("denied", scope=scope, **vars(blocked))
        raise
    return asked, None
