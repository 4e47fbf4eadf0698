"""`fumehood shell`."""

import os

import click

from fumehood.api.sync_context import SandboxContext
from fumehood.cli.foreground import PASSED_ON, Foreground, handling, leave
from fumehood.cli.options import SandboxOptions, sandbox_options, user_option
from fumehood.cli.printing import STDIN
from fumehood.cli.terminal import Attached

# $0 is the sandbox's own shell: bash, or sh where there is none.
# An image's bashrc may set its own prompt, so PROMPT_COMMAND restores ours once, afterwards.
_INTERACTIVE = (
    r"""export PS1='(fumehood) $PWD \$ ';"""
    r""" PROMPT_COMMAND='PS1="(fumehood) \$PWD \\$ "; unset PROMPT_COMMAND' exec "$0" -i"""
)
_FROM_STDIN = 'exec "$0"'


@click.command()
@sandbox_options
@user_option
@click.argument("name", required=False)
def shell(options: SandboxOptions, name: str | None, user: str | None) -> int:
    """Open an interactive shell in a new sandbox, or in the detached one called NAME.

    It has no time limit unless you give --timeout. If stdin is not a terminal, it is the script.
    """
    with handling(PASSED_ON, leave):
        if name is not None:
            if options.any_given:
                raise click.UsageError("give NAME or OPTIONS: a sandbox's are set when it is made")
            with SandboxContext.connect(name) as box:
                return converse(box, user)
        config, policy = options.resolve(fresh_per_command=False)
        with SandboxContext(config) as box:
            box.aio.client.keeps_work = True
            options.forward_ports(box)
            return converse(box, user, policy.limits.timeout if options.timeout else None)


def converse(box: SandboxContext, user: str | None, timeout: float | None = None) -> int:
    """Give the user a shell in `box` until it ends. Returns the exit code."""
    if os.isatty(STDIN):
        foreground: Foreground = Attached()
        command = _INTERACTIVE
    else:
        foreground, command = Foreground(), _FROM_STDIN
    return foreground.conclude(foreground.run(box, command, timeout=timeout, user=user))
