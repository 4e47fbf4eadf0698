"""`fumehood run`."""

from typing import TYPE_CHECKING, cast

import click

from fumehood.api.sync_context import SandboxContext
from fumehood.cli import artifacts
from fumehood.cli.foreground import PASSED_ON, handling, leave
from fumehood.cli.options import (
    SandboxOptions,
    idle_flag,
    interactive_option,
    json_option,
    make_workdir,
    sandbox_options,
    tty_option,
    user_option,
    workdir_option,
)
from fumehood.cli.printing import FAILED, print_json, say
from fumehood.cli.script import chosen_command, foreground_for, script_option
from fumehood.policies.errors import FumehoodError, UsageError
from fumehood.policies.resolved import asks_about

if TYPE_CHECKING:
    from fumehood.base.settings.config import SandboxConfig
    from fumehood.base.settings.resolved import Settings

_NOT_FOUND = 127


@click.command(context_settings={"allow_interspersed_args": False})
@sandbox_options
@script_option
@interactive_option
@tty_option
@user_option
@workdir_option
@idle_flag("--rm")
@click.option("--diff", is_flag=True, help="Afterwards, print what it changed in the workspace.")
@click.option("--apply", is_flag=True, help="If it succeeds, apply its overlay's changes.")
@artifacts.collect_option
@artifacts.out_option
@json_option
@click.argument("argv", nargs=-1, type=click.UNPROCESSED, metavar="[--] [CMD [ARG]...]")
def run(
    options: SandboxOptions,
    script: str | None,
    interactive: bool,
    tty: bool,
    user: str | None,
    workdir: str | None,
    diff: bool,
    apply: bool,
    collect: tuple[str, ...],
    out: str | None,
    as_json: bool,
    argv: tuple[str, ...],
) -> int:
    """Run one command in a new sandbox.

    Its streams, signals and exit code pass through. 124 is a timeout, and 125 is a failure of
    fumehood itself. With an --image and no command, the image's own runs. The sandbox is always
    removed afterwards, so --rm changes nothing.
    """
    with handling(PASSED_ON, leave):
        settings = options.settings(fresh_per_command=False)
        is_images_own = (settings.image or settings.snapshot) and script is None and not argv
        command = None if is_images_own else chosen_command(script, argv)
        if apply and not (settings.workspace and _has_overlay(settings)):
            raise UsageError("--apply needs an overlay workspace to apply; add --overlay")
        if diff:
            settings = artifacts.tracking_changes(settings)
        artifacts.prepare_collection(collect, out)
        foreground = foreground_for(tty, interactive, streams=not as_json)
        # A context takes plain settings too, though its public signature does not say so.
        config = cast("SandboxConfig", settings)
        with SandboxContext(config, on_ask=foreground.on_ask(asks_about(settings.policy))) as box:
            box.aio.client.keeps_work = True
            options.forward_ports(box)
            if command is None:
                # Imported late, because it loads pydantic.
                from fumehood.cli.image_command import image_command  # noqa: PLC0415

                command, images_folder = image_command(box)
                workdir = workdir or images_folder
            make_workdir(box, workdir)
            limits = settings.policy.limits
            is_session = tty and interactive and options.timeout is None
            timeout = limits.max_timeout if is_session else limits.timeout
            result = foreground.run(box, command, timeout=timeout, user=user, cwd=workdir)
            code = foreground.conclude(result)
            if code == _NOT_FOUND and argv and not settings.image:
                _point_to_image(argv)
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
        return foreground.own_ending(code)


def _point_to_image(argv: tuple[str, ...]) -> None:
    # Imported late, because only a command that is not found needs it.
    from fumehood.cli.habits import on_missing_program  # noqa: PLC0415

    if advice := on_missing_program(list(argv)):
        say(advice)


def _has_overlay(settings: "Settings") -> bool:
    return settings.policy.filesystem.workspace == "overlay" or bool(settings.snapshot)
