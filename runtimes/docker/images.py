"""Finds an image in the engine, and has the engine pull one that it lacks."""

import logging
import os
import re
from dataclasses import dataclass

from docker.errors import APIError, DockerException, NotFound

from fumehood.policies.errors import StartError
from fumehood.runtimes.docker.causes import cannot_start, quoted
from fumehood.runtimes.docker.engine import Engine, retrying, said_by
from fumehood.runtimes.images.image import variables
from fumehood.runtimes.images.image_spec import DEFAULT_PATH

_REFERENCE = re.compile(r"[A-Za-z0-9\[][\w.:/@\[\]-]{0,511}", re.ASCII)


@dataclass(frozen=True)
class Image:
    id: str
    digest: str  # the registry's digest, or else the image id
    machine: str
    env: dict[str, str]
    working_dir: str
    user: str
    volumes: tuple[str, ...]


def obtain(runtime: str, engine: Engine, name: str) -> Image:
    if not _REFERENCE.fullmatch(name) or ".." in name:
        fix = "give a name such as debian:12"
        if os.path.exists(name):
            fix = "load it with `docker load` or `docker import` and give its name, or use builtin"
        raise StartError(f"an engine takes an image by name, and {name!r:.200} is none. Fix: {fix}")
    try:
        found = retrying(lambda: engine.api.inspect_image(name))
    except NotFound:
        _pull(runtime, engine, name)
        found = retrying(lambda: engine.api.inspect_image(name))
    config = found.get("Config") or {}
    digests = [entry.rpartition("@")[2] for entry in found.get("RepoDigests") or ()]
    asked = name.partition("@")[2]
    return Image(
        id=found["Id"],
        digest=asked or next(iter(digests), found["Id"]),
        machine=found.get("Architecture") or engine.info["Architecture"],
        env={"PATH": DEFAULT_PATH, **variables(config.get("Env"))},
        working_dir=config.get("WorkingDir") or "",
        user=config.get("User") or "",
        volumes=tuple(os.path.normpath(f"/{v.lstrip('/')}") for v in config.get("Volumes") or ()),
    )


def _pull(runtime: str, engine: Engine, name: str) -> None:
    def pull() -> None:
        for event in engine.api.pull(name, stream=True, decode=True):
            if "error" in event:
                raise APIError("", explanation=event["error"])

    logging.getLogger("fumehood").warning("%s is pulling %s", engine.title, name)
    try:
        retrying(pull)
    except DockerException as error:
        raise cannot_start(
            runtime,
            f"{engine.title} has no image {quoted(name)}, and cannot pull it: {said_by(error)}",
            "check the name and the engine's network, or log in to its registry",
        ) from None
