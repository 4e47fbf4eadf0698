"""Reads Compose files, with all that they include and extend, and merges them."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from fumehood.compose import mount_keys, network_keys, values
from fumehood.compose.service_keys import read_service
from fumehood.compose.source import Fields, Source, merged
from fumehood.compose.variables import filled_in, parse_env
from fumehood.policies.audit.parse import parse_yaml
from fumehood.policies.audit.tree import Node, UnreadableError
from fumehood.policies.errors import ComposeError
from fumehood.policies.escaping import one_line

MAX_READS = 256  # of files, counting each `include` and `extends`
MAX_DEPTH = 16

_KEYS = ("services", "networks", "volumes", "secrets", "configs", "include", "name", "version")

T = TypeVar("T")


class Documents:
    def __init__(self) -> None:
        self.unset: dict[str, None] = {}  # the variables that were used with no value
        self._reads = 0

    def read(self, text: str, source: Source, depth: int = 0) -> Fields:
        """Its top-level keys, each with its entries read. Raises ComposeError."""
        return _naming(source, lambda: self._read(self._parse(text, source, depth), source, depth))

    def name_in(self, text: str, source: Source) -> str:
        return _naming(source, lambda: self._parse(text, source, 0)["name"].scalar())

    def _parse(self, text: str, source: Source, depth: int) -> Node:
        self._reads += 1
        if depth > MAX_DEPTH or self._reads > MAX_READS:
            raise ValueError(
                f"include and extends go over {MAX_DEPTH} deep, or read over {MAX_READS} files. "
                "Do they form a circle?"
            )
        documents = parse_yaml(text).documents
        if len(documents) != 1:
            raise ValueError("it must hold one YAML document, with `services:` at its top")
        return filled_in(documents[0], source.variables, lambda name: self.unset.setdefault(name))

    def _read(self, top: Node, source: Source, depth: int) -> Fields:
        values.only(top, _KEYS)
        own: Fields = {"name": top["name"].scalar()} if top["name"].is_set and not depth else {}
        own["services"] = {
            name: self._service(top, node, source, depth)
            for name, node in top["services"].entries().items()
        }
        networks = top["networks"].entries().items()
        own["networks"] = {name: network_keys.is_internal(node) for name, node in networks}
        own["volumes"] = {name: _checked_volume(v) for name, v in top["volumes"].entries().items()}
        for kind in ("secrets", "configs"):
            own[kind] = {  # each is read only if a service that starts uses it
                name: partial(_naming, source, partial(mount_keys.content, name, node, source))
                for name, node in top[kind].entries().items()
            }
        included = (self._included(node, source, depth + 1) for node in top["include"].items())
        return merged(*included, own)

    def _service(self, top: Node, node: Node, source: Source, depth: int) -> Fields:
        own, extends = read_service(node.required(), source), node["extends"]
        if not extends.is_set:
            return own
        extends = values.long_form(extends, "service")
        name = values.only(extends, ("service", "file"))["service"].required().text()
        if extends["file"].is_set:
            path, text = _file_named(extends["file"], source)
            source = source._replace(name=_shown(path), folder=os.path.dirname(path))
            top = _naming(source, lambda: self._parse(text, source, depth + 1))
        if depth > MAX_DEPTH or not (base := top["services"][name]).is_set:
            raise extends.fault(f"needs a service {name!r:.80} in {source.name}, and no circle")
        return merged(_naming(source, lambda: self._service(top, base, source, depth + 1)), own)

    def _included(self, node: Node, outer: Source, depth: int) -> Fields:
        node = values.long_form(node, "path")
        paths = values.only(node, ("path", "project_directory", "env_file"))["path"].required()
        files = [_file_named(each, outer) for each in values.one_or_more(paths)]
        folder = os.path.dirname(files[0][0])
        if node["project_directory"].is_set:
            folder = outer.path(node["project_directory"])
        named = [outer.path(each) for each in values.one_or_more(node["env_file"])]
        variables = variables_of(named, folder, outer.variables, outer.bounds.text_of)
        source = outer._replace(folder=folder, variables=variables)
        return merged(*(self.read(t, source._replace(name=_shown(p)), depth) for p, t in files))


def variables_of(
    env_files: Sequence[str], folder: str, given: Mapping[str, str], text_of: Callable[[str], str]
) -> dict[str, str]:
    """The `given` ones, over those of the files, or else of the folder's `.env`."""
    usual = os.path.join(folder, ".env")
    found: dict[str, str] = {}
    for path in env_files or [usual] * os.path.isfile(usual):  # it may be a virtual environment
        found |= parse_env(_shown(path), text_of(path), {**found, **given})
    return found | dict(given)


def _file_named(node: Node, source: Source) -> tuple[str, str]:
    try:
        return os.path.normpath(path := source.path(node)), source.bounds.text_of(path)
    except ValueError as error:
        raise node.fault(f"is refused: {error}") from None


def _checked_volume(node: Node) -> Node:
    """Its name matters only to Docker: no volume is shared between projects."""
    if values.flag(node["external"]):
        raise node.fault("is external, and a project uses no other's volume; take that out")
    values.one_of(node["driver"], ("local",), "local")
    return values.only(node, ("driver", "external", "name", "labels"))


def _shown(path: str) -> str:
    relative = os.path.relpath(path)
    return path if relative.startswith("..") else relative


def _naming(source: Source, work: Callable[[], T]) -> T:
    try:
        return work()
    except UnreadableError as error:
        raise ComposeError(one_line(f"{source.name}, {error}")) from None
    except ValueError as error:
        raise ComposeError(one_line(f"{source.name}: {error}")) from None
