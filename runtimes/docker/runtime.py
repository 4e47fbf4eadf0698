"""Starts the guest in a container of a Docker or Podman engine."""

from fumehood.policies.errors import StartError
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.adapter import Container, Site


class DockerRuntime:
    def __init__(self, name: str) -> None:
        self.name = name

    def start(self, spec: ContainerSpec, site: Site) -> Container:
        raise StartError(f"{self.name} cannot start: it is not supported yet. Fix: use builtin")

    def clear(self, site: Site) -> None:
        """Nothing is made."""
