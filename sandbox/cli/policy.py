"""`fumehood policy show` and `fumehood policy check`."""

from dataclasses import replace
from typing import TYPE_CHECKING

import click

from fumehood.base.settings.config import settings_of
from fumehood.base.settings.prepare import prepare, refuse_unapproved
from fumehood.cli.options import SandboxOptions, json_option, sandbox_options
from fumehood.cli.printing import print_json, print_text, say
from fumehood.policies.errors import PolicyError, StartError, UsageError
from fumehood.policies.secret_hosts import unsendable_secrets

if TYPE_CHECKING:
    from fumehood.policies.model import Policy

policy_argument = click.argument("named", required=False, metavar="[POLICY]")


def with_policy(options: SandboxOptions, named: str | None) -> SandboxOptions:
    if named is not None and options.policy is not None:
        raise UsageError("give the policy once: as POLICY, or with --policy")
    return options if named is None else replace(options, policy=named)


@click.command()
@sandbox_options
@json_option
@policy_argument
def show(options: SandboxOptions, named: str | None, as_json: bool) -> None:
    """Print the effective policy, as a file that needs no other."""
    config, policy = with_policy(options, named).resolve()
    refuse_unapproved(config, policy)
    if as_json:
        print_json({"digest": policy.digest, "policy": policy.to_dict()})
    else:
        print_text(f"# digest: {policy.digest}\n{policy.to_toml().rstrip()}")


@click.command()
@sandbox_options
@json_option
@policy_argument
def check(options: SandboxOptions, named: str | None, as_json: bool) -> int:
    """Check that a policy is valid and fits this host.

    Starts nothing. Exits with 1 if it is not valid.
    """
    digest = problem = None
    warnings = []
    try:
        config, policy = with_policy(options, named).resolve()
        digest = policy.digest
        warnings = [*prepare(settings_of(config)).spec.sharing.warnings, *_warnings(policy)]
    except (PolicyError, StartError) as error:
        problem = str(error)
    if as_json:
        print_json(
            {"ok": problem is None, "digest": digest, "error": problem, "warnings": warnings}
        )
    elif problem:
        say(problem)
    else:
        for warning in warnings:
            say(f"warning: {warning}")
        print_text(f"valid: {digest}")
    return 1 if problem else 0


def _warnings(policy: "Policy") -> list[str]:
    return [
        f"secrets.{name} is never sent, because network.allow matches none of its hosts. "
        "Add them there, with the same ports."
        for name in unsendable_secrets(policy)
    ]
