"""Turns Compose files into a Project, or names all that is refused. Nothing runs here."""

import graphlib
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from fumehood.base.settings import ceilings
from fumehood.base.settings.resolved import Settings
from fumehood.building import planning
from fumehood.compose.bounds import Bounds, text_of
from fumehood.compose.documents import Documents, variables_of
from fumehood.compose.model import Project, Service, VolumeUse
from fumehood.compose.mount_keys import FileUse
from fumehood.compose.source import Fields, Source, merged
from fumehood.policies.errors import BuildError, ComposeError
from fumehood.policies.escaping import one_line, short_list

MAX_SERVICES = 128
MAX_NAME = 63  # of a sandbox, which is PROJECT-SERVICE
USUAL_NAMES = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml")

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")


class Inline(NamedTuple):
    """A document that a harness made, which stands in `folder`."""

    name: str
    text: str
    folder: str


class Request(NamedTuple):
    files: Sequence[str | Inline]  # a folder stands for its usual files
    name: str | None = None
    variables: Mapping[str, str] = {}
    env_files: Sequence[str] = ()
    profiles: Sequence[str] = ()


def load(request: Request, settings: Settings) -> Project:
    """Raises ComposeError, with a line for each thing that is refused."""
    documents = Documents()
    try:
        files = [each for given in request.files for each in _documents_of(given)]
        bounds = Bounds(files[0].folder, settings.policy, os.fspath(settings.state_dir))
        variables = _variables(request, bounds)
    except ValueError as error:
        raise ComposeError(one_line(str(error))) from None
    ceilings.in_force().require_within(settings, bounds.folder)  # before anything is pulled
    source = Source("", bounds.folder, variables, bounds, settings.policy)
    whole = merged(*(documents.read(each.text, source._replace(name=each.name)) for each in files))
    chosen = _chosen(whole["services"], request.profiles)
    if not 0 < len(chosen) <= MAX_SERVICES:
        raise ComposeError(
            f"{one_line(files[0].name)} must have from 1 to {MAX_SERVICES} services to start, "
            "under `services:`"
        )
    notices = [notice for fields in chosen.values() for notice in fields.get("notices", ())]
    unset = [
        f"the variable {name} is not set in .env or passed, so it is empty"
        for name in documents.unset
    ]
    services, problems = {}, []
    for name, fields in chosen.items():
        refusals = list(filter(None, fields.get("refusals", {}).values()))
        if not (found := refusals or list(_problems(name, fields, chosen, whole))):
            try:
                services[name] = _service(name, fields, whole, bounds, settings)
            except (ValueError, BuildError, ComposeError) as error:
                found = [f"the service {name}: {line}" for line in str(error).split("\n")]
        problems += found
    if problems:
        raise ComposeError("\n".join(map(one_line, (*problems, *unset))))
    return Project(
        request.name or whole.get("name") or _name_after(bounds.folder),
        bounds.folder,
        _in_order(services),
        list(services),
        frozenset(name for name, is_internal in whole["networks"].items() if is_internal),
        [one_line(notice) for notice in (*unset, *notices)],
        bounds.hidden,
    )


def name_of(request: Request, settings: Settings) -> tuple[str, str]:
    """The project's name and folder, even if its file is now refused or gone."""
    first = request.files[0]
    assert isinstance(first, str)
    folder = os.path.realpath(first if os.path.isdir(first) else os.path.dirname(first))
    if request.name:
        return request.name, folder
    try:
        bounds = Bounds(folder, settings.policy, os.fspath(settings.state_dir))
        source = Source("", folder, _variables(request, bounds), bounds, settings.policy)
        files = [each for given in request.files for each in _documents_of(given)]
        names = [Documents().name_in(each.text, source._replace(name=each.name)) for each in files]
    except (ValueError, ComposeError) as error:
        raise ComposeError(one_line(f"{error}, or give the project's name with -p")) from None
    return next(filter(None, reversed(names)), _name_after(folder)), folder


def check_name(project: Project) -> None:
    longest = max(project.services, key=len)
    if not _NAME.fullmatch(project.name) or len(f"{project.name}-{longest}") > MAX_NAME:
        raise ComposeError(
            f"{project.name!r:.80} cannot name the project: use letters, digits, '_', '.' and '-', "
            f"and at most {MAX_NAME - 1} together with the service {longest!r}"
        )


def _documents_of(given: str | Inline) -> Iterator[Inline]:
    if isinstance(given, Inline):
        yield given._replace(folder=os.path.realpath(given.folder))
        return
    paths = [given]
    if os.path.isdir(given):
        usual = (os.path.normpath(os.path.join(given, name)) for name in USUAL_NAMES)
        if not (first := next(filter(os.path.exists, usual), None)):
            raise ValueError(f"{os.path.abspath(given)} has no {USUAL_NAMES[0]}; name the file")
        overrides = (f"{os.path.splitext(first)[0]}.override.{end}" for end in ("yaml", "yml"))
        paths = [first, *filter(os.path.exists, overrides)]
    for path in paths:
        folder = os.path.realpath(os.path.dirname(path))
        yield Inline(path, text_of(os.path.realpath(path)), folder)


def _variables(request: Request, bounds: Bounds) -> dict[str, str]:
    """An env file that the caller names is theirs to choose, wherever it lies."""
    read = (lambda path: text_of(os.path.realpath(path))) if request.env_files else bounds.text_of
    return variables_of(request.env_files, bounds.folder, request.variables, read)


def _name_after(folder: str) -> str:
    name = re.sub("[^a-z0-9_-]", "", os.path.basename(folder).lower()).lstrip("_-")
    return name[:24] or "compose"


def _chosen(services: Mapping[str, Fields], profiles: Sequence[str]) -> dict[str, Fields]:
    def is_on(own: Sequence[str]) -> bool:
        return not own or "*" in profiles or not set(own).isdisjoint(profiles)

    chosen = {name: each for name, each in services.items() if is_on(each.get("profiles", ()))}
    for fields in chosen.values():
        needs = dict.fromkeys(fields.get("links", {}).values(), "service_started")
        needs |= fields.get("depends_on", {})
        absent = set(fields.get("optional", ())) - chosen.keys()
        fields["depends_on"] = {name: when for name, when in needs.items() if name not in absent}
    return chosen


def _problems(
    name: str, fields: Fields, chosen: Mapping[str, Fields], whole: Fields
) -> Iterator[str]:
    own = f"the service {name:.80}"
    if not _NAME.fullmatch(name):
        yield f"{name!r:.80} cannot name a service; use letters, digits, '_', '.' and '-'"
    if not (fields.get("image") or fields.get("build")):
        yield f"{own} has neither `image` nor `build`; add one"
    if fields.get("network_mode") and fields.get("networks"):
        yield f"{own} has both `network_mode` and `networks`; keep one"
    for other in fields["depends_on"].keys() - chosen.keys():
        yield f"{own} depends on {other!r:.80}, which is no service, or is in another profile"
    mounts = fields.get("mounts", {}).values()
    named = [("networks", each) for each in fields.get("networks", ()) if each != "default"]
    named += [
        ("volumes", each.name) for each in mounts if isinstance(each, VolumeUse) and each.name
    ]
    named += [(each.kind, each.name) for each in mounts if isinstance(each, FileUse)]
    named += [("secrets", each) for each in fields.get("build", {}).get("secrets", ())]
    for kind, used in named:
        if used not in whole[kind]:
            yield f"{own} uses {used!r:.80}; declare it under the top-level `{kind}`"


def _service(
    name: str, fields: Fields, whole: Fields, bounds: Bounds, settings: Settings
) -> Service:
    known = {key: value for key, value in fields.items() if key in Service._fields}
    known["environment"] = fields.get("from_files", {}) | fields.get("environment", {})
    known["cap_drop"] = [
        c for c in fields.get("cap_drop", ()) if c not in fields.get("cap_add", ())
    ]
    known["mounts"] = {
        target: m.file._replace(text=whole[m.kind][m.name]()) if isinstance(m, FileUse) else m
        for target, m in fields.get("mounts", {}).items()
    }
    if not fields.get("network_mode"):
        known["networks"] = fields.get("networks") or {"default": ()}
    if build := fields.get("build"):
        known["build"] = planning.plan(_recipe(dict(build), whole["secrets"], bounds), settings)
    return Service(name, **known)


def _recipe(
    build: Fields, secrets: Mapping[str, Callable[[], str]], bounds: Bounds
) -> planning.Recipe:
    folder = build.pop("folder")
    build["context"] = context = bounds.readable(build.get("context") or folder)
    if "dockerfile" in build:
        build["dockerfile"] = bounds.readable(os.path.join(context, build["dockerfile"]))
    build["secrets"] = {name: os.fsencode(secrets[name]()) for name in build["secrets"]}
    return planning.Recipe(**build, hidden=bounds.hidden)


def _in_order(services: Mapping[str, Service]) -> dict[str, Service]:
    """As in the file, but for what `depends_on` puts first."""
    sorter = graphlib.TopologicalSorter(dict.fromkeys(services, ()))
    for name, service in services.items():
        sorter.add(name, *service.depends_on)
    try:
        return {name: services[name] for name in sorter.static_order()}
    except graphlib.CycleError as error:
        circle = short_list(error.args[1][1:])
        raise ComposeError(
            f"the services {circle} depend on each other; break the circle"
        ) from None
