"""`fumehood run`."""

from typing import TYPE_CHECKING, cast

import click

from fumehood.api.sync_context import SandboxContext
from fumehood.cli import artifacts
from fumehood.cli.foreground import PASSED_ON, Foreground, handling, leave
from fumehood.cli.options import SandboxOptions, json_option, sandbox_options, user_option
from fumehood.cli.printing import FAILED, print_json, say
from fumehood.cli.script import chosen_command, script_option
from fumehood.policies.errors import FumehoodError, UsageError
from fumehood.policies.resolved import asks_about

if TYPE_CHECKING:
    from fumehood.base.settings.config import SandboxConfig
    from fumehood.base.settings.resolved import Settings


@click.command(context_settings={"allow_interspersed_args": False})
@sandbox_options
@script_option
@user_option
@click.option("--diff", is_flag=True, help="Afterwards, print what it changed in the workspace.")
@click.option("--apply", is_flag=True, help="If it succeeds, apply its overlay's changes.")
@artifacts.collect_option
@artifacts.out_option
@json_option
@click.argument("argv", nargs=-1, type=click.UNPROCESSED, metavar="[--] CMD [ARG]...")
def run(
    options: SandboxOptions,
    script: str | None,
    user: str | None,
    diff: bool,
    apply: bool,
    collect: tuple[str, ...],
    out: str | None,
    as_json: bool,
    argv: tuple[str, ...],
) -> int:
    """Run one command in a new sandbox.

    Its streams, signals and exit code pass through. 124 is a timeout, and 125 is a failure of
    fumehood itself.
    """
    command = chosen_command(script, argv)
    with handling(PASSED_ON, leave):
        settings = options.settings(fresh_per_command=False)
        if apply and not (settings.workspace and _has_overlay(settings)):
            raise UsageError("--apply needs an overlay workspace to apply; add --overlay")
        if diff:
            settings = artifacts.tracking_changes(settings)
        artifacts.prepare_collection(collect, out)
        foreground = Foreground(streams=not as_json)
        # A context takes plain settings too, though its public signature does not say so.
        config = cast("SandboxConfig", settings)
        with SandboxContext(config, on_ask=foreground.on_ask(asks_about(settings.policy))) as box:
            box.aio.client.keeps_work = True
            options.forward_ports(box)
            result = foreground.run(box, command, timeout=settings.policy.limits.timeout, user=user)
            code = foreground.conclude(result)
            report: dict[str, object] = {}
            try:
                if diff or apply or out:
                    box.process(result.pid).kill("SIGKILL")  # children left behind may still write
                if out:
                    report["collected"] = artifacts.collect(box, collect, out)
                if diff or apply:
                    # Imported late, because most runs review nothing.
                    from fumehood.cli.review import after_run  # noqa: PLC0415

                    if apply and code:
                        say(f"nothing was applied, because the command ended with {code}")
                    is_mid_line, applies = foreground.output.is_mid_line, apply and not code
                    after_run(box.changes(), report, diff, applies, as_json, is_mid_line)
            except FumehoodError as error:
                failed = "applying failed" if apply else "its files cannot be fetched"
                say(f"the command ended with {code}, but {failed}: {error}")
                report["error"], code = str(error), FAILED
            if as_json:
                print_json({**result.to_dict(), "enforcement": box.enforcement.to_dict(), **report})
        return code


def _has_overlay(settings: "Settings") -> bool:
    return settings.policy.filesystem.workspace == "overlay" or bool(settings.snapshot)
