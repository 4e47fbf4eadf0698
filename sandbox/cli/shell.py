"""`fumehood shell`."""

import os

import click

from fumehood.api.sync_context import SandboxContext
from fumehood.cli.execute import details_of
from fumehood.cli.foreground import PASSED_ON, Foreground, handling, leave
from fumehood.cli.options import (
    SandboxOptions,
    idle_flag,
    make_workdir,
    sandbox_options,
    user_option,
    workdir_option,
)
from fumehood.cli.printing import STDIN
from fumehood.cli.terminal import Attached
from fumehood.policies.resolved import asks_about
from fumehood.state.registry.sandboxes import with_defaults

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
@workdir_option
@idle_flag("-i", "-t", "--interactive", "--tty", "--rm")
@click.argument("name", required=False)
def shell(options: SandboxOptions, name: str | None, user: str | None, workdir: str | None) -> int:
    """Open an interactive shell in a new sandbox, or in the detached one called NAME.

    It has no time limit unless you give --timeout. If stdin is not a terminal, it is the script.
    """
    with handling(PASSED_ON, leave):
        foreground = Attached() if os.isatty(STDIN) else Foreground()
        if name is not None:
            if options.any_given:
                raise click.UsageError("give NAME or OPTIONS: a sandbox's are set when it is made")
            with SandboxContext.connect(name, on_ask=foreground.on_ask(["host"])) as box:
                return converse(foreground, box, *with_defaults(details_of(name), workdir, user))
        config, policy = options.resolve(fresh_per_command=False)
        with SandboxContext(config, on_ask=foreground.on_ask(asks_about(policy))) as box:
            box.aio.client.keeps_work = True
            options.forward_ports(box)
            make_workdir(box, workdir)
            timeout = policy.limits.timeout if options.timeout else None
            return converse(foreground, box, workdir, user, timeout)


def converse(
    foreground: Foreground,
    box: SandboxContext,
    cwd: str | None,
    user: str | None,
    timeout: float | None = None,
) -> int:
    """Give the user a shell in `box` until it ends. Returns the exit code."""
    command = _INTERACTIVE if isinstance(foreground, Attached) else _FROM_STDIN
    result = foreground.run(box, command, timeout=timeout, cwd=cwd, user=user)
    return foreground.own_ending(foreground.conclude(result))
