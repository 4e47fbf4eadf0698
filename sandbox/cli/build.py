"""`fumehood image build`."""

import os
from collections.abc import Sequence

import click

from fumehood.base.settings.cache import cached_settings
from fumehood.base.settings.resolved import Settings
from fumehood.building import builder, planning
from fumehood.building.cancelling import Cancellation
from fumehood.building.policy import allowing, container_settings, with_public_hosts
from fumehood.building.run_mounts import MAX_SECRET_BYTES
from fumehood.cli.foreground import PASSED_ON, handling, leave
from fumehood.cli.options import json_option, parse_variables
from fumehood.cli.printing import print_json, print_text, say
from fumehood.cli.progress import Progress
from fumehood.policies.errors import UsageError
from fumehood.policies.escaping import one_line
from fumehood.policies.reading import read_bounded
from fumehood.runtimes.images.library import new_name
from fumehood.state.folder import default_store


@click.command()
@click.argument("context", metavar="DIR")
@click.option("-f", "--file", metavar="FILE", help="The Dockerfile. Default: the one in DIR.")
@click.option("-t", "--tag", metavar="NAME", multiple=True, help="The image's name. Repeatable.")
@click.option(
    "--build-arg", metavar="KEY[=VALUE]", multiple=True, help="A value for an ARG. Repeatable."
)
@click.option("--target", metavar="STAGE", help="The stage to build. Default: the last.")
@click.option(
    "--secret", metavar="id=ID,env=VAR|src=FILE", multiple=True, help="For a secret mount."
)
@click.option("--no-cache", is_flag=True, help="Run every step anew.")
@click.option("--check", is_flag=True, help="Only say whether it can be built. Nothing runs.")
@click.option(
    "--policy", metavar="NAME|FILE", help="Binds the steps, which otherwise reach public hosts."
)
@click.option("--allow-host", metavar="HOST", multiple=True, help="Allow a host. Repeatable.")
@click.option("-q", "--quiet", is_flag=True, help="Show no steps and no output.")
@json_option
def build(
    *,
    context: str,
    file: str | None,
    tag: tuple[str, ...],
    build_arg: tuple[str, ...],
    target: str | None,
    secret: tuple[str, ...],
    no_cache: bool,
    check: bool,
    policy: str | None,
    allow_host: tuple[str, ...],
    quiet: bool,
    as_json: bool,
) -> None:
    """Build an image from a Dockerfile, with each RUN in a sandbox."""
    names = list(map(new_name, tag))
    settings = _settings(policy)
    settings = settings if policy else with_public_hosts(settings)
    settings = allowing(settings, allow_host) if allow_host else settings
    arguments, secrets = parse_variables("--build-arg", build_arg), _secrets(secret)
    recipe = planning.Recipe(context, file, None, arguments, target, secrets, no_cache)
    plan = planning.plan(recipe, settings)
    if check:
        for warning in plan.warnings:
            say(one_line(warning))
        images = plan.images()
        said = f"it can be built, from {', '.join(images) or planning.EMPTY_IMAGE}"
        return print_json({"images": images}) if as_json else print_text(one_line(said))
    with handling(PASSED_ON, leave), Progress() as progress:
        built = builder.build(plan, settings, names, None if quiet else progress, Cancellation())
    image = built.image
    if as_json:
        facts = {"name": image.name, "digest": image.digest, "size": image.size}
        return print_json(facts | {"steps": built.steps, "cached_steps": built.cached_steps})
    return print_text(f"{image.name} {image.digest}")


def _settings(policy: str | None) -> Settings:
    def check() -> Settings:
        # Imported late, so that a build with cached settings does not load pydantic.
        from fumehood.base.settings.config import SandboxConfig  # noqa: PLC0415

        return container_settings(SandboxConfig(policy=policy) if policy else SandboxConfig())

    arguments = {"policy": policy} if policy else {}
    checker = container_settings.__code__.co_filename
    return cached_settings(default_store().path, arguments, check, checker)


def _secrets(given: Sequence[str]) -> dict[str, bytes]:
    """As `docker build` reads them. With only an id, that is the variable's name."""
    secrets = {}
    for text in given:
        fields = {key: value for key, _, value in (f.partition("=") for f in text.split(","))}
        kind, name = fields.pop("type", None), fields.pop("id", None)
        if not name or len(fields) > 1 or fields.keys() - {"env", "src", "source"}:
            raise UsageError("--secret takes id=ID,env=VARIABLE or id=ID,src=FILE")
        key, source = next(iter(fields.items()), ("src" if kind == "file" else "env", name))
        if key == "env" or kind == "env":
            if (value := os.environb.get(os.fsencode(source))) is None:
                raise UsageError(f"--secret: the variable {source!r} is not set; set it")
            secrets[name] = value
        else:
            try:
                secrets[name] = read_bounded(os.path.expanduser(source), MAX_SECRET_BYTES)
            except OSError as error:
                raise UsageError(f"--secret: cannot read {source!r}: {error.strerror}") from None
    return secrets
