"""`fumehood shell`."""

import os
from typing import TYPE_CHECKING

import click

from fumehood.cli.foreground import PASSED_ON, Foreground, handling, leave
from fumehood.cli.options import SandboxOptions, sandbox_options
from fumehood.cli.printing import STDIN

if TYPE_CHECKING:
    from fumehood.api.sync_context import SandboxContext

# $0 is the sandbox's own shell: bash, or sh where there is none.
_INTERACTIVE = r"""PS1='(fumehood) $PWD \$ ' exec "$0" -i"""
_FROM_STDIN = 'exec "$0"'


@click.command()
@sandbox_options
def shell(options: SandboxOptions) -> int:
    """Open an interactive shell in a new sandbox.

    It has no time limit unless you give --timeout. If stdin is not a terminal, it is the script.
    """
    with handling(PASSED_ON, leave):
        from fumehood.api.sync_context import SandboxContext

        config, policy = options.resolve(fresh_per_command=False)
        with SandboxContext(config) as box:
            return converse(box, policy.limits.timeout if options.timeout else None)


def converse(box: "SandboxContext", timeout: float | None = None) -> int:
    """Give the user a shell in `box` until it ends. Returns the exit code."""
    if os.isatty(STDIN):
        from fumehood.cli.terminal import Attached

        foreground: Foreground = Attached()
        command = _INTERACTIVE
    else:
        foreground, command = Foreground(), _FROM_STDIN
    return foreground.conclude(foreground.run(box, command, timeout=timeout))
