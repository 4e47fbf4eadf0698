"""`build_image`, as users call it."""

from collections.abc import Mapping
from typing import Self

from fumehood.api import arguments
from fumehood.api.arguments import AnyPath, Environment
from fumehood.api.blocking import blocking_maker
from fumehood.api.client import checked_config
from fumehood.api.output import OnOutput
from fumehood.base.settings.config import SandboxConfig
from fumehood.building import builder, planning
from fumehood.building.cancelling import Cancellation
from fumehood.building.policy import container_settings, with_public_hosts
from fumehood.policies.errors import UsageError
from fumehood.policies.model import Policy
from fumehood.runtimes.images.library import new_name


class BuiltImage(str):
    """An image that was built: a `str` with its name, which `SandboxConfig(image=...)` takes.

    Attributes:
        name: The same name, in full. An image with no tag is named after its digest.
        digest: `"sha256:…"`, which is the same for builds that give the same config and layers.
        size: The bytes of its layers' files.
        steps: How many `RUN`, `COPY` and `ADD` steps it has.
        cached_steps: How many of those came from the cache.
    """

    name: str
    digest: str
    size: int
    steps: int
    cached_steps: int

    @classmethod
    def _of(cls, built: builder.Built) -> Self:
        self = cls(built.image.name)
        self.name, self.digest, self.size = built.image.name, built.image.digest, built.image.size
        self.steps, self.cached_steps = built.steps, built.cached_steps
        return self


async def abuild_image(
    context: AnyPath,
    tag: str | None = None,
    *,
    dockerfile: AnyPath | None = None,
    build_args: Environment = None,
    target: str | None = None,
    secrets: Mapping[str, str | bytes] | None = None,
    policy: Policy | AnyPath | None = None,
    no_cache: bool = False,
    on_output: OnOutput | None = None,
    config: SandboxConfig | None = None,
) -> BuiltImage:
    """Build an image from a Dockerfile, as `docker build` does, with each `RUN` in a sandbox.

    Interrupting the call ends the step that runs. The steps before it stay in the cache.

    Args:
        context: The folder that `COPY` reads.
        tag: The image's name. Without one it is kept only as long as the cache keeps its steps.
        dockerfile: Its path. The default is `Dockerfile` in the context.
        build_args: Values for its `ARG` instructions.
        target: The stage to build. The default is the last.
        secrets: By id, the values for `RUN --mount=type=secret`.
        policy: A policy, a preset's name or a file, whose network, limits and rules bind the steps.
            Without one they reach public hosts, and neither this machine nor private addresses.
        no_cache: Whether to run every step anew.
        on_output: Called with a Chunk for each step's heading and output. It cannot be async.
        config: Where the state folder, the runtime and the other settings come from.

    Returns:
        The image, which is in the image store.

    Raises:
        BuildError: The Dockerfile asks for what is not supported, or a step failed.
        PolicyError: The policy cannot be read.
        UsageError: An argument is wrong.
    """
    config = checked_config(config)
    if policy is not None:
        config = config.model_copy(update={"policy": SandboxConfig(policy=policy).policy})
    if not (on_output is None or callable(on_output)):
        raise UsageError(f"on_output must be a function of one chunk, not {on_output!r}")
    recipe = planning.Recipe(
        arguments.folder(context) or ".",
        arguments.folder(dockerfile),
        arguments=arguments.environment(build_args) or {},
        target=None if target is None else arguments.text("target", target),
        secrets={name: arguments.data(value) for name, value in (secrets or {}).items()},
        no_cache=bool(no_cache),
    )
    names = [] if tag is None else [new_name(arguments.text("tag", tag))]
    cancellation = Cancellation()

    def work() -> builder.Built:
        settings = container_settings(config)
        settings = with_public_hosts(settings) if policy is None else settings
        plan = planning.plan(recipe, settings)
        return builder.build(plan, settings, names, on_output, cancellation)

    return BuiltImage._of(await cancellation.run(work))  # noqa: SLF001


build_image = blocking_maker(lambda image: image, abuild_image)
build_image.__name__ = build_image.__qualname__ = "build_image"
