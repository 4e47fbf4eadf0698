"""Starts a dead holder's container once more, so that its guest can send its files."""

import contextlib
import socket
from collections.abc import Callable, Iterator
from functools import partial

from docker.errors import APIError, NotFound

from fumehood.policies.errors import StateError
from fumehood.runtimes.adapter import RootChanges, Site
from fumehood.runtimes.docker import leftovers
from fumehood.runtimes.docker.container import root_changes
from fumehood.runtimes.docker.engine import ENGINE_ERRORS, Engine, retrying, said_by
from fumehood.runtimes.docker.relay import attach


@contextlib.contextmanager
def reopened(site: Site) -> Iterator[tuple[socket.socket, Callable[[], RootChanges]] | None]:
    """Give the guest's stream, or None if the engine no longer has the container."""
    name = leftovers.name_of(site)
    try:
        engine = leftovers.engine_of(site.folder / leftovers.RECORD)
        _end(engine, name)
        relay = attach(engine, name)
    except (FileNotFoundError, NotFound):
        yield None
        return
    except ENGINE_ERRORS as error:
        raise StateError(f"its engine cannot be used: {said_by(error)}") from None
    with relay.stream:
        try:
            retrying(lambda: engine.api.start(name))
        except ENGINE_ERRORS as error:
            raise StateError(f"its container cannot be started: {said_by(error)}") from None
        yield relay.stream, partial(root_changes, engine, site)


def _end(engine: Engine, name: str) -> None:
    """A guest that has not yet missed its holder's heartbeat still runs."""
    if retrying(lambda: engine.api.inspect_container(name))["State"]["Running"]:
        with contextlib.suppress(APIError):
            engine.api.kill(name)
        retrying(lambda: engine.api.wait(name))
