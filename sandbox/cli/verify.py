"""`fumehood policy verify`."""

import warnings
from collections import Counter
from dataclasses import astuple

import click

from fumehood.base.settings.prepare import refuse_unapproved
from fumehood.cli.checks import verify as checks
from fumehood.cli.options import SandboxOptions, json_option, sandbox_options
from fumehood.cli.policy import policy_argument, with_policy
from fumehood.cli.printing import print_json, print_table, print_text
from fumehood.policies.errors import EnforcementWarning, UsageError


@click.command()
@policy_argument
@sandbox_options
@json_option
def verify(named: str | None, options: SandboxOptions, as_json: bool) -> int:
    """Try each control in a real sandbox, against canaries.

    Your workspace is not touched. Exits with 1 if a control fails or a probe breaks down.
    """
    if options.forward:
        raise UsageError("verify runs no server of yours; leave out --forward")
    config, policy = with_policy(options, named).resolve()
    refuse_unapproved(config, policy)
    warnings.simplefilter("ignore", EnforcementWarning)  # the table reports these
    found = checks.verify(config, policy)
    if as_json:
        about = {"version": 1, "ok": found.ok, "digest": policy.digest, "runtime": found.runtime}
        print_json({**about, "controls": [vars(check) for check in found.checks]})
    else:
        print_text(f"policy {policy.digest}, on {found.runtime}")
        print_table(("CONTROL", "OUTCOME", "EVIDENCE"), map(astuple, found.checks))
        counts = Counter(check.outcome for check in found.checks)
        print_text(
            f"{counts['held']} held, {counts['failed']} failed, "
            f"{counts['not testable']} not testable here"
            + ("" if found.is_complete else "; a probe broke down")
        )
    return 0 if found.ok else 1
