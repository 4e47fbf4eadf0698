"""Docker and Podman as a runtime. The SDK is imported only once an engine is found."""

from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.adapter import Container, Site
from fumehood.runtimes.docker import endpoint


class DockerRuntime:
    def __init__(self, name: str) -> None:
        self.name = name

    def start(self, spec: ContainerSpec, site: Site) -> Container:
        found = endpoint.find(self.name)
        from fumehood.runtimes.docker.start import start

        return start(self.name, found, spec, site)

    def clear(self, site: Site) -> None:
        from fumehood.runtimes.docker import leftovers

        leftovers.clear(site)
