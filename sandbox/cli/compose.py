"""`fumehood compose`."""

import os
from typing import Any

import click

from fumehood.base.settings.config import SandboxConfig
from fumehood.base.settings.resolved import Settings
from fumehood.building.cancelling import Cancellation
from fumehood.building.policy import allowing, container_settings
from fumehood.cli import compose_status
from fumehood.cli.foreground import PASSED_ON, handling, leave
from fumehood.cli.habits import on_compose
from fumehood.cli.options import idle_flag, json_option, parse_variables
from fumehood.cli.printing import STDERR, print_json, print_table, print_text, say
from fumehood.cli.progress import Progress
from fumehood.cli.tails import tail_option
from fumehood.compose import keeper, loading, volumes
from fumehood.compose.loading import Request
from fumehood.compose.model import Project
from fumehood.compose.project import with_images
from fumehood.policies.errors import UsageError
from fumehood.policies.escaping import one_line
from fumehood.state.folder import open_store
from fumehood.state.registry.identity import is_dead


class _WithAdvice(click.Command):
    """Says what to use in place of Docker Compose's other actions, and of its `logs -f`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        given = list(args)
        try:
            return super().parse_args(ctx, args)
        except click.UsageError:
            if advice := on_compose(given):
                raise UsageError(advice) from None
            raise


@click.command(cls=_WithAdvice)
@click.argument("action", type=click.Choice(["up", "down", "check", "ps", "logs"]))
@click.argument("services", metavar="[SERVICE]...", nargs=-1)
@click.option(
    "-f", "--file", metavar="FILE", multiple=True, help="Default: compose.yaml. Repeatable."
)
@click.option(
    "-p", "--project", metavar="NAME", help="Default: the file's `name`, or its folder's."
)
@click.option(
    "-e", "--env", metavar="KEY[=VALUE]", multiple=True, help="A variable for the file. Repeatable."
)
@click.option("--env-file", metavar="FILE", multiple=True, help="In place of .env. Repeatable.")
@click.option("--profile", metavar="NAME", multiple=True, help="Start its services too.")
@click.option("--policy", metavar="NAME|FILE", help="Bounds every service. Default: container.")
@click.option("--runtime", metavar="NAME", help="auto (default), builtin, crun, runc, runsc...")
@click.option("--allow-host", metavar="HOST", multiple=True, help="Allow a host. Repeatable.")
@click.option("-v", "--volumes", "with_volumes", is_flag=True, help="For down: remove them too.")
# Docker's habits. `up` always does both.
@idle_flag("-d", "--detach", "--build")
@tail_option
@json_option
def compose(
    *,
    action: str,
    services: tuple[str, ...],
    file: tuple[str, ...],
    project: str | None,
    env: tuple[str, ...],
    env_file: tuple[str, ...],
    profile: tuple[str, ...],
    policy: str | None,
    runtime: str | None,
    allow_host: tuple[str, ...],
    with_volumes: bool,
    tail: int | None,
    as_json: bool,
) -> None:
    """Start, end or check the services of a Compose file.

    `up` returns once they are healthy. Each is then the detached sandbox PROJECT-SERVICE. `check`
    reads the files, runs nothing, and names what is refused. `ps` shows how each service fares,
    and `logs` what their commands wrote.
    """
    if with_volumes and action != "down":
        raise UsageError("--volumes is for `down`")
    if tail is not None and action != "logs":
        raise UsageError("--tail is for `logs`")
    if services and action != "logs":
        raise UsageError(f"`{action}` is for the whole project; choose services with --profile")
    given: dict[str, Any] = {k: v for k, v in (("policy", policy), ("runtime", runtime)) if v}
    settings = container_settings(SandboxConfig(**given))
    settings = allowing(settings, allow_host) if allow_host else settings
    request = Request(file or ["."], project, parse_variables("-e", env), env_file, profile)
    if action == "down":
        return _down(request, settings, with_volumes, as_json)
    if action in ("ps", "logs"):
        name, store = loading.name_of(request, settings)[0], open_store(settings.state_dir)
        runs = compose_status.runs_of(store, name, services)
        if action == "logs":
            return compose_status.show_logs(runs, tail, as_json)
        return compose_status.show_status(runs, as_json)
    loading.check_name(loaded := loading.load(request, settings))
    for notice in loaded.notices:
        say(notice)
    if action == "up":
        return _up(loaded._replace(keeps_volumes=True), settings, as_json)
    if as_json:
        facts = {"project": loaded.name, "services": list(loaded.services)}
        return print_json(facts | {"notices": list(loaded.notices)})
    return print_text(f"{loaded.name} can be started, with {', '.join(loaded.services)}")


def _up(project: Project, settings: Settings, as_json: bool) -> None:
    store = open_store(settings.state_dir)
    if any(not is_dead(row.holder) for row in keeper.rows_of(store, project.name)):
        raise UsageError(
            f"the project {project.name!r} is up already. End it with `fumehood compose down`, or "
            "give this one another name with -p."
        )
    keeper.end(store, project.name)  # what a keeper that died has left
    with handling(PASSED_ON, leave), Progress() as progress:
        project = with_images(project, settings, progress, Cancellation())
    if os.isatty(STDERR):
        say(f"starting {', '.join(project.services)}, and waiting until they are healthy")
    services = keeper.start(project, settings)
    if gaps := sorted({name for each in services for name in each["not_enforced"]}):
        say(f"not enforced here: {', '.join(gaps)}. `fumehood doctor` says why.")
    if as_json:
        return print_json({"project": project.name, "services": services})
    rows = (
        (
            *(each[key] or "-" for key in ("service", "sandbox", "pid")),
            ", ".join(f"127.0.0.1:{p['host_port']} to {p['port']}" for p in each["ports"]) or "-",
        )
        for each in services
    )
    return print_table(("SERVICE", "SANDBOX", "PID", "PORTS"), rows)


def _down(request: Request, settings: Settings, with_volumes: bool, as_json: bool) -> None:
    (name, folder), store = loading.name_of(request, settings), open_store(settings.state_dir)
    theirs = next((row.details["project_folder"] for row in keeper.rows_of(store, name)), folder)
    if theirs != folder and not request.name:
        problem = f"the project {name!r} was started from {theirs}, and not from this folder"
        raise UsageError(one_line(f"{problem}. To end that one, give its name with -p."))
    ended = [str(row.name) for row in keeper.end(store, name)]
    removed = volumes.remove_kept(store.layers, name, theirs) if with_volumes else 0
    if as_json:
        return print_json({"project": name, "ended": ended, "volumes_removed": removed})
    if not ended:
        say(f"the project {name!r} is not up.")
    for line in ended + [f"volumes removed: {removed}"] * with_volumes:
        print_text(line)
    return None
