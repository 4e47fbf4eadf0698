"""`fumehood policy show` and `fumehood policy check`."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from fumehood.base.settings import ceilings
from fumehood.base.settings.config import settings_of
from fumehood.base.settings.prepare import prepare, refuse_unapproved
from fumehood.cli.options import SandboxOptions, json_option, sandbox_options
from fumehood.cli.printing import print_json, print_text, say
from fumehood.policies.document import Document
from fumehood.policies.errors import PolicyError, StartError, UsageError
from fumehood.policies.escaping import printable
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
    """Print the effective policy, as a file that needs no other.

    Comments at its top name each ceiling, and what that refuses of the policy.
    """
    config, policy = with_policy(options, named).resolve()
    refuse_unapproved(config, policy)
    bound = ceilings.in_force()
    refusals = bound.refusals_of(settings_of(config))
    if as_json:
        shown = {"digest": policy.digest, "policy": policy.to_dict()}
        print_json(shown | {"ceilings": _described(bound), "refusals": refusals})
    else:
        notes = [f"digest: {policy.digest}", *(f"ceiling: {printable(c.path)}" for c in bound.each)]
        notes += (f"refused: {line}" for line in refusals)
        print_text("".join(f"# {note}\n" for note in notes) + policy.to_toml().rstrip())


@click.command()
@sandbox_options
@json_option
@policy_argument
def check(options: SandboxOptions, named: str | None, as_json: bool) -> int:
    """Check that a policy is valid, and fits this host and its ceilings.

    Starts nothing. Exits with 1 if it is not valid.
    """
    digest = problem = None
    warnings, bound = [], ceilings.Ceilings()
    try:
        config, policy = with_policy(options, named).resolve()
        digest = policy.digest
        bound = ceilings.in_force()
        warnings = [*prepare(settings_of(config)).spec.sharing.warnings, *_warnings(policy)]
        warnings += _unused_tables(policy, bound)
    except (PolicyError, StartError) as error:
        problem = str(error)
    if as_json:
        outcome = {"ok": problem is None, "digest": digest, "error": problem}
        print_json(outcome | {"warnings": warnings, "ceilings": _described(bound)})
    elif problem:
        say(problem)
    else:
        for warning in warnings:
            say(f"warning: {warning}")
        for ceiling in bound.each:
            say(f"within the ceiling {printable(ceiling.path)}")
        print_text(f"valid: {digest}")
    return 1 if problem else 0


def _described(bound: ceilings.Ceilings) -> list[dict[str, object]]:
    return [{"file": c.path, "digest": c.policy.digest, **c.table._asdict()} for c in bound.each]


def _unused_tables(policy: "Policy", bound: ceilings.Ceilings) -> list[str]:
    installed = set(map(os.path.realpath, bound.files))
    return [
        f"the [ceiling] table of {printable(path)} does nothing, because that file is not a "
        "ceiling here. Name it in FUMEHOOD_CEILING to try it."
        for path in policy.files
        if os.path.isfile(path) and os.path.realpath(path) not in installed
        if "ceiling" in Document.read(path, PolicyError).data
    ]


def _warnings(policy: "Policy") -> list[str]:
    return [
        f"secrets.{name} is never sent, because network.allow matches none of its hosts. "
        "Add them there, with the same ports."
        for name in unsendable_secrets(policy)
    ]
