"""Finds the stages that a build needs, and refuses what it cannot do. Nothing runs here."""

import graphlib
import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fumehood.base.settings import ceilings
from fumehood.base.settings.resolved import Settings
from fumehood.building import dockerfile, flags, image_config
from fumehood.building.dockerfile import Instruction, Stage
from fumehood.building.patterns import Exclusions, has_wildcard
from fumehood.building.policy import for_steps, hidden_in
from fumehood.building.trees import Context, Tree, matching
from fumehood.policies.errors import BuildError
from fumehood.policies.escaping import one_line, short_list
from fumehood.policies.reading import decode, undecodable
from fumehood.runtimes.images.errors import ImageError
from fumehood.runtimes.images.files import FolderFiles, open_regular
from fumehood.runtimes.images.oci_terms import architecture
from fumehood.runtimes.images.reference import Reference

EMPTY_IMAGE = "scratch"
PLATFORM = f"linux/{architecture()}"

_USUAL_NAMES = ("Dockerfile", "dockerfile", "Containerfile")
_URL = re.compile(r"https?://", re.I)
_GIT = re.compile(r"git@|git://|ssh://|https?://[^?]*\.git(#.*)?$", re.I)


class Recipe(NamedTuple):
    """What to build, as its caller gave it."""

    context: str
    dockerfile: str | None = None  # a path; by default the usual name in the context
    inline: str | None = None  # the Dockerfile's text, in place of that
    arguments: Mapping[str, str] = {}
    target: str | None = None
    secrets: Mapping[str, bytes] = {}
    no_cache: bool = False
    hidden: Sequence[str] = ()  # what filesystem.hide matches from a folder above the context


@dataclass
class Plan:
    recipe: Recipe
    context: Context
    all_stages: list[Stage]
    arguments: dict[str, str]  # those that FROM sees
    needed: list[int]  # in the order of building, so the target is last
    warnings: list[str]

    def stage_named(self, name: str, by_number: bool = True) -> int | None:
        """None if `name` is an image's."""
        if by_number and name.isascii() and name.isdecimal() and len(name) < 6:
            return int(name) if int(name) < len(self.all_stages) else None
        return next((n for n, s in enumerate(self.all_stages) if s.name == name.lower()), None)

    def base_of(self, number: int) -> int | str:
        """An earlier stage's number, or an image's name."""
        start = self.all_stages[number].start
        name = start.expanded(start.words[0], self.arguments)
        earlier = self.stage_named(name, by_number=False)
        return earlier if earlier is not None and earlier < number else image_name(start, name)

    def images(self) -> list[str]:
        """The images that the stages start from."""
        bases = (self.base_of(number) for number in self.needed)
        return list(dict.fromkeys(b for b in bases if isinstance(b, str) and b != EMPTY_IMAGE))


def plan(recipe: Recipe, settings: Settings) -> Plan:
    """Raises BuildError, with a line for each thing that is refused."""
    if not os.path.isdir(recipe.context):
        raise BuildError(one_line(f"the context {recipe.context} is not a folder. Name one."))
    name, text = _dockerfile_of(recipe)
    parsed = dockerfile.parse(text, name)
    hidden = hidden_in([os.path.realpath(recipe.context)], settings.policy)
    closed = (os.path.realpath(settings.state_dir), *hidden, *recipe.hidden)
    context = Context(recipe.context, _exclusions_of(recipe, name), closed)
    os_name, machine = PLATFORM.split("/")
    own = {"PLATFORM": PLATFORM, "OS": os_name, "ARCH": machine, "VARIANT": ""}
    arguments = {side + key: value for side in ("BUILD", "TARGET") for key, value in own.items()}
    for instruction in parsed.arguments:
        flags.check(instruction)
        image_config.declare(instruction, arguments, arguments, recipe.arguments)
    made = Plan(recipe, context, list(parsed.stages), arguments, [], [])
    made.needed = _needed(made)
    problems = [problem for number in made.needed for problem in _problems(made, number)]
    if problems:
        raise BuildError("\n".join(problems))
    if (bound := ceilings.in_force()).each:  # now, since COPY and ADD start no sandbox
        bound.require_within(for_steps(settings), recipe.context)
    steps = (*parsed.arguments, *(step for stage in parsed.stages for step in stage.steps))
    declared = {word.partition("=")[0] for s in steps if s.keyword == "ARG" for word in s.words}
    if unused := sorted(recipe.arguments.keys() - declared):
        made.warnings.append(f"{name} has no ARG for the build arguments {short_list(unused)}")
    return made


def image_name(instruction: Instruction, name: str) -> str:
    """A Dockerfile is untrusted, so it cannot name a path of the host as an image."""
    try:
        Reference.parse(name)
    except ImageError:
        raise instruction.fault(
            f"{name!r:.200} is neither a stage nor an image's name; write [REGISTRY/]name[:TAG]"
        ) from None
    return name


def is_url(source: str) -> bool:
    return bool(_URL.match(source))


def found_in(tree: Tree, instruction: Instruction, source: str) -> list[tuple[str, str]]:
    """As `matching`, for a source that must be there unless it has a wildcard."""
    is_context = isinstance(tree, Context)
    if is_context and posixpath.normpath(source.lstrip("/") or ".").split("/")[0] == "..":
        raise instruction.fault(f"{source:.200} lies outside the context; move it inside")
    try:
        found = matching(tree, source)
        if found or has_wildcard(source):
            return found
        is_ignored = isinstance(tree, Context) and tree.is_excluded(tree.resolve(source))
    except OSError as error:
        raise instruction.fault(f"{source:.200} cannot be read: {error.strerror}") from None
    if is_ignored:
        raise instruction.fault(f"{source:.200} is excluded by .dockerignore; take it out of that")
    where = "the context, or is hidden or behind a link" if is_context else "that stage or image"
    raise instruction.fault(f"{source:.200} is not in {where}; check its name")


def _dockerfile_of(recipe: Recipe) -> tuple[str, str]:
    if recipe.inline is not None:
        return "the inline Dockerfile", recipe.inline
    paths = [recipe.dockerfile] if recipe.dockerfile else []
    for path in paths or [os.path.join(recipe.context, name) for name in _USUAL_NAMES]:
        if (text := _text_of(os.path.realpath(path) if paths else path)) is not None:
            return os.path.normpath(path), text
    wanted = recipe.dockerfile or os.path.join(recipe.context, _USUAL_NAMES[0])
    raise BuildError(one_line(f"there is no file {wanted} that can be read. Name the Dockerfile."))


def _exclusions_of(recipe: Recipe, name: str) -> Exclusions:
    for path in (f"{name}.dockerignore", os.path.join(recipe.context, ".dockerignore")):
        if (text := _text_of(path)) is not None:
            try:
                return Exclusions(text.split("\n"))
            except ValueError as error:
                raise BuildError(one_line(f"{path}: {error}")) from None
        if os.path.lexists(path):  # to go on would copy what it was to keep out
            raise BuildError(one_line(f"{path} cannot be read, or is a link that leads elsewhere"))
    return Exclusions(())


def _text_of(path: str) -> str | None:
    """No link is followed out of the file's folder."""
    folder, name = os.path.split(path)
    if not (file := open_regular(FolderFiles(folder or "."), name)):
        return None
    with file:
        content = file.read(dockerfile.MAX_BYTES + 1)
    if len(content) > dockerfile.MAX_BYTES:
        raise BuildError(one_line(f"{path} has over {dockerfile.MAX_BYTES} bytes; shorten it"))
    try:
        return decode(content)
    except UnicodeDecodeError as error:
        raise BuildError(one_line(undecodable(path, error))) from None


def _needed(made: Plan) -> list[int]:
    target: int | None = len(made.all_stages) - 1
    if made.recipe.target:
        target = made.stage_named(made.recipe.target, by_number=False)
    if target is None:
        names = short_list([stage.name for stage in made.all_stages if stage.name]) or "none"
        raise BuildError(f"no stage is named {made.recipe.target!r:.80}; the names are: {names}")
    needs, pending = dict[int, list[int]](), [target]
    while pending:
        if (number := pending.pop()) not in needs:
            others = [made.stage_named(name) for _, name in _origins(made, number)]
            found = (made.base_of(number), *others)
            needs[number] = [each for each in found if isinstance(each, int)]
            pending += needs[number]
    try:
        return list(graphlib.TopologicalSorter(dict(sorted(needs.items()))).static_order())
    except graphlib.CycleError as error:
        start = made.all_stages[error.args[1][0]].start
        raise start.fault("this stage needs its own files, by --from; break the circle") from None


def _origins(made: Plan, number: int) -> Iterator[tuple[Instruction, str]]:
    for step in made.all_stages[number].steps:
        names = [mount.options.get("from") for mount in flags.mounts_of(step)]
        names += [step.flag("from")] * (step.keyword == "COPY")
        yield from ((step, step.expanded(name, made.arguments)) for name in names if name)


def _problems(made: Plan, number: int) -> Iterator[str]:
    stage = made.all_stages[number]
    for step in (stage.start, *stage.steps):
        try:
            flags.check(step)
            _check(made, step)
        except BuildError as error:
            yield str(error)
    for step, name in _origins(made, number):
        if made.stage_named(name) is None:
            image_name(step, name)


def _check(made: Plan, step: Instruction) -> None:
    """What has a variable in it may depend on the base image, and waits for the build."""
    if step.keyword == "FROM":
        wanted = step.expanded(step.flag("platform") or PLATFORM, made.arguments)
        if not is_this_platform(wanted):
            raise step.fault(f"--platform={wanted:.40} is not this machine's, {PLATFORM}")
    elif step.keyword in ("COPY", "ADD"):
        is_local = step.flag("from") is None
        for word in step.words[:-1]:
            if "$" in word or (step.heredocs and word.startswith("<<")):
                continue
            check_source(step, source := step.expanded(word, {}))
            if is_local and not is_url(source):
                found_in(made.context, step, source)
    elif step.keyword == "RUN":
        for mount in flags.mounts_of(step):
            name = mount.options.get("id", "$")
            if mount.is_on("required") and "$" not in name and name not in made.recipe.secrets:
                raise missing_secret(step, name)
    elif step.keyword not in ("ARG", "WORKDIR") and "$" not in step.text:
        image_config.apply(step, image_config.Draft({}), {})


def is_this_platform(platform: str) -> bool:
    named = platform.lower().removeprefix("linux").strip("/").partition("/")[0]
    return named in ("", architecture(), os.uname().machine)


def check_source(step: Instruction, source: str) -> None:
    if step.keyword == "ADD" and _GIT.match(source):
        raise step.fault("a git repository is not supported as a source; use RUN git clone")
    if step.keyword == "COPY" and is_url(source):
        raise step.fault("a URL cannot be copied; use ADD")


def missing_secret(step: Instruction, name: str) -> BuildError:
    fix = f"give it, as with --secret id={name:.80},env=VARIABLE"
    return step.fault(f"it requires the secret {name!r:.80}; {fix}")
