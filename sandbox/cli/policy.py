"""`fumehood policy show` and `fumehood policy check`."""

import click

from fumehood.cli.options import SandboxOptions, json_option, sandbox_options
from fumehood.cli.printing import print_json, print_text, say
from fumehood.policies.errors import PolicyError, StartError


@click.command()
@sandbox_options
@json_option
def show(options: SandboxOptions, as_json: bool) -> None:
    """Print the effective policy, as a file that needs no other."""
    _, policy = options.resolve()
    if as_json:
        print_json({"digest": policy.digest, "policy": policy.to_dict()})
    else:
        print_text(f"# digest: {policy.digest}\n{policy.to_toml().rstrip()}")


@click.command()
@sandbox_options
@json_option
def check(options: SandboxOptions, as_json: bool) -> int:
    """Check that a policy is valid and fits this host.

    Starts nothing. Exits with 1 if it is not valid.
    """
    from fumehood.prepare import prepare

    digest = problem = None
    try:
        config, policy = options.resolve()
        digest = policy.digest
        prepare(config)
    except (PolicyError, StartError) as error:
        problem = str(error)
    if as_json:
        print_json({"ok": problem is None, "digest": digest, "error": problem})
    elif problem:
        say(problem)
    else:
        print_text(f"valid: {digest}")
    return 1 if problem else 0
