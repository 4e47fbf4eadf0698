"""Asks an engine whether it has an image, and never has it pull one."""

from docker.errors import NotFound

from fumehood.runtimes.docker import endpoint
from fumehood.runtimes.docker.engine import connect, explained, retrying


def has_image(runtime: str, name: str) -> bool:
    with explained(runtime, found := endpoint.find(runtime)):
        try:
            retrying(lambda: connect(found).api.inspect_image(name))
        except NotFound:
            return False
        return True
